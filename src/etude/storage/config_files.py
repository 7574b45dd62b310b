"""YAML files of settings. A plain value is a number, true, false, null, or the text as typed."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from etude.errors import ConfigError
from etude.storage.atomic import write_text
from etude.storage.text import read_text

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 4_000_000, 32, 200_000

_TAG = "tag:yaml.org,2002:"
_PLAIN = {  # YAML 1.1 would also read `off`, `010`, `1_0`, `1:30` and dates, and not `1e-4`.
    "int": r"0|[-+]?[1-9]\d*",
    "float": r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?\.(inf|nan)",
    "bool": "true|false",
    "null": "~|null|",
    "merge": "<<",
}


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            if seen.setdefault(str(key.value), key) is not key:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        flat = not any(isinstance(item, dict | list) for item in data)
        return self.represent_sequence(f"{_TAG}seq", data, flow_style=flat)


_Dumper.add_representer(list, _Dumper.represent_list)
for _name, _pattern in _PLAIN.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _name, re.compile(f"({_pattern})$", re.A | re.I), None)


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_BYTES, error=ConfigError)
    # Outside quotes, an editor's tabs and a web page's no-break spaces are meant as spaces.
    tab = min(map(len, re.findall(r"(?m)^ +(?=[^\s#])", text)), default=4)
    text = re.sub(
        r"(?m)^[^'\"\n]+", lambda bare: bare[0].replace("\xa0", " ").expandtabs(tab), text
    )
    try:
        _check_size(text)
        values = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        raise ConfigError(f"{path}{line} is not valid YAML: {cause}.") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path} must hold lines like `steps: 1000`, with a space after `:`.")
    return values or {}


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    readable = "\\xa0" not in ascii(values)  # Unescaped, it would be read back as a space.
    write_text(path, yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=readable))


def _check_size(text: str) -> None:
    """Before anything is built, and with aliases expanded: a few lines can stand for billions."""
    sizes, opened, count = {}, [], 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # An alias within its own anchor never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH or count > MAX_VALUES:
            raise ValueError(f"it nests deeper than {MAX_DEPTH}, or has over {MAX_VALUES:,} values")
