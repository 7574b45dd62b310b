"""The policies to rank: finding them, refusing those that do not suit, and letting them act."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from etude.data.episode import Dataset
from etude.data.keys import full_name
from etude.engine.checkpoints import checkpoint
from etude.engine.checkpoints.record import Record
from etude.engine.checkpoints.run_folder import CHECKPOINTS
from etude.errors import ConfigError, DataError
from etude.families.policy.config import PolicySpec
from etude.families.policy.model import Policy
from etude.families.policy.observations import FLIPPED_AXES, Seen
from etude.families.world.closed_loop import Observations
from etude.families.world.config import WorldSpec
from etude.families.world.starts import Start
from etude.storage import models
from etude.storage.home import expanded

log = logging.getLogger(__name__)

_RATE_TOLERANCE = 2e-3


def find_policies(names: Sequence[str]) -> list[Path]:
    """Model folders, each once. A run stands for its checkpoints, the oldest first."""
    folders: dict[Path, Path] = {}
    for name in names:
        run = expanded(name)
        saved = checkpoint.newest_first(run if run.name == CHECKPOINTS else run / CHECKPOINTS)
        for folder in saved[::-1] or [models.find_model(name)]:
            folders.setdefault(folder.resolve(), folder)
        has_best = saved and (run / "best" / models.WEIGHTS).is_file()
        if has_best and models.read_step(run / "best") not in map(models.read_step, saved):
            log.info(f"{run / 'best'} is none of the run's checkpoints. Name it to rank it too.")
    return list(folders.values())


@dataclass
class PolicyAgent:
    """A policy as the agent of a `ClosedLoop`."""

    policy: Policy
    world: WorldSpec
    starts: Sequence[Start]
    flip: str
    """How the world model's frames were mirrored as they were read. A policy takes live ones."""
    seed: int = 0
    _generators: dict[int, np.random.Generator] = field(default_factory=dict)

    @property
    def history(self) -> int:
        return self.policy.spec.senses.history

    def plan(self, seen: Sequence[Observations], episodes: np.ndarray) -> np.ndarray:
        steps = {key: np.stack([each[key] for each in seen], axis=1) for key in seen[0]}
        rows = ({key: part[row] for key, part in steps.items()} for row in range(len(episodes)))
        views = [[Seen.of(self._live(row), self.policy.spec)] for row in rows]
        prompts = [self.starts[number].task or None for number in episodes]
        generators = [
            self._generators.setdefault(number, np.random.default_rng([self.seed, number, 1]))
            for number in episodes.tolist()
        ]
        chunks = self.policy.plan(views, prompts, generators)
        if not np.isfinite(chunks).all():
            raise DataError("The policy's actions are NaN. Its training must have diverged.")
        return chunks[:, : self.policy.execute]

    def check(self, folder: Path, data: Dataset) -> None:
        """Refuse a policy that cannot act in this world, which was read as `data` is."""
        own, world = self.policy.spec, self.world
        if world.actions.discrete or own.chunk.width != world.actions.size:
            raise ConfigError(
                f"The actions of {folder} are {own.chunk.width} wide, but the world model's "
                f"{data.action_key} is {world.actions}. Train both on the same robot's actions."
            )
        record = Record.of_model(folder)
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
        if self.policy.execute % world.stride or (self.history > 1 and world.stride > 1):
            raise ConfigError(
                f"{folder} looks at {self.history} step(s) after every {self.policy.execute} "
                f"actions, but the world model draws only one step in {world.stride}. "
                "Train the world model with --stride 1."
            )
        self._check_keys(folder)
        try:
            self.policy.tasks.inputs(list({start.task or None for start in self.starts}))
        except DataError as error:
            raise ConfigError(f"{folder} cannot do every episode's task. {error}") from None

    def _check_keys(self, folder: Path) -> None:
        own, world = self.policy.spec, self.world
        frames = {key: np.zeros((1, 8, 8, 3), np.uint8) for key in world.cameras}
        for key, camera in own.cameras.items():
            if not self._finds(frames, replace(own, cameras={key: camera}, state={})):
                raise ConfigError(
                    f"{folder} looks through the camera {key}, but the world model imagines only "
                    f"{', '.join(frames)}. Train it with --cameras {' '.join(own.cameras)}."
                )
        state = {key: np.zeros((1, width)) for key, width in world.followed_state.items()}
        for key, width in own.state.items():
            if not self._finds(state, replace(own, cameras={}, state={key: width})):
                has = ", ".join(f"{k} ({n} numbers)" for k, n in world.followed_state.items())
                raise ConfigError(
                    f"{folder} reads the state {key} ({width} numbers), but the world model "
                    f"follows {has or 'none'}. Train it with --read.state {' '.join(own.state)}."
                )
        if own.state and not all(np.isfinite(start.state).all() for start in self.starts):
            raise DataError(
                f"{folder} reads the state, but some episodes to start from have no finite "
                f"{', '.join(state)}. Name other --data."
            )

    def _finds(self, steps: Observations, spec: PolicySpec) -> bool:
        try:
            Seen.of(self._live(steps), spec)
        except DataError:
            return False
        return True

    def _live(self, steps: Observations) -> Observations:
        """As the robot itself gives them: not mirrored, and also under the files' own names."""
        axes, cameras = FLIPPED_AXES[self.flip], self.world.cameras
        live = {key: np.flip(v, axes) if key in cameras else v for key, v in steps.items()}
        return {old: live[new] for old, new in self.world.read.rename.items() if new in live} | live
