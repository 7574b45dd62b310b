"""YAML files of settings, read safely and as people mean them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from etude.errors import ConfigError
from etude.storage.atomic import write_text
from etude.storage.text import read_text

MAX_BYTES = 4_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""Counted with aliases expanded, since a few lines of them can stand for billions."""

_BOOL, _FLOAT, _INT, _DATE = (
    f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "timestamp")
)
_EXPONENT = re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_NBSP = "\N{NO-BREAK SPACE}"


class _Loader(yaml.SafeLoader):
    """Reads scalars nearer to YAML 1.2: `1e-4` is a number; `off`, `010` and dates are text.

    The field that receives the text decides what it means.
    """

    depth = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if tag == _DATE or (tag == _BOOL and value.lower() not in ("true", "false")):
            return self.DEFAULT_SCALAR_TAG
        if tag in (_INT, _FLOAT) and (":" in value or re.match(r"0\d", value)):
            return self.DEFAULT_SCALAR_TAG
        return tag

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests deeper than {MAX_DEPTH} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        flat = not any(isinstance(item, dict | list) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flat)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar(self.DEFAULT_SCALAR_TAG, data, '"' if _NBSP in data else None)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(_FLOAT, _EXPONENT, list("-+0123456789."))


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path, max_bytes=MAX_BYTES, error=ConfigError)
    try:
        # YAML forbids tabs and reads a pasted no-break space as a letter. People mean spaces.
        text = text.replace(_NBSP, " ")
        indent = min(map(len, re.findall(r"^ +(?=[^\s#])", text, re.MULTILINE)), default=4)
        loader = _Loader(text.expandtabs(indent))
        root = loader.get_single_node()
        if root is None:
            return {}
        _check_nodes(root)
        values = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read: {error}.") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold lines like `steps: 1000`, with a space after `:`.")
    return values


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    text = yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    write_text(path, text.replace(_NBSP, "\\_"))  # Escaped, or it would be read as a space.


def _check_nodes(root: yaml.Node) -> None:
    pending = [(root, 1)]
    for _ in range(MAX_VALUES):
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it nests deeper than {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            pending += [(part, depth + 1) for pair in node.value for part in pair]
        if not pending:
            return
    raise yaml.YAMLError(f"it holds more than {MAX_VALUES:,} values")


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
