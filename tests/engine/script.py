"""A user's training script, for tests that need real processes: script OUT RECIPE CHANGES."""

import atexit
import json
import sys
from pathlib import Path

import etude
from etude.report import page
from tests.engine.recipes import RECIPES, Points, run

page.draw_charts = lambda rows: []  # Out here, so that it holds in every rank.


def say_which_threads_are_left():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    print(sum("gloo" in name for name in names), "threads of gloo's are left")


if __name__ == "__main__":
    atexit.register(say_which_threads_are_left)
    out, recipe, changes = sys.argv[1], RECIPES[sys.argv[2]], json.loads(sys.argv[3])
    try:
        run(out, recipe, Points(seconds=changes.pop("seconds", 0)), **changes)
    except etude.EtudeError as error:
        sys.exit(f"Error: {error}")
