"""`--processes N`: start the ranks on this machine, and leave none behind."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

from etude.engine.distributed.rendezvous import STORE_FILE
from etude.engine.signals import Interrupted, die_with, on_stop_signals
from etude.errors import EtudeError, RunError

T = TypeVar("T")


def launch(processes: int, function: Callable[..., T], *args: Any) -> T:
    """Call `function(*args)` in each of several new processes, and return rank 0's result."""
    # Forking is unsafe once CUDA or OpenMP has started.
    context = multiprocessing.get_context("spawn")
    ranks: dict[Connection, Any] = {}
    signals: list[int] = []

    def forward(number: int) -> None:
        signals.append(number)
        for process in ranks.values():
            # On Windows this would kill them, and the console tells each of them itself.
            if process.is_alive() and sys.platform != "win32":
                os.kill(process.pid, number)

    with tempfile.TemporaryDirectory(prefix="etude-") as folder, on_stop_signals(forward):
        try:
            for rank in range(processes):
                environ = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
                environ |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(processes))
                environ[STORE_FILE] = str(Path(folder) / "store")
                ours, theirs = context.Pipe()
                arguments = (os.getpid(), environ, theirs, function, args)
                process = context.Process(target=_run_rank, args=arguments)
                process.start()
                theirs.close()
                ranks[ours] = process
                if signals:
                    raise Interrupted(128 + signals[0])
            return _supervise(ranks, signals)
        finally:
            for process in ranks.values():
                process.kill()
            for process in ranks.values():
                process.join()


def _supervise(ranks: dict[Connection, Any], signals: list[int]) -> Any:
    """Wait for every rank's result. The first failure ends the run."""
    pipes = list(ranks)
    results: dict[Connection, Any] = {}
    while waiting := [pipe for pipe in pipes if pipe not in results]:
        ready = [pipe for pipe in waiting if pipe in wait(waiting)]
        # A death comes before the broken connections that it causes in the other ranks.
        outcomes = {pipe: _receive(pipe) for pipe in ready}
        for pipe, outcome in outcomes.items():
            if isinstance(outcome, EOFError):
                if signals:
                    raise Interrupted(128 + signals[0])
                ranks[pipe].join()
                raise RunError(_describe_death(pipes.index(pipe), ranks[pipe].exitcode))
        for outcome in outcomes.values():
            if isinstance(outcome, BaseException):
                raise outcome
        results |= outcomes
    return results[pipes[0]]


def _receive(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        return EOFError()


def _describe_death(rank: int, code: int) -> str:
    if code < 0:
        name = signal.Signals(-code).name
        cause = ", perhaps for lack of memory" if name == "SIGKILL" else ""
        return f"Process {rank} was killed by {name}{cause}. Run the same command to resume."
    return (
        f"Process {rank} exited with status {code}. Each process imports the main script, so a "
        'script must call etude.train under `if __name__ == "__main__":`.'
    )


def _run_rank(
    launcher: int,
    environ: dict[str, str],
    pipe: Connection,
    function: Callable[..., Any],
    args: tuple[Any, ...],
) -> None:
    die_with(launcher)
    # A crash in native code would otherwise leave no trace of where it was.
    faulthandler.enable()
    os.environ.update(environ)
    # Otherwise data workers would hold the pipe open, and hide this process's death.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pipe.close)
    try:
        outcome = function(*args)
    except (EtudeError, Interrupted, KeyboardInterrupt) as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"Process {environ['RANK']} failed.\n{traceback.format_exc()}")
    sys.stdout.flush()
    pipe.send(outcome)
    # Leaving now would break the others' connections, and bury the cause under their errors.
    pipe.poll(None)
