"""The whole story on the built-in task, in a few minutes on a laptop."""

import logging
from dataclasses import replace
from pathlib import Path

from etude.engine.run_folder import check_folder
from etude.report.page import REPORT
from etude.sim.collect import collect_episodes
from etude.workflows.presets import resolve
from etude.workflows.training import train_preset

log = logging.getLogger(__name__)

EPISODES = 200
NOISE = 0.7
"""Enough for the expert to miss and fail, so that the actions cannot be guessed from the scene."""


def run_demo(out: Path, preset: str = "world-demo", episodes: int = EPISODES) -> Path:
    """Record, train and evaluate, or resume doing so. Returns the report's path."""
    data = out / "data"
    config = replace(resolve(preset), data=(str(data),), out=out)
    check_folder(config, {})
    if not data.exists():
        log.info("Recording %d episodes of push into %s", episodes, data)
        collect_episodes("push", data, episodes, NOISE)
    return train_preset(config).folder / REPORT
