"""Command lines into frozen dataclasses."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import tyro

from etude.errors import ConfigError, suggest

T = TypeVar("T")


def parse(kind: type[T], argv: list[str], command: str, default: T | None = None) -> T:
    """Parse the flags, or raise a ConfigError of a few lines. `--help` prints and exits."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            parsed = tyro.cli(
                kind,
                args=argv,
                prog=command,
                config=(tyro.conf.PositionalMetavarFromFieldName,),
                default=tyro.MISSING_NONPROP if default is None else default,
            )
    except SystemExit as stop:
        if not stop.code:
            raise
        cause = _unknown_flag(default or kind, argv) or _unboxed(complaint.getvalue())
        raise ConfigError(f"{cause}\nSee {command} --help") from None
    sys.stderr.write(complaint.getvalue())
    return parsed


def _unknown_flag(arguments: Any, argv: list[str]) -> str | None:
    known = list(_flags(arguments))
    for word in argv:
        flag = word.partition("=")[0]
        plain = re.sub(r"(?<=[-.])no-", "", flag.replace("_", "-"))
        if flag.startswith("--") and plain not in known:
            # A flag is often typed without its section, as in --clip for --optimizer.clip.
            if nested := [name for name in known if name.endswith(f".{plain[2:]}")]:
                return f"There is no flag {flag}. Did you mean {min(nested, key=len)}?"
            hint = suggest(plain, known)
            return f"There is no flag {flag}. {hint if len(hint) < 120 else ''}".strip()
    return None


def _flags(arguments: Any, prefix: str = "--") -> Iterator[str]:
    for item in fields(arguments):
        name, value = prefix + item.name.replace("_", "-"), getattr(arguments, item.name, None)
        yield from _flags(value, f"{name}.") if is_dataclass(value) else [name]


def _unboxed(text: str) -> str:
    """tyro's message without its frame, its colours and its footer."""
    lines = (line.strip(" │|") for line in re.sub(r"\x1b\[[\d;]*m", "", text).splitlines())
    kept = (line for line in lines if not re.match(r"[╭╰─]|[-+]{3}|For full helptext|$", line))
    return " ".join(" ".join(kept).split())
