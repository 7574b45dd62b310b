"""Checkpoints that other programs wrote, read without running any code in them."""

import json
import logging
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from etude.errors import ConfigError, RunError
from etude.storage import hub
from etude.storage.config_files import MAX_BYTES, read_yaml
from etude.storage.home import expanded
from etude.storage.text import read_text

log = logging.getLogger(__name__)

_SUFFIXES = (".safetensors", ".ckpt", ".bin", ".pt", ".pth", ".tar")
"""In order of preference, where a folder holds the same weights twice."""
_SUBFOLDERS = ("", "vqvae", "checkpoints", "ckpts")
_PREFERRED = "ema_model_current_state_dict.pth"
"""What Motion Planning Diffusion plans with, among the many files of its `checkpoints/`."""
_RUN_STATE = re.compile(r"(optimizer|scheduler|scaler|sampler|dl_state_dict)(_\d+)?")
"""What Accelerate saves beside the weights."""
_CONTAINERS = ("state_dict", "model_state_dict", "model", "module")
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+|(?<=\.)_orig_mod\.")
"""What DDP and torch.compile add to names."""


@dataclass(frozen=True)
class ExternalCheckpoint:
    path: Path
    """The file of weights."""
    tensors: dict[str, Tensor]
    """On the CPU, in their stored types."""
    config: dict[str, Any]
    """The JSON or YAML that came with the weights, if any."""
    embedded: Mapping[str, Any] = field(default_factory=dict)
    """What the file holds beside the weights, such as `config` or `epoch`."""

    def under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors whose names start with `prefix`, without it."""
        named = self.tensors.items()
        return {name.removeprefix(prefix): t for name, t in named if name.startswith(prefix)}


def read_checkpoint(
    source: str | Path, config: Path | Literal[False] | None = None
) -> ExternalCheckpoint:
    """Read a file, a folder or a hub id.

    Args:
        config: Replaces any configuration beside the weights. False reads none.
    """
    path = _locate(str(source))
    content = _load(path)
    tensors = {_WRAPPERS.sub("", name): t for name, t in _tensors_in(content).items()}
    if not tensors:
        raise RunError(f"{path} holds no named tensors. Save the model's state_dict().")
    settings: dict[str, Any] = {}
    beside = _configs_beside(path) if config is None else []
    for file in [config] if config else beside:
        settings |= _read_config(file)
    return ExternalCheckpoint(path, tensors, settings, content)


def count_of(tensors: Mapping[str, Tensor], prefix: str) -> int:
    """How many numbered modules there are under a prefix."""
    return len({name[len(prefix) :].split(".")[0] for name in tensors if name.startswith(prefix)})


def read_tensor(path: Path) -> Tensor:
    """A file to which `torch.save` wrote one bare tensor."""
    content = _load(path)
    if not isinstance(content, Tensor):
        raise RunError(f"{path} holds something other than one tensor. Save the tensor alone.")
    return content.detach()


def _locate(source: str) -> Path:
    path = expanded(source)
    if not path.exists():
        path = hub.local_folder(source, "model") or path
    if not path.exists():
        raise RunError(f"There is no checkpoint {source}. {hub.hint(source) or 'Check the path.'}")
    if not path.is_dir():
        return path
    for folder in (path / name for name in _SUBFOLDERS):
        if (folder / _PREFERRED).is_file():
            return folder / _PREFERRED
        files = [file for suffix in _SUFFIXES for file in sorted(folder.glob(f"[!.]*{suffix}"))]
        files = [file for file in files if not _RUN_STATE.fullmatch(file.stem)]
        # `model.fp16.safetensors` and `pytorch_model.bin` are copies of `model.safetensors`.
        copies = r"^(diffusion_)?pytorch_|\.(fp16|bf16)$"
        if len({re.sub(copies, "", file.stem) for file in files}) == 1:
            return min(files, key=lambda file: len(file.suffixes))
        if files:
            names = ", ".join(file.name for file in files[:4]) + ", ..." * (len(files) > 4)
            raise RunError(f"{folder} holds several checkpoints: {names}\nName one.")
    raise RunError(f"{source} holds no file ending in {', '.join(_SUFFIXES)}. Name the file.")


class _Inert:
    """Stands in for every class and function that a pickle names and torch does not trust."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        # The one type that torch's unpickler lets take both items and attributes.
        return OrderedDict()


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise RunError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`.")
    if head[8:9] == b"{":
        try:
            return load_file(path)
        except SafetensorError as error:
            raise RunError(f"{path} is damaged or incomplete ({error}). Copy it again.") from None
    try:
        # Lightning pickles its callbacks beside the weights.
        zipped = zipfile.is_zipfile(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        with (
            torch.serialization.safe_globals([(_Inert, name) for name in names]),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,
        ):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # A damaged pickle can fail in any way.
        raise RunError(
            f"{path} cannot be read safely: it is incomplete, is no checkpoint, or needs code to "
            "run. Copy it again, or have its maker save the state_dict() with safetensors."
        ) from None
    if names:
        log.info("Left out pickled objects, without running them: %s", ", ".join(sorted(names)))
    return content


def _tensors_in(content: Any) -> dict[str, Tensor]:
    for _ in _CONTAINERS:  # Bounded, since a pickled dictionary can hold itself.
        if isinstance(content, Mapping):
            inner = (content[key] for key in _CONTAINERS if isinstance(content.get(key), Mapping))
            content = next(inner, content)
    items = content.items() if isinstance(content, Mapping) else ()
    return {k: v.detach() for k, v in items if isinstance(k, str) and isinstance(v, Tensor)}


def _configs_beside(path: Path) -> list[Path]:
    for stem in (path.stem, "config", "model"):
        for suffix in (".json", ".yaml", ".yml"):
            if (file := path.with_name(stem + suffix)).is_file():
                return [file]
    # A taming-transformers run keeps `configs/` beside `checkpoints/`.
    if path.parent.name in _SUBFOLDERS[1:]:
        return sorted(path.parent.parent.glob("configs/[!.]*.yaml"))
    return []


def _read_config(path: Path) -> dict[str, Any]:
    if path.suffix.lower() != ".json":
        return read_yaml(path)
    try:
        values = json.loads(read_text(path, max_bytes=MAX_BYTES, error=ConfigError))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}. Restore it from a copy.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold a JSON object of settings.")
    return values
