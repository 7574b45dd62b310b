"""Starting the test script, watching it, and making sure that nothing outlives a test."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def script(out, recipe="Regression", **changes):
    return ["-m", "tests.engine.script", str(out), recipe, json.dumps(changes)]


@contextlib.contextmanager
def started(arguments, **options):
    """Python in a process group of its own, as a shell would start it."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.01)


def wait_for_checkpoint(out, process):
    wait_for(lambda: any(Path(out).glob("checkpoints/step-*")) or process.poll() is not None)
    assert process.poll() is None, process.communicate()[0]


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
