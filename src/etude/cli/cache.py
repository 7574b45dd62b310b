"""etude cache"""

from collections import Counter
from dataclasses import dataclass

from etude.cli.output import console, print_json
from etude.errors import EtudeError


@dataclass(frozen=True)
class Arguments:
    """Show what the cache holds. ETUDE_CACHE sets its folder, and ETUDE_CACHE_SIZE its bound."""

    clear: bool = False
    """Delete all of it. This changes no result, even of a run in progress."""
    json: bool = False
    """Print one JSON object."""


def main(arguments: Arguments) -> None:
    from rich.filesize import decimal

    from etude.storage import cache

    folder, bound = cache.root(), cache.bound()
    try:
        freed = cache.clear() if arguments.clear else 0
    except OSError as error:
        raise EtudeError(
            f"Cannot delete {error.filename}: {error.strerror}. Check its permissions."
        ) from error
    kinds: Counter[str] = Counter()
    for entry in cache.entries():
        kinds[entry.kind] += entry.size

    if arguments.json:
        sizes = {"bytes": kinds.total(), "bound": bound, "freed": freed}
        print_json({"folder": str(folder), **sizes, "kinds": dict(kinds)})
        return
    if arguments.clear:
        console.print(f"Freed {decimal(freed)}.")
    console.print(f"{folder}: {decimal(kinds.total())} of at most {decimal(bound)}", soft_wrap=True)
    for kind, size in kinds.most_common():
        console.print(f"  {kind:<10}{decimal(size):>12}")
