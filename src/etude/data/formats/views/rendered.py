"""The folders of `etude collect views`, which are views of objects whatever model reads them."""

from pathlib import Path

from etude.data.files.paths import first_bytes
from etude.data.formats.views import table

TABLE = "metadata.csv"
COLUMNS = ("file_name", "elevation", "azimuth", "object", "group")

_START = f"{','.join(COLUMNS)}\r\n00000-".encode()

read = table.read


def detect(source: str) -> bool:
    path = Path(source, TABLE)
    return path.is_file() and first_bytes(path, len(_START)) == _START
