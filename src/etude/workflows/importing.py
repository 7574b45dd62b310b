"""From another program's checkpoint to a model folder."""

from pathlib import Path
from typing import Any

from etude.errors import ConfigError, RunError, suggest
from etude.families.family import Family, Importer
from etude.families.model import Model
from etude.families.table import FAMILIES
from etude.storage import models
from etude.storage.atomic import staged
from etude.storage.external import ExternalCheckpoint, read_checkpoint
from etude.workflows.evaluation import options_for


def import_checkpoint(
    source: str | Path,
    out: Path,
    *,
    config: Path | None = None,
    kind: str | None = None,
    **options: Any,
) -> Model:
    """Convert a file, folder or hub id, and write the model to the new folder `out`.

    Args:
        config: The configuration, if it does not lie beside the weights.
        kind: Which model to take from a checkpoint that holds several. By default the one that
            builds on the others.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RunError(f"{out} exists, and nothing is overwritten. Choose a new --out.")
    if kind is not None and kind not in FAMILIES:
        raise ConfigError(f"There is no --kind {kind}. {suggest(kind, FAMILIES)}")
    checkpoint = read_checkpoint(source, config)
    family, importer = _family_of(checkpoint, kind)
    model = importer.convert(checkpoint, options_for(family.kind, family.import_options, options))
    weights = model.state_dict()
    for name, value in weights.items():
        if not value.isfinite().all():
            raise RunError(f"{checkpoint.path} has NaN or infinity in {name}. Take an earlier one.")
    with staged(out.resolve()) as draft:
        models.write_model(draft, weights, model.describe(), step=0)
        for name, tensors in family.attachments(checkpoint).items():
            models.write_tensors(draft / name, tensors)
    return model


def _family_of(
    checkpoint: ExternalCheckpoint, kind: str | None
) -> tuple[Family[Any, Any, Any], Importer]:
    if "format_version" in checkpoint.config and "kind" in checkpoint.config:
        raise RunError(f"{checkpoint.path.parent} is an etude model already. Use it as it is.")
    # Children come first, since a whole agent holds its tokenizer too.
    for family in sorted(FAMILIES.values(), key=lambda family: family.parent is None):
        importer = family.importer() if kind in (None, family.kind) else None
        if importer and importer.recognises(checkpoint):
            return family, importer
    names = ", ".join(list(checkpoint.tensors)[:3])
    raise RunError(
        f"{checkpoint.path} holds no {kind or 'model'} that etude can import. Its weights begin "
        f"{names}.\n`etude import --help` lists the formats."
    )
