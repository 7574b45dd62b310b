"""Frozen dataclasses as settings: checked, turned into plain values and back, and compared."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.metadata import entry_points
from inspect import get_annotations
from math import inf
from types import UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from etude.errors import ConfigError, suggest

T = TypeVar("T")
S = TypeVar("S", bound="Settings")

LIMITS = {"seed": 2**63 - 1, "count": 1_000_000, "per_pair": 1000, "batch_size": 2**17}
"""For a setting of that name in any command. Far more would fill the memory, or overflow."""


@dataclass(frozen=True)
class Bound:
    """In `Annotated`: what a field's value must be, unless it is None."""

    holds: Callable[[Any], bool]
    expectation: str


Positive = Annotated[T, Bound(lambda value: 0 < value < inf, "above 0")]
NotNegative = Annotated[T, Bound(lambda value: 0 <= value < inf, "0 or more")]
Share = Annotated[float, Bound(lambda value: 0 <= value <= 1, "from 0 to 1")]
BelowOne = Annotated[float, Bound(lambda value: 0 <= value < 1, "from 0 to below 1")]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of every config. Field docstrings become `--help`."""

    __pydantic_config__ = {"extra": "forbid", "coerce_numbers_to_str": True}  # noqa: RUF012
    selector: ClassVar[str] = "architecture"
    """Where a field may hold one of several classes, their `Literal` field that says which."""
    keeps_shared: ClassVar[bool] = True
    """Whether choosing this variant keeps the former one's values for fields that they share."""

    def __post_init__(self) -> None:
        """Subclasses check here what no `Bound` says, and call `super()`."""
        for name, most in LIMITS.items():
            if isinstance(value := vars(self).get(name), int):
                self.require(name, value <= most, f"at most {most:,}")
        for name, bound in bounds_of(type(self)).items():  # type: ignore[arg-type]
            if (value := getattr(self, name)) is not None:
                self.require(name, bound.holds(value), bound.expectation)

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        """Update, in place, values that were stored in an older format. Then its parts do."""

    def unused(self) -> dict[str, str]:
        """The settings that do nothing as the others stand, each with what it would need."""
        return {}

    def require(self, name: str, holds: bool, expectation: str) -> None:
        if not holds:
            flag = name.replace("_", "-")
            raise ConfigError(f"{flag} must be {expectation}, not {getattr(self, name)}.")

    def require_video(self, name: str) -> None:
        """The named field must be a path that a video can be written to, or None."""
        path, suffixes = getattr(self, name), (".mp4", ".webm", ".gif")
        holds = path is None or (path.suffix.lower() in suffixes and not path.is_dir())
        self.require(name, holds, f"a file ending in {', '.join(suffixes)}")


@cache
def bounds_of(kind: type) -> dict[str, Bound]:
    """By field. One that a subclass declares again, for another default, keeps its bound."""
    return {
        name: extra
        for base in reversed(kind.__mro__)
        for name, hint in get_annotations(base, eval_str=True).items()
        for part in (get_args(hint) if get_origin(hint) is Union else [hint])
        for extra in getattr(part, "__metadata__", ())
        if isinstance(extra, Bound)
    }


def free(default: T) -> T:
    """Declare a field that may change when a run resumes."""
    return field(default=default, metadata={"free": True})


