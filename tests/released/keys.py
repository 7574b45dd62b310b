"""The JSON keys that the manual promises."""

import re
from pathlib import Path


def promised(*names):
    page = (Path(__file__).parents[2] / "docs/files.md").read_text()
    rows = [re.search(rf"^\| {name} \|(.*)", page, re.MULTILINE)[1] for name in names]
    return {key for row in rows for key in re.findall(r"`(\w+)`", row)}
