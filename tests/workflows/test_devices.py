"""Every family away from the CPU: on a pretended device, and on a GPU if there is one."""

import json
from functools import partial

import gpu
import numpy as np
import pytest
import torch
from stand_ins import data_for, offline_config

import etude
from etude.families.table import FAMILIES, PRESETS
from etude.storage.settings import override
from etude.workflows.presets import family_of
from etude.workflows.training import train_config
from tests.engine.recipes import assert_same_run, rows, weights
from tests.workflows.answers import answer
from tests.workflows.other_device import other_device

TINY = [name for name in PRESETS if name.endswith("-tiny")]


@pytest.fixture
def train(data_root):
    def train(preset, out, steps=6, **changes):
        config = offline_config(preset, data_for(preset, data_root), data_root, out=str(out))
        brief = {"steps": steps, "log_every": 1, "workers": 0, "tracking.tensorboard": False}
        if family_of(config).parent and config.uses_parent:
            brief["parent.steps"] = 2
        return train_config(override(config, brief | changes)).folder

    return train


def test_the_pretended_device_has_a_gpus_rules():
    with other_device() as device:
        there = torch.tensor([1.0, 2.0], device=device)
        there[1:] *= 3

        assert there.cpu().tolist() == [1, 6]
        with pytest.raises(RuntimeError, match="still on the CPU"):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            there.numpy()


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize("preset", TINY)
def test_nothing_is_left_on_the_cpu(train, preset, tmp_path):
    """Through training, validation, the report, a resume, the evaluation and an answer."""
    with other_device() as device:
        for stop_after in (1, None):
            train(preset, tmp_path, steps=4, device=device, stop_after=stop_after)
        model = etude.load(tmp_path, device)
        there = answer(model)

    assert model.device.type == device
    np.testing.assert_allclose(there, answer(etude.load(tmp_path, "cpu")), atol=0.02)


@pytest.mark.parametrize("preset", TINY)
def test_no_block_breaks_the_graph(train, preset, tmp_path, monkeypatch):
    traced = []

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    train(preset, tmp_path, device="cpu", compile=True, stop_after=4)

    assert traced


def test_the_benchmark_runs_at_tiny_size(tmp_path):
    gpu.main(f"--size tiny --device cpu --seconds 0 --json {tmp_path}/out.json".split())
    results = json.loads((tmp_path / "out.json").read_text())["presets"]

    assert [result["preset"] for result in results] == [f"{kind}-tiny" for kind in FAMILIES]
    assert all(result["flops_per_second"] > 0 for result in results)
    assert sum("request_milliseconds" in result for result in results) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("preset", TINY)
def test_half_precision_follows_float32(train, preset, precision, compiled, tmp_path):
    """Compiled kernels draw other dropout, so the losses agree only roughly."""
    torch.compiler.reset()
    exact = train(preset, tmp_path / "exact", 16, device="cuda", precision="fp32")
    half = train(
        preset, tmp_path / "half", 16, device="cuda", precision=precision, compile=compiled
    )

    assert rows(half)[0]["train/loss"] == pytest.approx(rows(exact)[0]["train/loss"], rel=0.3)
    assert rows(half)[-1]["skipped_steps"] < 16  # fp16 skips while its scale falls.
    assert all(tensor.isfinite().all() for tensor in weights(half).values())


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("preset", TINY)
def test_strict_mode_resumes_bit_for_bit(train, preset, precision, tmp_path):
    strict = {"device": "cuda", "deterministic": True, "precision": precision, "steps": 16}
    train(preset, tmp_path / "straight", **strict)
    for stop_after in (9, None):
        train(preset, tmp_path / "paused", stop_after=stop_after, workers=2, **strict)

    assert_same_run(tmp_path / "straight", tmp_path / "paused")


@pytest.mark.gpu
@pytest.mark.parametrize("preset", TINY)
def test_a_run_and_its_model_move_between_cpu_and_gpu(train, preset, tmp_path):
    for device, stop_after in [("cuda", 2), ("cpu", 4), ("cuda", None)]:
        train(preset, tmp_path, device=device, stop_after=stop_after, precision="fp32")
    here, there = (answer(etude.load(tmp_path, device)) for device in ("cpu", "cuda"))

    assert [row["step"] for row in rows(tmp_path)] == [1, 2, 3, 4, 5, 6]
    assert np.abs(here - there).mean() < 0.02


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("sharding", ["ddp", "zero3"])
def test_two_gpus_change_only_rounding(train, sharding, tmp_path):
    same = {"device": "cuda", "precision": "fp32", "optimizer.eps": 1e-3}
    train("planner-tiny", tmp_path / "one", **same)
    train("planner-tiny", tmp_path / "two", processes=2, sharding=sharding, **same)

    assert_same_run(tmp_path / "one", tmp_path / "two", tolerance=1e-3)
