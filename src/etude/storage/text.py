"""Text files as people's editors save them."""

import codecs
from pathlib import Path

from etude.errors import EtudeError

# UTF-32's marks start with UTF-16's, so they come first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def decode_text(raw: bytes) -> str:
    """Decode by the byte order mark, else as UTF-8, else as Windows-1252. Lines end in `\\n`."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if raw.startswith(mark))
    try:
        text = raw.decode(next(marked, "utf-8"))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, max_bytes: int, error: type[EtudeError]) -> str:
    """Read a whole text file, raising `error` if it is unreadable or too large."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}. Check the path.") from cause
    if len(raw) > max_bytes:
        raise error(f"{path} is larger than {max_bytes:,} bytes, the limit for such a file.")
    return decode_text(raw)
