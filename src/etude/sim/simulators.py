"""Numbered environments, in this process or spread over several."""

import multiprocessing
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from etude.errors import ConfigError
from etude.sim.tasks import Cameras, Observation, Task


class Outcome(NamedTuple):
    observation: Observation
    frame: np.ndarray | None
    """A picture for a video, if one was asked for and can be drawn."""
    reward: float = 0.0
    done: bool = False
    success: bool | None = None
    """None if the environment does not say."""
    coverage: float | None = None


class Rack:
    """The environments of one process. Each method acts on the one in a slot."""

    def __init__(self) -> None:
        self.envs: dict[int, gymnasium.Env[Any, Any]] = {}

    def make(self, slot: int, task: Task, cameras: Cameras) -> tuple[gymnasium.Space[Any], float]:
        """Returns the action space, and the steps in a second."""
        if slot in self.envs:
            self.envs.pop(slot).close()
        env = self.envs[slot] = task.make(cameras)
        return env.action_space, env.metadata.get("render_fps") or 30

    def reset(self, slot: int, seed: int, options: dict[str, Any], film: bool) -> Outcome:
        observation, _ = self.envs[slot].reset(seed=seed, options=options)
        return Outcome(observation, self._frame(slot, film))

    def step(self, slot: int, action: np.ndarray, film: bool) -> Outcome:
        observation, reward, terminated, truncated, info = self.envs[slot].step(action)
        success = bool(info["success"]) if "success" in info else None
        frame, done = self._frame(slot, film), bool(terminated or truncated)
        return Outcome(observation, frame, float(reward), done, success, info.get("coverage"))

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        return {slot: getattr(self, method)(slot, *given) for slot, given in arguments.items()}

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()

    def _frame(self, slot: int, film: bool) -> Any:
        return self.envs[slot].render() if film else None


class Racks:
    """`Rack.call`, on racks in other processes, all at once."""

    def __init__(self, pipes: list[Connection]) -> None:
        self.pipes = pipes

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        shares: dict[Connection, dict[int, tuple[Any, ...]]] = {}
        for slot, given in arguments.items():
            shares.setdefault(self.pipes[slot % len(self.pipes)], {})[slot] = given
        try:
            for pipe, share in shares.items():
                pipe.send((method, share))
            answers = [pipe.recv() for pipe in shares]
        except (EOFError, ConnectionError):
            raise ConfigError("A simulator's process crashed. Try with no workers.") from None
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return {slot: result for answer in answers for slot, result in answer.items()}


@contextmanager
def simulators(workers: int) -> Iterator[Rack | Racks]:
    if workers == 0 or multiprocessing.current_process().daemon:
        with closing(Rack()) as rack:
            yield rack
        return
    # A fork keeps the environments that the user's own program has registered.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    with ExitStack() as stack:
        pipes = []
        for _ in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, ours), daemon=True)
            process.start()
            theirs.close()
            stack.callback(process.kill)
            stack.callback(process.join, 5)
            pipes.append(stack.enter_context(ours))
        yield Racks(pipes)


def _serve(pipe: Connection, other_end: Connection) -> None:
    other_end.close()  # So that this sees the end of the pipe, however the parent leaves.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with closing(Rack()) as rack, suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv()
            try:
                answer: Any = rack.call(*request)
            except Exception as error:
                answer = error
            pipe.send(answer)
