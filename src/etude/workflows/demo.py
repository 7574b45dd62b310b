"""The whole story on the built-in task, in a few minutes on a laptop.

The folder is the world model's run. It also holds the recordings, the policy's run and the ranking.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etude.engine.checkpoints.record import Record, has_results
from etude.engine.checkpoints.run_folder import check_folder
from etude.families.family import PresetConfig
from etude.report.page import REPORT, write_report
from etude.report.ranking import FOLDER
from etude.workflows.collecting import collect_episodes
from etude.workflows.presets import resolve
from etude.workflows.ranking.candidates import find_policies
from etude.workflows.ranking.run import rank
from etude.workflows.training import train_config

log = logging.getLogger(__name__)

EPISODES = 200
NOISE = 0.7
"""Enough for the expert to miss and fail, so that the actions cannot be guessed from the scene."""

_CHECKPOINTS = 5
_POLICY: dict[str, Any] = {
    "steps": 500,
    "batch_size": 64,
    "lr": 3e-3,
    "network.width": 128,
    "senses.history": 1,
    "augment.state_noise": 0,
    "parent.steps": 600,
    "parent.chunk.length": 8,
}
"""So short a run that its checkpoints go from hopeless to good."""
_WORLD = {"steps": 800, "eval_every": 400, "unroll": 16}
"""Changes to `world-small`, which leave time for the rest."""


def run_demo(
    out: Path, preset: str = "world-small", episodes: int = EPISODES, device: str = "auto"
) -> Path:
    """Record, train and rank, or resume doing so. Returns the report's path.

    Args:
        preset: The world model's. With one that ends in `-tiny`, the policy is tiny too.
        episodes: How many of the noisy expert's to record. All other counts follow from it.
    """
    noisy, shown, tried = out / "data", out / "demonstrations", out / "attempts"
    if has_results(out) and (begun := Record.of_run(out)):
        preset = begun.config.get("preset", preset)
    changes = {} if preset.endswith("-tiny") else _WORLD
    world = _config(preset, changes, data=[noisy, shown, tried], out=out, device=device)
    check_folder(world, {})

    log.info("1 of 4: recording the scripted expert")
    _record(noisy, episodes, NOISE, seed=0)
    _record(shown, episodes, None, seed=1)
    log.info("2 of 4: training a policy, and recording how an early checkpoint of it fails")
    name, changes = ("policy-tiny", {}) if preset.endswith("-tiny") else ("policy-skills", _POLICY)
    every = (resolve(name, changes).steps or 0) // _CHECKPOINTS
    saving = {"save_every": every, "eval_every": every, "checkpoints.keep_last": None}
    policy = train_config(
        _config(name, {**changes, **saving}, data=shown, out=out / "policy", device=device)
    )
    early, checks = find_policies([str(policy.folder)])[1], out / "checks"
    _record(tried, -(-episodes // 3), None, seed=2, policy=early)
    log.info("3 of 4: training a world model on those recordings")
    train_config(world)
    if not (out / FOLDER / REPORT).exists():
        log.info("4 of 4: rolling out each checkpoint, in the world model and in the simulator")
        # The held-out episodes have too few failures to check the success classifier on.
        _record(checks, -(-episodes // 5), None, seed=3, policy=early)
        flags = {
            "data": [noisy, shown, tried, checks],
            "count": -(-episodes // 4),
            "device": device,
        }
        rank(policy.folder, world=out, env="push", same_starts=True, **flags)
    return write_report(out)


def _config(preset: str, changes: Mapping[str, Any], **given: Any) -> PresetConfig:
    """A run that has begun keeps the settings that it began with."""
    return resolve(preset, given if has_results(given["out"]) else {**changes, **given})


def _record(
    out: Path, count: int, noise: float | None, seed: int, policy: Path | str | None = None
) -> None:
    if not out.exists():
        log.info("Recording %d episodes of push into %s", count, out)
        flags = {"count": count, "noise": noise, "seed": seed, "policy": policy, "device": "cpu"}
        collect_episodes("push", out, **flags)
