"""Frozen dataclasses as settings: checked, turned into plain values and back, and compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, get_args, get_type_hints

from etude.errors import ConfigError, suggest

T = TypeVar("T")
S = TypeVar("S", bound="Settings")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of every config. Field docstrings become `--help`."""

    __pydantic_config__ = {"extra": "forbid", "coerce_numbers_to_str": True}  # noqa: RUF012

    def __post_init__(self) -> None:
        """Subclasses check their fields here, and call `super()`."""

    def require(self, name: str, holds: bool, expectation: str) -> None:
        if not holds:
            flag = name.replace("_", "-")
            raise ConfigError(f"{flag} must be {expectation}, not {getattr(self, name)}.")

    def require_positive(self, *names: str) -> None:
        """Each named field must be above zero and finite, or None."""
        for name in names:
            value = getattr(self, name)
            self.require(name, value is None or 0 < value < float("inf"), "above 0")

    def require_video(self, name: str) -> None:
        """The named field must be a path that a video can be written to, or None."""
        path, suffixes = getattr(self, name), (".mp4", ".webm", ".gif")
        holds = path is None or (path.suffix.lower() in suffixes and not path.is_dir())
        self.require(name, holds, f"a file ending in {', '.join(suffixes)}")

    def require_not_negative(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            self.require(name, value is None or 0 <= value < float("inf"), "0 or more")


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


def from_plain(kind: type[S], values: Mapping[str, Any]) -> S:
    """Build settings from plain values. Missing keys take their defaults."""
    # Imported here because it takes longer than the rest of `--help`.
    import pydantic

    try:
        return pydantic.TypeAdapter(kind).validate_python(values)
    except pydantic.ValidationError as error:
        faults = (_explained(fault, kind) for fault in error.errors()[:5])
        raise ConfigError("\n".join(faults)) from None


def _explained(fault: Mapping[str, Any], kind: type) -> str:
    place = ".".join(map(str, fault["loc"]))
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
    hints = get_type_hints(kind)
    for depth, name in enumerate(place, 1):
        if name in hints:
            return _owners(hints[str(name)], place[depth:])
    return [kind]


def override(base: S, changes: Mapping[str, Any]) -> S:
    """Apply what a person typed: nested or dotted keys, with dashes or underscores."""
    values = to_plain(base)
    _merge(values, base, changes, prefix="")
    return from_plain(type(base), values)


def _merge(values: dict[str, Any], base: Settings, changes: Mapping[str, Any], prefix: str) -> None:
    for key, change in changes.items():
        head, _, rest = str(key).partition(".")
        name = head.replace("-", "_")
        if name not in values:
            raise ConfigError(f"There is no setting {prefix}{head}. {suggest(name, values)}")
        current = getattr(base, name)
        if rest:
            change = {rest: change}
        if _is_another_kind(current, change):
            values[name] = dict(change)
        elif isinstance(current, Settings) and isinstance(change, Mapping | None):
            _merge(values[name], current, change or {}, f"{prefix}{name}.")
        elif isinstance(change, bool) and "bool" not in str(base.__dataclass_fields__[name].type):
            # pydantic would take `true` for the number 1.
            raise ConfigError(f"{prefix}{name}: Input should be a value, not true or false.")
        elif isinstance(current, tuple) and not isinstance(change, list | tuple):
            values[name] = [] if change is None else [change]
        else:
            values[name] = change


def _is_another_kind(current: Any, change: Any) -> bool:
    """Whether a change names an `architecture` that another class of settings describes."""
    if not hasattr(current, "architecture") or not isinstance(change, Mapping):
        return False
    known = get_args(current.__dataclass_fields__["architecture"].type)
    return change.get("architecture", current.architecture) not in known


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
