"""`etude inspect`"""

import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from etude.cli.output import console, print_json
from etude.data.problems import a_few, counted
from etude.data.read_config import ReadConfig

if TYPE_CHECKING:
    from etude.data.inspection.findings import Inspection

_SHOWN = 20
_LABEL_WIDTH = 10


@dataclass(frozen=True)
class Arguments:
    """Say what a data set holds, and which episodes look wrong. Exits 1 if it has errors."""

    data: tyro.conf.Positional[str]
    """A folder, file, shard pattern or URL."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON object."""
    sheet: Path | None = None
    """Save a contact sheet of frames here, as .png or .jpg."""
    html: Path | None = None
    """Save a page here with each episode's video and curves, sorted by concern."""
    full: tyro.conf.FlagCreatePairsOff[bool] = False
    """Decode every frame, even of a large data set."""
    read: ReadConfig = ReadConfig()


def main(flags: Arguments) -> int:
    from etude.workflows.inspection import inspect

    found = inspect(
        flags.data, sheet=flags.sheet, html=flags.html, full=flags.full, read=vars(flags.read)
    )
    if flags.json:
        print_json(found.to_dict())
    else:
        _print(found)
    return 1 if found.errors else 0


def _print(found: "Inspection") -> None:
    console.print(_printable(found.source), style="bold")
    for label, lines in _facts(found):
        for i, line in enumerate(lines):
            _print_beside("" if i else label, line, "cyan")
    flagged = [f"{episode}: {' '.join(why)}" for episode, why in _audited(found).items()]
    for label, messages, style in (
        ("note", found.notes, "dim"),
        ("unchecked", found.not_checked, "dim"),
        ("flagged", flagged, "magenta"),
        ("warning", found.warnings, "yellow"),
        ("error", found.errors, "red"),
    ):
        if messages:
            console.print()
        for message in messages[:_SHOWN]:
            _print_beside(label, message, style)
        if len(messages) > _SHOWN:
            _print_beside(label, f"And {len(messages) - _SHOWN:,} more, which --json lists.", style)
    verdict = f"{counted(len(found.errors), 'error')}, {counted(len(found.warnings), 'warning')}."
    if found.images:
        verdict += f" Decoded {found.images_decoded:,} of {counted(found.images, 'image')}"
        sampled = found.images_decoded < found.images and not found.errors
        verdict += "; --full decodes all." if sampled else "."
    console.print(f"\n{verdict}", style="bold")
    if found.flagged_episodes:
        count = counted(len(found.flagged_episodes), "flagged episode")
        console.print(f"--html FILE shows the {count}. To leave them out, give `etude train`:")
        console.print(_printable(found.exclusion))


def _audited(found: "Inspection") -> dict[str, list[str]]:
    """The reasons for each flagged episode, but for those that are listed as errors."""
    reasons: dict[str, list[str]] = {}
    for flag in found.flags:
        if flag.kind != "broken":
            reasons.setdefault(flag.episode, []).append(str(flag))
    return reasons


def _facts(found: "Inspection") -> Iterator[tuple[str, list[str]]]:
    def described(key: str) -> str:
        kind = found.keys.get(key, {"shape": [], "dtype": "unreadable"})
        return f"{key}  {'×'.join(map(str, kind['shape']))} {kind['dtype']}".replace("   ", "  ")

    yield "format", [found.format]
    if not found.episodes:
        return
    if found.stills:
        yield "samples", [f"{found.steps:,}, read in {counted(found.episodes, 'group')}"]
    else:
        low, median, high = found.lengths.values()
        span = counted(low, "step")
        if low < high:
            span = f"{low:,} to {high:,} steps (median {median:,})"
        marked = "" if found.successes is None else f"; {found.successes:,} marked successful"
        yield "episodes", [f"{found.episodes:,}, of {span}{marked}"]
        rate = "no rate is stored; --read.fps gives one"
        if found.fps:
            rate = f"{_duration(found.steps / found.fps)} at {found.fps:g} fps"
        yield "steps", [f"{found.steps:,} ({rate})"]
    yield "cameras", [f"{key}  {h}×{w}" for key, (h, w) in found.cameras.items()] or ["none"]
    if angles := found.elevations:
        among = " in a sample" * angles.sampled
        span = f"{angles.min:g}° to {angles.max:g}°{among}"
        yield "elevation", [f"{counted(angles.views, 'view')}, from {span}"]
        groups = f", in {counted(angles.groups, 'group')}" * (angles.groups < angles.objects)
        names = ", ".join(angles.names[:5]) + ", ..." * (angles.objects > 5)
        yield "objects", [f"{angles.objects:,}{groups}: {names}"]
    if not found.stills or found.action_key:
        yield "state", list(map(described, found.state_keys)) or ["none"]
        key = found.action_key
        yield "action", [described(key), *_action_lines(found)] if key else ["none"]
    yield from ((label, [fact]) for label, fact in found.described().items())
    used = {found.action_key, *found.cameras, *found.state_keys}
    if found.elevations:
        used.add("elevation")
    others = [key for key in found.keys if key not in used]
    if others:
        yield "other", [a_few(others, 40)]
    if found.masks:
        yield "masks", [", ".join(f"{name} ({n:,})" for name, n in found.masks.items())]
    tasks = [task if found.stills else f"{task} ({n:,})" for task, n in found.tasks.items()][:5]
    if found.task_count > len(tasks):
        tasks.append(f"and {found.task_count - len(tasks):,} more")
    yield "labels" if found.stills else "tasks", tasks


def _action_lines(found: "Inspection") -> Iterator[str]:
    if found.action_classes:
        yield f"discrete, with {counted(found.action_classes, 'class', 'classes')}"
        return
    for name in ("min", "mean", "max"):
        if values := getattr(found, f"action_{name}"):
            shown = "".join(f" {value:>10.4g}" for value in values[:6])
            yield f"{name:4}{shown} ..." if len(values) > 6 else f"{name:4}{shown}"


def _print_beside(label: str, text: str, style: str) -> None:
    width = max(min(shutil.get_terminal_size((100, 24)).columns, 120) - _LABEL_WIDTH, 40)
    # Paths and flags stay whole, so that they can be copied.
    lines = textwrap.wrap(_printable(text), width, break_long_words=False, break_on_hyphens=False)
    for i, line in enumerate(lines):
        console.print(f"{'' if i else label:{_LABEL_WIDTH}}", style=style, end="")
        console.print(line)


def _printable(text: str) -> str:
    """A task's text may hold escape sequences, which a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return counted(round(seconds), "second")
    return f"{seconds / 60:.1f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"
