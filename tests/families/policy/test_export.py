"""Exported policies, run by onnxruntime beside PyTorch."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

import etude
from etude.data.frames import resize
from etude.errors import ConfigError, RunError
from etude.families.policy.config import CameraSpec, SensesConfig
from etude.families.policy.deploy.onnx_export import compare, export_onnx
from etude.families.policy.deploy.onnx_inputs import add_front, network_inputs
from etude.families.policy.heads.config import RegressionConfig, TransformerPriorConfig
from etude.families.policy.model import Policy
from etude.families.skills.config import ChunkSpec, QuantizerConfig, SkillsSpec, Wrap
from etude.families.skills.config import NetworkConfig as SkillsNetwork
from etude.nn.sampling import Sampler
from etude.nn.vision.config import ResNetConfig
from etude.sim.push import CAMERA, STATE
from etude.workflows.presets import resolve
from tests.families.policy.reach import train

WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, etude=None, PIL=None)
import numpy, onnxruntime
[actions] = onnxruntime.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))
numpy.save(sys.argv[3], actions)
"""


@pytest.fixture(scope="module")
def run(push_data, tmp_path_factory):
    settings = {"read.state": [STATE], "senses.history": 1, "val_fraction": 0}
    return train(push_data, tmp_path_factory.mktemp("exported"), **settings)


def test_the_file_alone_gives_the_policys_actions_on_real_frames(cli, run, push_data, tmp_path):
    path, given, taken = (tmp_path / name for name in ("policy.onnx", "in.npz", "out.npy"))
    result = cli("export", run, "--onnx", path)
    assert (result.code, f"Input {CAMERA}: uint8 (batch, 64, 64, 3)" in result.out) == (0, True)
    assert b"site-packages" not in path.read_bytes()

    episode, policy = etude.open_dataset(push_data)[0], etude.load(run)
    steps = {key: episode[key][:] for key in (CAMERA, STATE)}
    np.savez(given, **steps)
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, path, given, taken], check=True)
    own = policy.chunks([{key: steps[key][n] for key in steps} for n in range(len(episode))])
    np.testing.assert_allclose(np.load(taken), own, atol=1e-5)
    assert len(np.unique(own.round(3), axis=0)) > 2

    policy.skills.network.to_actions.bias += 0.1
    with pytest.raises(RunError, match="other actions than the policy"):
        compare(policy, path.read_bytes())


def transformer(spec):
    """QueST's parts, with two mirrored cameras, a history, relative actions and two tasks."""
    chunk = ChunkSpec(length=4, width=2, scaling="range", anchors=(1, -1), state={"state": 3})
    layers = {"architecture": "transformer", "width": 16, "attention_heads": 2}
    quantizer = QuantizerConfig(levels=(8, 5, 5))
    return replace(
        spec,
        network=TransformerPriorConfig(**layers, layers=1, components=0),
        senses=SensesConfig(
            history=2, image_history=True, encoder=ResNetConfig(), state_embedding=4
        ),
        skills=SkillsSpec(chunk=chunk, network=SkillsNetwork(**layers), quantizer=quantizer),
        chunk=chunk,
        state=chunk.state,
        # Sevenths, at which ONNX's own resizing rounds differently from Pillow's.
        cameras={
            "front": CameraSpec(size=(16, 24), source=(28, 42)),
            "view": CameraSpec(size=(16, 16), source=(16, 16)),
        },
        flip="both",
        tasks=("Lift.", "Drop."),
    )


def mlp(spec):
    """No cameras, a state that is cut from its keys, an angle that wraps, and embedded text."""
    state = {"qpos[1:3]": 2, "qpos[-1]+gripper": 3}
    wraps = (Wrap(index=0, turn=2, start=-1, mean=1),)
    return replace(
        spec,
        network=RegressionConfig(width=32, layers=1),
        skills=None,
        chunk=ChunkSpec(
            length=4, width=2, scaling="standard", anchors=(0, 4), state=state, wraps=wraps
        ),
        state_wraps=wraps,
        state=state,
        cameras={},
        tasks=("Lift.", "Drop."),
        text_encoder="never/opened",
        text_width=6,
    )


