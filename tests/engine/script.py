"""A user's training script, for tests that need real processes: script OUT RECIPE CHANGES."""

import json
import sys

import etude
from etude.report import page
from tests.engine.recipes import RECIPES, Points, run

page.draw_charts = lambda rows: []  # Out here, so that it holds in every rank.

if __name__ == "__main__":
    out, recipe, changes = sys.argv[1], RECIPES[sys.argv[2]], json.loads(sys.argv[3])
    try:
        run(out, recipe, Points(seconds=changes.pop("seconds", 0)), **changes)
    except etude.EtudeError as error:
        sys.exit(f"Error: {error}")
