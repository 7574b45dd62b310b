"""Against outputs of Motion Planning Diffusion's own code, and its files."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import etude
from etude.engine.distributed.tensors import mismatches
from etude.families.planner import reference
from etude.families.planner.config import (
    DiffusionConfig,
    NetworkConfig,
    PathConfig,
    PlannerSpec,
    SamplerConfig,
)
from etude.families.planner.diffusion import Schedule, betas_of, pin
from etude.families.planner.geometry.checker import checker_of
from etude.families.planner.importers import renamed
from etude.families.planner.model import Planner
from etude.families.planner.recipe import PlannerRecipe
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.splines import length_of
from etude.workflows.presets import resolve

BASE = resolve("planner-base")
NAME = "EnvSimple2D-RobotPointMass"


def close(found, wanted, atol=1e-4):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=atol)


def base(scene="simple2d", path=BASE.path, **network):
    network = replace(BASE.network, **network)
    scene = load_scene(scene)
    return Planner(PlannerSpec(scene=scene, path=path, network=network, diffusion=BASE.diffusion))


@pytest.fixture(scope="module")
def golden(shared):
    return load_file(shared / "golden/mpd_unet.safetensors")


@pytest.fixture(scope="module")
def weights(golden):
    return {k.removeprefix("state."): v for k, v in golden.items() if k.startswith("state.")}


@pytest.fixture
def archive(tmp_path, weights):
    """The reference's two folders. The data spans −0.8…0.9, and −2…1 in velocity."""
    run = tmp_path / "data_trained_models" / NAME
    (run / "checkpoints").mkdir(parents=True)
    (run / "args.yaml").write_text(f"dataset_subdir: {NAME}\npredict_epsilon: true\n")
    torch.save(weights, run / "checkpoints/ema_model_current_state_dict.pth")
    torch.save(torch.nn.Linear(1, 1), run / "checkpoints/ema_model_current.pth")
    for number, state in enumerate([[-0.8, -0.8, -2, -2], [0.9, 0.9, 1, 1]]):
        (folder := tmp_path / "data_trajectories" / NAME / str(number)).mkdir(parents=True)
        torch.save(torch.tensor(state).repeat(3, 16, 1), folder / "trajs-free.pt")
    return run


@pytest.fixture
def imported(archive, cli, tmp_path):
    assert cli("import", archive, "--out", tmp_path / "model").code == 0
    return etude.load(tmp_path / "model", "cpu")


def test_an_imported_network_gives_the_references_outputs(imported, golden):
    denoiser, x, level = imported.denoiser, golden["in.x"], golden["in.t"]
    close(denoiser.network.embed(level), golden["out.time_embedding"])
    close(noise := denoiser.network(x, level), golden["out.eps"])
    clean = denoiser.schedule.remove_noise(x, noise, level).clamp(-1, 1)
    close(denoiser.schedule.mean_below(clean, x, level), golden["out.posterior_mean"])


def test_the_unguided_chain_is_the_references(imported, golden):
    ends = torch.stack([golden["sample.start"], golden["sample.goal"]], dim=1)
    chain = reference.reference_chain(
        imported.denoiser, ends, iter(golden["sample.noise"]).__next__, None
    )
    close(torch.stack(list(chain)), golden["sample.chain"])


def test_the_loss_is_the_references_without_its_floor(imported, golden):
    clean, noise, level = golden["loss.x0"], golden["loss.noise"], golden["in.t"]
    close(imported.denoiser.schedule.add_noise(clean, noise, level), golden["loss.x_noisy"])
    loss = PlannerRecipe(imported, replace(BASE, path=imported.spec.path)).loss
    floor = (clean - noise)[:, [0, -1]].square().mean()
    close((14 * loss(clean, noise, level).mean() + 2 * floor) / 16, golden["loss.value"])
    assert torch.equal(loss(clean, pin(noise, 9 * noise), level), loss(clean, noise, level))


def test_an_import_brings_its_scene_and_range_and_plans(imported):
    assert imported.scene == load_scene("simple2d")
    close(
        imported.denoiser.normalizer(torch.tensor([0.9, -0.8, 1, -2])), torch.tensor([1.0, -1] * 2)
    )
    for name in ("few-step", "reference"):
        plan = imported.plan([-0.9, -0.9], [0.9, -0.9], samples=2, sampler={"name": name})
        assert plan.success
        assert np.isfinite(plan.samples).all()


