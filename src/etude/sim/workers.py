"""Numbered objects, such as simulators, in this process or spread over several.

A worker is a new interpreter. A fork would inherit CUDA's and OpenGL's state, which it cannot use,
and `multiprocessing`'s spawn would run the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import IO, Any

import cloudpickle

from etude.errors import ConfigError

Calls = Mapping[int, tuple[Any, ...]]
"""The arguments for the object in each slot."""


class Workers:
    """With a `count` of 0 the objects stay in this process."""

    def __init__(self, make: Callable[[], Any], count: int) -> None:
        self.make, self.objects = make, defaultdict[int, Any](make)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
        self.processes: list[Any] = [
            subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
            for _ in range(count)
        ]

    def call(self, method: str, calls: Calls) -> list[Any]:
        if not self.processes:
            return [getattr(self.objects[slot], method)(*given) for slot, given in calls.items()]
        shares: dict[Any, dict[int, tuple[Any, ...]]] = defaultdict(dict)
        for slot, given in calls.items():
            shares[self.processes[slot % len(self.processes)]][slot] = given
        results: dict[int, Any] = {}
        try:
            for process, share in shares.items():
                _send(process.stdin, (self.make, method, share))
            answers = [pickle.load(process.stdout) for process in shares]
        except (EOFError, OSError, pickle.UnpicklingError):
            raise ConfigError("A simulator's process crashed. Try with no workers.") from None
        except (TypeError, pickle.PicklingError) as error:
            raise ConfigError(
                f"Cannot send the simulator ({error}). Try with no workers."
            ) from None
        for share, answer in zip(shares.values(), answers, strict=True):
            if isinstance(answer, Exception):
                raise answer
            results.update(zip(share, answer, strict=True))
        return [results[slot] for slot in calls]

    def close(self) -> None:
        while self.objects:
            self.objects.popitem()[1].close()
        for process in self.processes:
            with suppress(OSError, subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            process.kill()


def _send(pipe: IO[bytes], message: Any) -> None:
    # Unlike pickle, cloudpickle carries an environment that a script or a notebook defines.
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A simulator that prints or asks must not touch the pipes.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with closing(Workers(object, 0)) as own, suppress(EOFError, BrokenPipeError):
        while True:
            own.objects.default_factory, method, calls = pickle.load(requests)
            try:
                answer: Any = own.call(method, calls)
            except Exception as error:
                answer = error
            _send(answers, answer)


if __name__ == "__main__":
    _serve()
