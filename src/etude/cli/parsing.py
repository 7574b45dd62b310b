"""Command lines into frozen dataclasses."""

import contextlib
import io
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import field, make_dataclass
from importlib import import_module
from typing import Annotated, Any, TypeVar, get_args

import tyro

from etude.cli.flags import Flag, flags_of
from etude.errors import ConfigError, suggest
from etude.storage.settings import Settings

T = TypeVar("T")


def run(module: str, argv: list[str], command: str) -> int | None:
    """Call a command's `main` with what it is annotated to take: a dataclass, or the words."""
    main = import_module(f"etude.cli.{module}").main
    kind, _ = main.__annotations__.values()
    return main(argv if kind == list[str] else parse(kind, argv, command))


def parse(kind: type[T], argv: list[str], command: str, others: Iterable[str] = ()) -> T:
    """Parse the flags, or raise a ConfigError of a few lines. `--help` prints and exits."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            config = (tyro.conf.PositionalMetavarFromFieldName,)
            parsed = tyro.cli(kind, args=argv, prog=command, config=config)
    except SystemExit as stop:
        if not stop.code:
            raise
        known = [*(flag.spelled for flag in flags_of(kind)), *others]  # type: ignore[arg-type]
        cause = _unknown_flag(known, argv) or _unboxed(complaint.getvalue())
        raise ConfigError(f"{cause}\nSee {command} --help") from None
    sys.stderr.write(complaint.getvalue())
    return parsed


def parse_given(
    kind: type[T], settings: Iterable[type[Settings]], argv: list[str], command: str
) -> tuple[T, dict[str, Any]]:
    """A command's own arguments, and by dotted name those of the settings that were typed."""
    flags: dict[str, Flag] = {}
    for flag in (flag for each in settings for flag in flags_of(each)):
        flags.setdefault(flag.spelled, flag)
    words = {_plain(word) for word in argv}
    typed = [flag for name, flag in flags.items() if words & {name, "--help", "-h"}]
    columns = [
        (
            f"_{n}",
            Annotated[flag.hint, tyro.conf.arg(name=flag.spelled[2:], help=flag.help)],
            _default(flag),
        )
        for n, flag in enumerate(typed)
    ]
    namespace = {"__doc__": kind.__doc__}
    both = make_dataclass(
        "Arguments", columns, bases=(kind,), namespace=namespace, frozen=True, kw_only=True
    )
    parsed: Any = parse(both, argv, command, flags)
    return parsed, {flag.name: getattr(parsed, f"_{n}") for n, flag in enumerate(typed)}


def _default(flag: Flag) -> Any:
    is_required = flag.default is None and type(None) not in get_args(flag.hint)
    return field() if is_required else field(default_factory=lambda: flag.default)


def _plain(word: str) -> str:
    return re.sub(r"(?<=[-.])no-", "", word.partition("=")[0].replace("_", "-"))


def _unknown_flag(known: Sequence[str], argv: list[str]) -> str | None:
    for word in argv:
        flag, plain = word.partition("=")[0], _plain(word)
        if flag.startswith("--") and plain not in known:
            # A flag is often typed without its section, as in --clip for --optimizer.clip.
            if nested := [name for name in known if name.endswith(f".{plain[2:]}")]:
                return f"There is no flag {flag}. Did you mean {min(nested, key=len)}?"
            hint = suggest(plain, known)
            return f"There is no flag {flag}. {hint if len(hint) < 120 else ''}".strip()
    return None


def _unboxed(text: str) -> str:
    """tyro's message without its frame, its colours and its footer."""
    lines = (line.strip(" │|") for line in re.sub(r"\x1b\[[\d;]*m", "", text).splitlines())
    kept = (line for line in lines if not re.match(r"[╭╰─]|[-+]{3}|For full helptext|$", line))
    return " ".join(" ".join(kept).split())