def small(spec):
    """`policy-small`'s parts, with two cameras whose sides are no whole number of cells."""
    config = resolve("policy-small")
    sizes = {"front": (27, 48), "view": (20, 15)}
    return replace(
        spec,
        network=replace(config.network, width=16, layers=1, components=3),
        senses=config.senses,
        skills=None,
        chunk=ChunkSpec(length=4, width=2, scaling="standard"),
        state={"state": 3},
        cameras={key: CameraSpec(size=size, source=size) for key, size in sizes.items()},
        tasks=("Lift.", "Drop."),
    )


@pytest.mark.parametrize(
    ("change", "temperature", "shapes"),
    [
        (small, 1, {"front": (2, 27, 48, 3), "view": (2, 20, 15, 3), "state": (2, 3)}),
        (transformer, 0, {"front": (2, 28, 42, 3), "view": (2, 16, 16, 3), "state": (2, 3)}),
        (mlp, 1, {"qpos": (6,), "gripper": (2,)}),
    ],
)
def test_other_kinds_of_policy_export_too(run, tmp_path, change, temperature, shapes):
    torch.manual_seed(0)
    policy = Policy(change(etude.load(run).spec)).eval().requires_grad_(False)
    for value in [*policy.parameters(), getattr(policy.tasks, "texts", torch.zeros(1))]:
        value += 0.1 * torch.randn_like(value)
    policy.demonstrated.fit([np.array([[-50.0] * 2, [50.0] * 2])])
    policy.sampler = Sampler(temperature=temperature)
    export_onnx(policy, tmp_path / "policy.onnx")

    rng, session = np.random.default_rng(1), onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    tasks = json.loads(session.get_modelmeta().custom_metadata_map["etude"])["tasks"]
    given = {
        key: rng.integers(256, size=(6, *shape), dtype=np.uint8)
        if len(shape) == 4
        else rng.standard_normal((6, *shape), np.float32)
        for key, shape in shapes.items()
    }
    [chunks] = session.run(["actions"], given | {"task": np.arange(6) % 2})
    for n, chunk in enumerate(chunks):
        observations = [{key: given[key][n] for key in given}] * (200 if policy.samples else 1)
        possible = policy.chunks(observations, tasks[n % 2])
        assert np.abs(possible - chunk).max(axis=(1, 2)).min() < 1e-4
    again = [session.run(["actions"], given | {"task": np.arange(6) % 2})[0] for _ in range(5)]
    assert (again != chunks).any() == policy.samples == (change is small)


@pytest.mark.parametrize("sides", [((28, 42), (16, 24)), ((48, 64), (5, 7)), ((6, 9), (8, 9))])
def test_the_graph_resizes_to_the_very_pixels(run, sides):
    source, size = sides
    spec = replace(etude.load(run).spec, cameras={"eye": CameraSpec(size=size, source=source)})
    result = helper.make_tensor_value_info(network_inputs(spec)[0], TensorProto.UINT8, None)
    opsets = [helper.make_opsetid("", 20)]
    graph = helper.make_graph([], "front", [], [result])
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    add_front(model, replace(spec, state={}))

    frames = np.random.default_rng(0).integers(256, size=(9, *source, 3), dtype=np.uint8)
    [seen] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"eye": frames})
    np.testing.assert_array_equal(seen[:, 0], resize(frames, size))


def test_mistakes_are_explained_and_overwrite_nothing(cli, run, tmp_path, monkeypatch):
    weights = run / "model/model.safetensors"
    assert "is no .onnx file" in cli("export", run, "--onnx", weights).err
    assert "Name a policy" in cli("export", run / "skills", "--onnx", tmp_path / "a.onnx").err
    with pytest.raises(ConfigError, match="knows no task"):
        export_onnx(Policy(replace(mlp(etude.load(run).spec), tasks=())), tmp_path / "a.onnx")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "'.[onnx]'" in cli("export", run, "--onnx", tmp_path / "a.onnx").err
    assert not list(tmp_path.iterdir())
