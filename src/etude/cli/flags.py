"""Nested settings as dotted flags, and their help."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from itertools import pairwise
from typing import Any, Literal, get_args, get_origin, get_type_hints

from etude.storage.settings import Settings, bounds_of, to_plain, variants

_COLUMN, _WIDTH = 30, 100


@dataclass(frozen=True)
class Flag:
    name: str
    """Dotted, with underscores."""
    hint: Any
    owner: type
    default: Any = None

    @property
    def spelled(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def help(self) -> str:
        key = self.name.rpartition(".")[2]
        return next(filter(None, (_docstrings(kind).get(key) for kind in self.owner.__mro__)), "")

    def described(self, briefly: bool) -> str:
        text = self.help.partition(". ")[0].rstrip(".") + "." if briefly else self.help
        if get_origin(self.hint) is Literal and len(get_args(self.hint)) > 1:
            text += f" One of {', '.join(get_args(self.hint))}."
        if (value := to_plain(self.default)) not in (None, "", [], {}) and value is not False:
            text += f" [{' '.join(map(str, value)) if isinstance(value, list) else value}]"
        first, rest = f"  {self.spelled} ".ljust(_COLUMN), " " * _COLUMN
        return textwrap.fill(text.strip(), _WIDTH, initial_indent=first, subsequent_indent=rest)


def flags_of(settings: Settings | type[Settings], prefix: str = "") -> Iterator[Flag]:
    """Those of an instance's own parts. For a class, those of every architecture."""
    kind = settings if isinstance(settings, type) else type(settings)
    hints, bounds = get_type_hints(kind, include_extras=True), bounds_of(kind)  # type: ignore[arg-type]
    # A bound is left to the settings themselves, which know the field's name.
    hints |= {name: hint for name, hint in get_type_hints(kind).items() if name in bounds}
    for item in fields(kind):
        name, hint, value = prefix + item.name, hints[item.name], getattr(settings, item.name, None)
        if not (choices := variants(hint)):
            value = {} if value is None and get_origin(hint) is dict else value
            yield Flag(name, hint, kind, value)
            continue
        if settings is kind and None not in choices:  # The part's own name takes an architecture.
            yield Flag(name, str, kind)
        parts = dict.fromkeys(choices.values()) if settings is kind else [value] if value else []
        for part in parts:
            for flag in flags_of(part, f"{name}."):
                if flag.name == f"{name}.{part.selector}":  # Any other can be chosen.
                    hint = str if settings is kind else Literal[tuple(choices)]
                    flag = Flag(flag.name, hint, flag.owner, flag.default)
                yield flag


@cache
def _docstrings(kind: type) -> dict[str, str]:
    if not issubclass(kind, Settings):
        return {}
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body  # type: ignore[attr-defined]
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }
