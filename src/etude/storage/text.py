"""Text files as people's editors save them."""

import json
import re
from pathlib import Path

from etude.errors import EtudeError


def decode_text(raw: bytes, name: object = "", error: type[EtudeError] | None = None) -> str:
    """Unicode, or Windows-1252 as Excel saves it. With `error`, anything else is refused."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as cause:
        # Not Windows-1252: UTF-8 with a damaged byte, or whole words in another alphabet.
        is_other = not raw.decode(errors="ignore").isascii() or re.search(rb"[\xa1-\xff]{4}", raw)
        if error and is_other:
            line = raw.count(b"\n", 0, cause.start) + 1
            raise error(f"{name} is not UTF-8 text at line {line}. Save it as UTF-8.") from None
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, max_bytes: int, error: type[EtudeError]) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(min(path.stat().st_size or max_bytes, max_bytes) + 1)
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}. Check the path.") from cause
    if len(raw) > max_bytes:
        raise error(f"{path} is larger than {max_bytes:,} bytes, the limit for such a file.")
    return decode_text(raw, path, error)
