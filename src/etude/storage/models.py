"""Model folders: `model.safetensors` beside a `config.json` that describes it."""

import errno
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from safetensors import SafetensorError, safe_open

from etude.errors import ConfigError, RunError
from etude.storage import hub, versions
from etude.storage.atomic import staged, write_json
from etude.storage.home import expanded, with_home
from etude.storage.plain import map_strings
from etude.storage.quoting import shareable
from etude.storage.settings import Settings, from_plain, migrated

# torch is imported on use: a config is checked against stored models before it is needed.
if TYPE_CHECKING:
    from torch import Tensor

S = TypeVar("S", bound=Settings)

WEIGHTS = "model.safetensors"
DESCRIPTION = "config.json"


@dataclass(frozen=True)
class StoredModel:
    folder: Path
    description: Mapping[str, Any]

    @classmethod
    def find(cls, name: str | Path) -> "StoredModel":
        folder = find_model(name)
        return cls(folder, read_description(folder))

    @property
    def kind(self) -> str:
        return str(self.description.get("kind"))

    @property
    def step(self) -> int | None:
        return read_step(self.folder)

    def spec(self, kind: type[S]) -> S:
        values, version = self.description.get("spec"), self.description[versions.KEY]
        try:
            return from_plain(kind, migrated(kind, map_strings(with_home, values or {}), version))
        except (ConfigError, LookupError, TypeError, ValueError) as error:
            path = self.folder / DESCRIPTION
            raise RunError(f"{path} describes no {self.kind} model: {error}") from None

    def weights(self) -> dict[str, "Tensor"]:
        return read_tensors(self.folder / WEIGHTS)

    def __str__(self) -> str:
        step = "" if self.step is None else f", step {self.step:,}"
        return f"{self.folder} ({self.kind}{step})"


def find_model(name: str | Path) -> Path:
    """The folder meant by a model, a checkpoint, a hub id, or a run: `best/`, else `model/`."""
    path = expanded(name)
    if not path.exists():
        fetched = hub.local_folder(str(name), "model")
        if fetched is None:
            remedy = hub.hint(str(name)) or "Give a run, model or checkpoint folder."
            raise RunError(f"There is no model at {name}. {remedy}")
        path = fetched
    if path.name in (WEIGHTS, DESCRIPTION):
        path = path.parent
    for folder in (path, path / "best", path / "model"):
        if (folder / WEIGHTS).is_file():
            return folder
    raise RunError(
        f"{name} holds no {WEIGHTS}, nor a best/ or model/ with one. "
        "Give a model folder, or a run that has saved at least once."
    )


def write_model(
    folder: Path, weights: Mapping[str, "Tensor"], description: Mapping[str, Any], step: int
) -> None:
    # The weights mark the folder as a model, so they come last. The step travels inside them,
    # which lets one rename replace a run's model with a newer one.
    write_json(
        folder / DESCRIPTION, {versions.KEY: versions.SETTINGS_VERSION} | shareable(description)
    )
    with staged(folder / WEIGHTS) as draft:
        write_tensors(draft, weights, {"step": str(step)})


def read_description(folder: Path) -> dict[str, Any]:
    return versions.read_json(folder / DESCRIPTION, versions.SETTINGS_VERSION)


def read_step(folder: Path) -> int | None:
    """The training step at which a model was written."""
    with safe_open(folder / WEIGHTS, "pt") as file:
        step = (file.metadata() or {}).get("step")
    return int(step) if step else None


def read_tensors(path: Path) -> dict[str, "Tensor"]:
    from safetensors.torch import load_file

    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise RunError(f"{path} is damaged or incomplete ({error}). Copy it again.") from None


def write_tensors(
    path: Path, tensors: Mapping[str, "Tensor"], metadata: dict[str, str] | None = None
) -> None:
    from safetensors.torch import save_file

    # safetensors refuses tied weights, so each further name for a tensor gets a copy.
    seen, separate = set(), {}
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        separate[name] = (tensor.clone() if address in seen else tensor).contiguous()
        seen.add(address)
    try:
        save_file(separate, path, metadata)
    except SafetensorError as error:
        code = re.search(r"(?:os error|Os { code:) (\d+)", str(error))
        raise OSError(int(code[1]) if code else errno.EIO, str(error), str(path)) from error
    # It also makes files that only their owner can read, whatever the folder allows.
    path.chmod(path.parent.stat().st_mode & 0o666)


def tensors_digest(tensors: Mapping[str, "Tensor"]) -> str:
    import torch

    hashed = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hashed.update(name.encode())
        hashed.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return hashed.hexdigest()[:20]
