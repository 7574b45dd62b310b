"""Saying what a data set holds and what is wrong with it."""

from pathlib import Path
from typing import Any

from etude.data.formats import open_dataset, recognise
from etude.data.inspection.contact_sheet import save_contact_sheet
from etude.data.inspection.elevations import find_elevations
from etude.data.inspection.findings import Inspection, damaged_files, inspect_dataset
from etude.data.read_config import ReadConfig
from etude.errors import ConfigError, DataError
from etude.report.audit import write_audit
from etude.storage.remote import shown
from etude.storage.settings import override


def inspect(
    data: str | Path,
    *,
    sheet: str | Path | None = None,
    html: str | Path | None = None,
    full: bool = False,
    read: Any = None,
) -> Inspection:
    """`etude inspect`, with its flags as keywords: `full=True, read={"cameras": ["top"]}`."""
    if sheet and Path(sheet).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"--sheet {sheet} must end in .png or .jpg.")
    if html and Path(html).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"--html {html} must end in .html.")
    source, read = str(data), override(ReadConfig(), read or {})
    try:
        dataset = open_dataset(source, read)
    except DataError as error:
        # A path that is no data set at all raises again here, as the user's mistake.
        found = Inspection(
            source=shown(source), format=recognise(source)[0].name, errors=[str(error)]
        )
    else:
        found, audit = inspect_dataset(dataset, decode_all=full)
        found.elevations = find_elevations(dataset)
        if sheet:
            found.notes.append(save_contact_sheet(dataset, Path(sheet)))
        if html:
            write_audit(Path(html), dataset, found, audit)
            found.notes.append(f"The audit's page is {html}")
    if not found.episodes:
        found.errors += damaged_files(Path(source), found.errors + found.warnings)
    return found
