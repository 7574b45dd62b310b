"""The whole story on the built-in task, in a few minutes on a laptop.

The folder is the world model's run. It also holds the recordings, the policy's run and the ranking.
"""

import logging
from dataclasses import replace
from pathlib import Path

from etude.engine.checkpoints.record import Record
from etude.engine.checkpoints.run_folder import check_folder
from etude.families.family import PresetConfig
from etude.report.page import REPORT, write_report
from etude.report.ranking import FOLDER
from etude.sim.collect import collect_episodes
from etude.storage.settings import override
from etude.workflows.loading import open_policy
from etude.workflows.presets import resolve
from etude.workflows.ranking.candidates import find_policies
from etude.workflows.ranking.config import RankConfig
from etude.workflows.ranking.run import rank
from etude.workflows.training import train_preset

log = logging.getLogger(__name__)

EPISODES = 200
NOISE = 0.7
"""Enough for the expert to miss and fail, so that the actions cannot be guessed from the scene."""

_CHECKPOINTS = 5
_POLICY = {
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
_WORLD = {
    "steps": 1500,
    "eval_every": 750,
    "unroll": 3,
    "corruption": 0.02,
    "network.recall": True,
    "parent.steps": 1200,
    "parent.eval_every": 0,
}
"""Changes to `world-demo`, which leave time for the rest."""


def run_demo(out: Path, preset: str = "world-demo", episodes: int = EPISODES) -> Path:
    """Record, train and rank, or resume doing so. Returns the report's path.

    Args:
        preset: The world model's. With one that ends in `-tiny`, the policy is tiny too.
        episodes: How many of the noisy expert's to record. All other counts follow from it.
    """
    noisy, shown, tried = out / "data", out / "demonstrations", out / "attempts"
    world = replace(resolve(preset), data=(str(noisy),), out=out)
    if (record := Record.of_run(out)) and len(record.config.get("data", ())) == 1:
        check_folder(world, {})
        log.warning("An earlier etude began this demo, without policies. A new --out has them.")
        _record(noisy, episodes, NOISE, seed=0)
        return train_preset(world).folder / REPORT
    world = replace(world, data=(str(noisy), str(shown), str(tried)))
    if preset == "world-demo":
        world = override(world, _WORLD)
    check_folder(world, {})

    log.info("1 of 4: recording the scripted expert")
    _record(noisy, episodes, NOISE, seed=0)
    _record(shown, episodes, None, seed=1)
    log.info("2 of 4: training a policy, and recording how an early checkpoint of it fails")
    policy = train_preset(_policy_config(shown, out / "policy", preset.endswith("-tiny"))).folder
    _record(tried, -(-episodes // 3), None, seed=2, policy=find_policies([str(policy)])[1])
    log.info("3 of 4: training a world model on all the recordings")
    train_preset(world)
    if not (out / FOLDER / REPORT).exists():
        log.info("4 of 4: trying each checkpoint, in the world model and in the simulator")
        trial = RankConfig(world=str(out), env="push", same_starts=True, count=-(-episodes // 4))
        rank([str(policy)], trial)
    return write_report(out)


def _record(
    out: Path, count: int, noise: float | None, seed: int, policy: Path | None = None
) -> None:
    if not out.exists():
        log.info("Recording %d episodes of push into %s", count, out)
        player = open_policy(policy).as_player() if policy else None
        collect_episodes("push", out, count, noise, seed, player=player)


def _policy_config(data: Path, out: Path, is_tiny: bool) -> PresetConfig:
    config = resolve("policy-tiny") if is_tiny else override(resolve("policy-small"), _POLICY)
    assert config.steps
    every = config.steps // _CHECKPOINTS
    changes = {"save_every": every, "eval_every": every, "checkpoints.keep_last": None}
    return replace(override(config, changes), data=(str(data),), out=out)