def test_what_cannot_be_imported_is_explained(archive, cli, tmp_path):
    out = ["--out", tmp_path / "model"]
    assert "state_dict" in cli("import", archive / "checkpoints/ema_model_current.pth", *out).err
    assert "7 joints" in cli("import", archive, *out, "--scene", "panda-spheres").err
    moved = (tmp_path / "data_trajectories").rename(tmp_path / "moved")
    assert "--data" in cli("import", archive, *out).err
    assert cli("import", archive, *out, "--data", moved).code == 0


def test_schedules_are_the_references_but_never_nan(golden, weights):
    close(betas_of(DiffusionConfig(schedule="cosine")).float(), golden["cosine.betas"], 1e-6)
    theirs = renamed(weights)
    for name, values in Schedule(DiffusionConfig()).state_dict(prefix="schedule.").items():
        torch.testing.assert_close(values[:-1], theirs[name][:-1], rtol=2e-3, atol=1e-6)
    for levels in (10, 20, 25, 30, 64):
        schedule = Schedule(DiffusionConfig(levels=levels))
        assert all(values.isfinite().all() for values in schedule.buffers())
        assert schedule.signal.min() > 0


@pytest.mark.parametrize(
    ("key", "scene", "depth", "millions"),
    [("point_mass_option0", "simple2d", 3, 1.0), ("panda_option1", "panda-spheres", 4, 4.0)],
)
def test_base_has_the_references_weights(shared, key, scene, depth, millions):
    shapes = json.loads((shared / "golden/mpd_keys.json").read_text())[key]
    model = base(scene, depth=depth)
    theirs = renamed({name: torch.empty(shape) for name, shape in shapes.items()})
    assert all(name.startswith("normalizer.") for name in mismatches(model.denoiser, theirs))
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 1) == millions
    assert BASE.network == NetworkConfig(architecture="unet", width=32, depth=4)
    assert (BASE.lr, BASE.batch_size, BASE.steps, BASE.ema.every) == (3e-4, 128, 500_000, 10)


def test_costs_guidance_and_metrics_are_the_references(shared):
    golden = load_file(shared / "golden/mpd_guidance.safetensors")
    denoiser, checker = base(width=8, depth=1).denoiser, checker_of(load_scene("simple2d-extra"))
    denoiser.normalizer.fit([torch.stack([golden["in.mins"], golden["in.maxs"]]).numpy()])
    guide = reference.ReferenceGuide(denoiser, checker, SamplerConfig(points_between=0))
    states = golden["in.trajectories"]
    for name, cost in guide.costs(states).items():
        close(cost, golden[f"cost.{name}"], 1e-5)
    close(guide.step(golden["in.normalised"]), golden["out.step"], 1e-5)

    free, intensity = reference.loose_check(checker, states[..., :2])
    assert free.tolist() == golden["metric.free"].bool().tolist()
    close(intensity.mean(), golden["metric.intensity"], 1e-5)
    close(length_of(states[..., :2]), golden["metric.path_length"], 1e-5)
    close(length_of(states[..., 2:]), golden["metric.smoothness"], 1e-5)
    close(reference.waypoint_variance(states[..., :2]), golden["metric.waypoint_variance"], 1e-5)


def test_the_reference_sampler_feels_what_lies_between_waypoints():
    model = base(path=PathConfig(form="states", horizon=24), width=8, depth=1)
    states = torch.tensor([[0.18, -0.72, 0, 0]]).repeat(1, 24, 1)
    states[0, 12:, 0] = 0.66  # One jump, across a disc.
    costs = [
        reference.ReferenceGuide(model.denoiser, model.checker(), config).costs(states)["obstacles"]
        for config in (SamplerConfig(points_between=0), SamplerConfig())
    ]
    assert costs[1] > costs[0] + 0.04


def test_the_reference_sampler_makes_30_passes_and_60_steps(imported, monkeypatch):
    calls, step = [], reference.ReferenceGuide.step
    monkeypatch.setattr(reference.ReferenceGuide, "step", lambda *a: calls.append(1) or step(*a))
    imported.denoiser.network.register_forward_hook(lambda *_: calls.append(0))
    ends = torch.tensor([[-0.7, -0.7], [0.8, 0.0]])
    imported.sample(ends, imported.checker(), 1, SamplerConfig(name="reference"))
    assert (calls.count(0), calls.count(1)) == (30, 60)
