import argparse
import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from etude.errors import EtudeError
from etude.storage.external import read_checkpoint

WEIGHTS = {"head_module.0.weight": torch.arange(6.0).view(2, 3), "bias": torch.ones(2)}


def prefixed(prefix):
    return {prefix + name: value for name, value in WEIGHTS.items()}


@pytest.mark.parametrize(
    "save",
    [
        lambda path: save_file(WEIGHTS, path),
        lambda path: torch.save(prefixed("_orig_mod.module."), path),
        lambda path: torch.save(WEIGHTS, path, _use_new_zipfile_serialization=False),
        lambda path: torch.save({"model": prefixed("module."), "step": 3}, path),
        lambda path: torch.save(
            {
                "state_dict": WEIGHTS,
                "callbacks": {argparse.Action: {"best": Path("x")}},
                "hyper_parameters": argparse.Namespace(lr=1),
            },
            path,
        ),
    ],
)
@pytest.mark.parametrize("name", ["weights.tar", "weights.safetensors"])
def test_the_content_decides_how_a_file_is_read(save, name, tmp_path):
    save(tmp_path / name)
    torch.testing.assert_close(read_checkpoint(tmp_path).tensors, WEIGHTS)


@pytest.mark.parametrize("function", [os.mkdir, Path.mkdir])
def test_a_pickle_runs_no_code(function, tmp_path):
    class Payload:
        def __reduce__(self):
            return function, (tmp_path / "ran",)

    torch.save({"state_dict": WEIGHTS, "extra": Payload()}, tmp_path / "last.ckpt")
    try:
        outcome = list(read_checkpoint(tmp_path).tensors)
    except EtudeError as error:
        outcome = str(error)
    assert outcome == list(WEIGHTS) or "cannot be read safely" in outcome
    assert not (tmp_path / "ran").exists()


def test_a_pipeline_folder_gives_its_full_precision_weights_and_config(tmp_path):
    folder = tmp_path / "vqvae"
    folder.mkdir()
    for name in ("fp16.safetensors", "safetensors", "bin"):
        save_file(WEIGHTS, folder / f"diffusion_pytorch_model.{name}")
    (folder / "config.json").write_text(json.dumps({"groups": 8}), encoding="utf-16")

    external = read_checkpoint(tmp_path)
    assert external.path.name == "diffusion_pytorch_model.safetensors"
    assert external.config == {"groups": 8}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no file"),
        ({"a.pt": b"", "b.pt": b""}, "several checkpoints"),
        ({"a.pt": b""}, "cannot be read safely"),
        ({"a.bin": b"version https://git-lfs.github.com/spec/v1"}, "git lfs pull"),
        ({"a.safetensors": b"\xff\0\0\0\0\0\0\0{"}, "damaged"),
    ],
)
def test_unusable_files_are_explained(files, message, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(EtudeError, match=message):
        read_checkpoint(tmp_path)