def to_plain(value: Any) -> Any:
    """Settings as dictionaries, lists and scalars, for YAML or JSON."""
    if isinstance(value, Settings):
        return {item.name: to_plain(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(item) for item in value]
    if hasattr(value, "item"):  # A numpy scalar, from a sweep.
        return value.item()
    return value if isinstance(value, bool | int | float | None) else str(value)


def dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = prefix + str(key).replace("-", "_")
        yield from dotted(value, f"{name}.") if isinstance(value, Mapping) else [(name, value)]


def variants(hint: Any) -> dict[str | None, type[Settings]]:
    """The classes that a field may hold, by the values of their selector, or else under None."""
    if get_origin(hint) in (Union, UnionType):
        return {name: kind for part in get_args(hint) for name, kind in variants(part).items()}
    if not (isinstance(hint, type) and issubclass(hint, Settings)):
        return {}
    selector = hint.__dataclass_fields__.get(hint.selector)
    if selector is None:
        return {None: hint}
    others = {name: kind for each in hint.__subclasses__() for name, kind in variants(each).items()}
    return others | dict.fromkeys(get_args(selector.type), hint)


def load_plug_ins() -> None:
    """Import other packages' configs, such as an action head's, which makes them `variants`."""
    for entry in entry_points(group="etude.architectures"):
        entry.load()


def _variant(hint: Any, values: Any, place: str) -> type[Settings] | None:
    """The class that a field's plain values describe, if they say."""
    choices = variants(hint) if isinstance(values, Mapping) else {}
    if not choices or None in choices:
        return choices.get(None)
    selector = next(iter(choices.values())).selector
    if selector not in values:
        return None
    if (name := str(values[selector])) not in choices:
        load_plug_ins()
        choices = variants(hint)
    if name not in choices:
        hint = suggest(name, map(str, choices))
        raise ConfigError(f"There is no {place}.{selector} {name!r} installed. {hint}")
    return choices[name]


def migrated(kind: type[Settings], values: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Stored values, as this release would have stored them."""
    values = deepcopy(dict(values))
    kind.migrate(values, version)
    for name, hint in _hints(kind).items():
        if part := _variant(hint, values.get(name), name):
            values[name] = migrated(part, values[name], version)
    return values


def from_plain(kind: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Build settings from plain values. Missing keys take their defaults."""
    # Imported here because it takes longer than the rest of `--help`.
    import pydantic

    try:
        return _adapter(cast(type, kind)).validate_python(_with_variants(kind, values, prefix))
    except pydantic.ValidationError as error:
        faults = (_explained(fault, kind, prefix) for fault in error.errors()[:5])
        raise ConfigError("\n".join(faults)) from None


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@cache
def _adapter(kind: type) -> Any:
    """Kept, since making one takes longer than planning a motion."""
    import pydantic

    return pydantic.TypeAdapter(kind)


def _with_variants(kind: type[Settings], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Build the parts that have a selector, since pydantic does not look among subclasses."""
    values = dict(values)
    for name, hint in _hints(kind).items():
        if part := _variant(hint, values.get(name), prefix + name):
            build = _with_variants if part is hint else from_plain
            values[name] = build(part, values[name], f"{prefix}{name}.")
    return values


def _explained(fault: Mapping[str, Any], kind: type, prefix: str) -> str:
    place = prefix + ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{place} is missing."
    if fault["type"] == "unexpected_keyword_argument":
        names = [item.name for owner in _owners(kind, fault["loc"][:-1]) for item in fields(owner)]
        hint = suggest(str(fault["loc"][-1]), names) if names else ""
        return f"There is no setting {place}. {hint}".strip()
    return f"{place}: {fault['msg']}, not {fault['input']!r:.60}."


def _owners(kind: Any, place: Sequence[str | int]) -> list[type[Settings]]:
    """The classes that may stand at a place. Its indices and a mapping's keys are passed over."""
    if not (isinstance(kind, type) and issubclass(kind, Settings)):
        return [owner for part in get_args(kind) for owner in _owners(part, place)]
    hints = _hints(kind)
    for depth, name in enumerate(place, 1):
        if name in hints:
            return _owners(hints[str(name)], place[depth:])
    return [kind]


def override(base: S, changes: Mapping[str, Any]) -> S:
    """Apply what a person typed: nested or dotted keys, with dashes or underscores."""
    return from_plain(type(base), _merged(type(base), to_plain(base), to_plain(changes), ""))


def _merged(
    kind: type[Settings], values: dict[str, Any], changes: Mapping[str, Any], prefix: str
) -> dict[str, Any]:
    hints, parts = _hints(kind), dict[str, dict[str, Any]]()
    for key, change in changes.items():
        head, _, rest = str(key).partition(".")
        name, change = head.replace("-", "_"), {rest: change} if rest else change
        if name not in (names := [item.name for item in fields(kind)]):
            owner = f" for {values[kind.selector]}" if kind.selector in values else ""
            raise ConfigError(f"There is no setting {prefix}{head}{owner}. {suggest(name, names)}")
        choices = variants(hints[name])
        if choices and None not in choices and isinstance(change, str):  # `--senses.encoder resnet`
            change = {next(iter(choices.values())).selector: change}
        if choices and values.get(name) and isinstance(change, Mapping | None):
            parts[name] = parts.get(name, {}) | dict(change or {})
        elif isinstance(change, bool) and "bool" not in str(hints[name]):
            # pydantic would take `true` for the number 1.
            raise ConfigError(f"{prefix}{name}: Input should be a value, not true or false.")
        elif _has_float(change) and hints[name] in (str, str | None, tuple[str, ...]):
            # YAML has dropped any last zeros, as of `1.10`.
            raise ConfigError(f"{prefix}{name} must be text. Put quotation marks around it.")
        elif get_origin(hints[name]) is tuple and not isinstance(change, list):
            values[name] = [] if change is None else [change]
        else:
            values[name] = change
    for name, change in parts.items():
        part = _variant(hints[name], values[name] | change, prefix + name)
        assert part is not None
        shared = {k: v for k, v in values[name].items() if k in part.__dataclass_fields__}
        chosen = {k: v for k, v in change.items() if k == part.selector and k in shared}
        if not part.keeps_shared and shared | chosen != shared:
            shared = {}
        values[name] = _merged(part, shared | chosen, change, f"{prefix}{name}.")
    return values


def _has_float(value: Any) -> bool:
    return any(isinstance(item, float) for item in (value if isinstance(value, list) else [value]))


def unused_values(settings: Settings, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The dotted names of all that is `unused`, at any depth, with what each would need."""
    yield from ((prefix + name, needs) for name, needs in settings.unused().items())
    for name, value in vars(settings).items():
        if isinstance(value, Settings):
            yield from unused_values(value, f"{prefix}{name}.")


def binding_values(settings: Settings, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted names and plain values of every field that is not `free`."""
    for item in fields(settings):
        value = getattr(settings, item.name)
        if item.metadata.get("free"):
            continue
        if isinstance(value, Settings):
            yield from binding_values(value, f"{prefix}{item.name}.")
        else:
            yield f"{prefix}{item.name}", to_plain(value)
