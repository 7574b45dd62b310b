"""Estimating the camera's elevation in image files, and rendering images to learn that from."""

import logging
import os
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import Any

from etude.data.files.paths import walk
from etude.data.formats.folders.layout import kind_of
from etude.families.elevation.config import ViewsConfig
from etude.families.elevation.model import ElevationModel
from etude.families.elevation.rendering.collect import write_views
from etude.storage.home import Paths, expanded, listed
from etude.storage.settings import override
from etude.workflows.loading import load_as

log = logging.getLogger(__name__)


def elevation(
    model: str | Path | ElevationModel, images: Paths, *, device: str = "auto"
) -> list[dict[str, Any]]:
    """`etude elevation --json`, of files or folders. An unreadable image gets an `error`."""
    estimator = load_as(ElevationModel, model, device)
    log.info(f"Model: {estimator.source}")
    if not estimator.calibration.is_fitted:
        log.info("This model is not calibrated, so its intervals span its whole range.")
    paths = [path for name in listed(images) for path in _image_files(name)]
    found, rows = estimator.predict(paths, skip_unreadable=True), []
    for number, path in enumerate(paths):
        answer = {
            "degrees": round(found.degrees[number].item(), 3),
            "interval": [round(end, 3) for end in found.interval[number].tolist()],
            "ambiguous": found.ambiguous[number].item(),
            "warning": found.warnings.get(number),
        }
        if number in found.errors:
            answer = dict.fromkeys(answer) | {"error": found.errors[number]}
        rows.append({"path": path} | answer)
    return rows


def collect_views(out: str | Path, **settings: Any) -> Path:
    """`etude collect views`, with its flags as keywords: `meshes="parts", count=500`."""
    write_views(override(ViewsConfig(out=expanded(out)), settings))
    return expanded(out)


def _is_photograph(file: Path) -> bool:
    """HEIC counts, so that a phone's photographs are not passed over without a word."""
    return kind_of(file) == "image" or file.suffix.lower() in (".heic", ".heif")


def _image_files(name: str) -> Iterator[str]:
    """What an argument stands for: itself, if nothing else, so that it gets its own error."""
    path = expanded(name)
    # Unlike pathlib's, these do not raise for a name that is too long or a folder that is shut.
    if name and os.path.isdir(path):  # noqa: PTH112
        yield from [str(file) for file in walk(path) if _is_photograph(file)] or [name]
    elif not os.path.lexists(path) and "*" in name:  # Windows leaves patterns to the program.
        yield from sorted(glob(str(path), recursive=True)) or [name]  # noqa: PTH207
    else:
        yield name
