"""The policies to rank: finding them, and refusing those that do not suit the world model."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from etude.data.episode import Dataset
from etude.data.keys import full_name
from etude.engine.checkpoints import checkpoint
from etude.engine.checkpoints.record import Record
from etude.engine.checkpoints.run_folder import CHECKPOINTS
from etude.errors import ConfigError, DataError
from etude.families.policy.agent import ChunkAgent
from etude.families.world.env import WorldModelEnv
from etude.sim.env import Episode
from etude.sim.keys import as_columns, take
from etude.storage import models
from etude.storage.home import expanded
from etude.workflows.policies import is_external

log = logging.getLogger(__name__)

_RATE_TOLERANCE = 2e-3


def find_policies(names: Sequence[str]) -> list[Path | str]:
    """Model folders, each once. A run stands for its checkpoints, the oldest first."""
    folders: dict[Path | str, Path | str] = {}
    for name in names:
        if is_external(name):
            folders[name] = name
            continue
        run = expanded(name)
        saved = checkpoint.newest_first(run if run.name == CHECKPOINTS else run / CHECKPOINTS)
        for folder in saved[::-1] or [models.find_model(name)]:
            folders.setdefault(folder.resolve(), folder)
        has_best = saved and (run / "best" / models.WEIGHTS).is_file()
        if has_best and models.read_step(run / "best") not in map(models.read_step, saved):
            log.info(f"{run / 'best'} is none of the run's checkpoints. Name it to rank it too.")
    return list(folders.values())


def _tried_width(agent: ChunkAgent, env: WorldModelEnv) -> int:
    """Another program's server does not say."""
    first, rng = env.starts[0], np.random.default_rng(0)
    episode = Episode(first.task, 0, 0, 0, rng, observations=[first.observation])
    agent.reset([episode])
    return agent.act([episode])[0].shape[1]


def check_policy(agent: ChunkAgent, folder: Path | str, env: WorldModelEnv, data: Dataset) -> None:
    """Refuse a policy that cannot act in this world, which was read as `data` is."""
    own, world, execute = agent.interface, env.model.spec, agent.execute or env.stride
    width = own.action_width or _tried_width(agent, env)
    if world.actions.discrete or width != world.actions.size:
        raise ConfigError(
            f"The actions of {folder} are {width} wide, but the world model's "
            f"{data.action_key} is {world.actions}. Train both on the same robot's actions."
        )
    record = Record.of_model(folder) if isinstance(folder, Path) else None
    named = record and record.config.get("read", {}).get("action")
    if named and full_name(named, [data.action_key or ""]) != data.action_key:
        raise ConfigError(
            f"The actions of {folder} are {named}, but the world model's are "
            f"{data.action_key}. Train both with the same --read.action."
        )
    if own.fps and world.fps and abs(own.fps / world.fps - 1) > _RATE_TOLERANCE:
        raise ConfigError(
            f"{folder} acts {own.fps:g} times a second, but the world model takes "
            f"{world.fps:g} actions a second. Train both on data of one rate."
        )
    if execute % world.stride or (agent.history > 1 and world.stride > 1):
        raise ConfigError(
            f"{folder} looks at {agent.history} step(s) after every {execute} actions, but the "
            f"world model draws only one step in {world.stride}. Train it with --stride 1."
        )
    first = env.starts[0]
    flags = {"--cameras": list(own.cameras), "--read.state": list(own.state)}
    needed = " ".join(f"{flag} {' '.join(keys)}" for flag, keys in flags.items() if keys)
    remedy = f"To rank {folder}, train the world model with {needed}."
    columns = as_columns(first.observation)
    sources = own.keys.match(columns, first.task.name, remedy, first.task.aliases)
    for key in own.state:
        if not all(np.isfinite(take(sources, s.observation)[key]).all() for s in env.starts):
            raise DataError(
                f"{folder} reads the state, but some episodes to start from have no finite {key}. "
                "Name other --data."
            )
    agent.check_tasks([s.task for s in env.starts], f"{folder} cannot do every episode's task.")
