"""Results go to standard output. Everything else goes to standard error."""

import json
from typing import Any

from rich.console import Console
from rich.text import Text

from etude.storage.plain import jsonable
from etude.storage.quoting import printable


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


# Without markup, a task named `[red]` stays text.
console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(jsonable(value), indent=2))
