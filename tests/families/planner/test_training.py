import json
import shutil

import numpy as np
import pytest
import torch

import etude
from etude.data.split import open_split
from etude.families.planner.recipe import job
from etude.storage.settings import override
from etude.workflows.presets import resolve

UNET = {
    "path": {"form": "states", "horizon": 32},
    "network": {"architecture": "unet", "width": 8, "depth": 2},
    "diffusion": {"predicts": "noise"},
}


def fitted(run, changes):
    config = override(resolve("planner-tiny"), {"data": [str(run.parent / "data")]} | changes)
    made = job(config, open_split(config, ("state",)))
    made.recipe.fit(made.train)
    return made.recipe, torch.stack([made.train[n] for n in range(8)])


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("changes", [{}, UNET])
def test_both_networks_learn_under_autocast_and_compile_whole(run, changes):
    torch.manual_seed(0)
    recipe, batch = fitted(run, changes)
    optimizer, losses = torch.optim.Adam(recipe.parameters(), 5e-3), []
    for _ in range(20):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16):
            loss = recipe(batch, "main", 0)["loss"]
        assert (loss.shape, loss.dtype) == ((8,), torch.float32)
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
        losses.append(loss.mean().item())
    assert losses[-1] < 0.7 * losses[0]

    with torch.device("meta"):  # A tensor made without naming the batch's device would land here.
        assert recipe(batch, "main", 0)["loss"].is_cpu
    losses = []
    for forward in (recipe, torch.compile(recipe, backend="eager", fullgraph=True)):
        torch.manual_seed(2)
        losses.append(forward(batch, "main", 0)["loss"])
    torch.testing.assert_close(*losses)


def test_ends_are_at_physical_rest_and_reversal_negates_velocities(run):
    recipe, batch = fitted(run, UNET)
    denoiser, seen = recipe.model.denoiser, []
    denoiser.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    recipe(batch, "main", 0)
    recipe.model.sample(batch[0, [0, -1], :2], recipe.model.checker(), 2)
    for noisy in seen:
        assert denoiser.restore(noisy)[:, [0, -1], 2:].abs().max() < 1e-6

    varied = recipe._varied(batch.repeat(4, 1, 1))
    assert 0 < (varied == batch.repeat(4, 1, 1)).flatten(1).all(dim=1).sum() < len(varied)
    slopes = (varied[:, 2:, :2] - varied[:, :-2, :2]) / (2 * 5 / 64)
    torch.testing.assert_close(varied[:, 1:-1, 2:], slopes)


def test_no_start_and_goal_is_on_both_sides_of_the_split(run):
    config = override(resolve("planner-tiny"), {"data": [str(run.parent / "data")]})
    split = open_split(override(config, {"val_fraction": 0.5}), ("state",))
    train, val = (
        [episode["positions"][[0, -1]].tobytes() for episode in corpus.datasets[0]]
        for corpus in (split.train, split.val)
    )
    assert len(val) > len(set(val)) > 3
    assert not set(train) & set(val)


def test_episodes_with_the_same_ends_stay_on_one_side(tmp_path):
    for number in range(12):
        path = np.linspace([-0.9, -0.9], [number // 3 / 9, -0.9], 9)
        path[4, 1] += number / 500
        (folder := tmp_path / f"episode_{number}").mkdir()
        np.save(folder / "state.npy", path)
        np.save(folder / "actions.npy", np.gradient(path, axis=0))
    config = override(resolve("planner-tiny"), {"data": [str(tmp_path)], "val_fraction": 0.5})
    split = open_split(config, ("state",))
    train, val = (
        {episode["state"][-1][0] for episode in corpus.datasets[0]}
        for corpus in (split.train, split.val)
    )
    assert (len(train), len(val), train & val) == (2, 2, set())


def test_data_in_other_units_is_refused(cli, tmp_path):
    np.save(tmp_path / "degrees.npy", np.linspace([[-50, -50], [50, -50]], [0, 9], 9, axis=1))
    flags = ["--data", tmp_path / "degrees.npy", "--scene", "simple2d", "--val-fraction", 0]
    assert "radians" in cli("train", "planner-tiny", *flags, "--out", tmp_path / "run").err


def test_early_stopping_counts_validations_and_ends_the_run(run, cli, tmp_path):
    flags = ["--lr", 0, "--eval-every", 3, "--validation.patience", 1]
    cli("train", "planner-tiny", "--data", run.parent / "data", "--out", tmp_path, *flags)
    assert [row["step"] for row in rows(tmp_path) if "val/loss" in row] == [3, 6]
    assert "data:image/png" in (tmp_path / "report.html").read_text()


def test_plain_arrays_with_a_still_joint_train_without_validation_and_plan_alone(cli, tmp_path):
    (data := tmp_path / "data").mkdir()
    for number, steps in enumerate([10, 25, 25]):
        np.save(data / f"path_{number}.npy", np.linspace([-0.9, -0.9], [-number / 9, -0.9], steps))
    command = ["train", "planner-tiny", "--data", data, "--out", tmp_path / "run", "--steps", 2]
    assert "--scene" in cli(*command).err
    assert "7 joints" in cli(*command, "--scene", "panda-spheres").err
    patient = ["--validation.patience", 3]  # As in planner-small.
    assert cli(*command, "--scene", "simple2d", "--val-fraction", 0, *patient).code == 0

    shutil.rmtree(data)
    plan = etude.load(tmp_path / "run", "cpu").plan([-0.9, -0.9], [-0.2, -0.8], samples=4)
    assert plan.method == "learned"


def test_eval_repeats_the_runs_own_and_takes_scenes_and_problems(run, model, cli, tmp_path):
    stored = json.loads((run / "evaluation.json").read_text())["figures"]
    printed = json.loads(cli("eval", run, "--json", "--device", "cpu").out)
    for figure in stored:
        if figure["key"] != "seconds_per_problem" and not np.isnan(figure["value"]):
            assert printed[figure["key"]] == figure["value"]

    ends = {"start": [-0.9, -0.9], "goal": [0.9, 0.9]}
    (file := tmp_path / "problems.json").write_text(json.dumps({"simple2d": [ends]}))
    flags = ["--scene", "simple2d-extra", "--json", "--device", "cpu"]
    printed = json.loads(cli("eval", run, *flags, "--problems", file).out)
    plan = model.plan(**ends, scene="simple2d-extra")
    lengths = np.linalg.norm(np.diff(plan.samples[plan.free], axis=1), axis=2).sum(axis=1)
    assert (printed["problems"], printed["blocked"], printed["success_rate"]) == (1, 1, 1)
    assert printed["free_fraction"] == plan.free_fraction > printed["free_fraction_unguided"]
    assert printed["path_length"] == pytest.approx(lengths.mean())
    assert json.loads(cli("eval", run, *flags, "--count", 2).out)["problems"] == 2

    file.write_text(json.dumps([ends, ends | {"goal": [0.45, -0.1]}]))
    assert "problem 2: The goal collides" in cli("eval", run, *flags, "--problems", file).err
