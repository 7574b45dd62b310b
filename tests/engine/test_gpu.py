"""The paths that only a GPU takes."""

import pytest
import torch

from tests.engine.recipes import (
    Gan,
    Masked,
    Points,
    Regression,
    assert_same_run,
    rows,
    run,
    weights,
)

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16", "fp16"])
@pytest.mark.parametrize("recipe", [Gan, Masked])
def test_strict_mode_resumes_bit_for_bit(tmp_path, recipe, precision):
    settings = {"device": "cuda", "deterministic": True, "precision": precision, "ema.decay": 0.9}
    run(tmp_path / "straight", recipe, workers=0, **settings)
    for stop_after in (5, None):
        run(tmp_path / "paused", recipe, stop_after=stop_after, workers=2, **settings)
    assert_same_run(tmp_path / "straight", tmp_path / "paused")


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize(
    "machine",
    [{}, {"sharding": "zero3"}, {"sharding": "zero2", "cpu_offload": True}, {"compile": True}],
)
def test_a_run_moves_between_cpu_and_gpu(tmp_path, optimizer, machine):
    settings = {"precision": "fp32", "optimizer.name": optimizer, "data": Points(poisoned=[7])}
    run(tmp_path / "cpu", Regression(dropout=0), **settings)
    for device, stop_after in [("cuda", 4), ("cpu", 8), ("cuda", None)]:
        moved = {"device": device, "stop_after": stop_after} | machine
        run(tmp_path / "moved", Regression(dropout=0), **moved, **settings)
    torch.testing.assert_close(
        weights(tmp_path / "moved"), weights(tmp_path / "cpu"), rtol=0, atol=1e-4
    )
    assert (
        rows(tmp_path / "moved")[-1]["skipped_steps"] == rows(tmp_path / "cpu")[-1]["skipped_steps"]
    )
