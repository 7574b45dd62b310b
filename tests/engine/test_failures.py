"""Signals, deaths and full disks, with real processes."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys

import pytest

import etude
from etude.engine.checkpoints import checkpoint
from tests.engine.processes import (
    ROOT,
    family,
    is_gone,
    script,
    started,
    wait_for,
    wait_for_checkpoint,
)
from tests.engine.recipes import Gan, Regression, assert_same_run, rows, run, saved_steps

LONG = {"steps": 60, "eval_every": 20}
SLOW = LONG | {"seconds": 0.02}


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        ("SIGTERM", {"workers": 2}),
        ("SIGUSR1", {}),
        ("SIGINT", {"workers": 1, "processes": 2}),
    ],
)
def test_a_signal_finishes_the_step_saves_and_says_how_to_continue(tmp_path, name, machine):
    out, number = tmp_path / "stopped", getattr(signal, name)
    with started(script(out, **SLOW, **machine)) as process:
        wait_for_checkpoint(out, process)
        os.killpg(process.pid, number)
        output = process.communicate()[0]
    assert process.returncode == 128 + number
    assert "Traceback" not in output
    said = re.search(rf"Saved step (\d+) on {name}. Run the same command to continue", output)
    assert int(said[1]) == saved_steps(out)[-1] == rows(out)[-1]["step"] < 60

    run(out, **LONG)
    run(tmp_path / "straight", **LONG)
    assert_same_run(tmp_path / "straight", out, 2e-5 if "processes" in machine else 0)


def test_a_second_run_is_refused_until_the_launcher_is_killed(tmp_path):
    settings = {"steps": 10_000, "eval_every": 0}
    with started(script(tmp_path, seconds=0.02, processes=2, workers=1, **settings)) as process:
        wait_for_checkpoint(tmp_path, process)
        with pytest.raises(etude.EtudeError, match="Another run is using"):
            run(tmp_path, **settings)
        children = family(process)
        assert len(children) >= 4
        process.kill()
        wait_for(lambda: all(map(is_gone, children)), seconds=20)
    step = saved_steps(tmp_path)[-1] + 1
    run(tmp_path, stop_after=step, **settings)
    assert saved_steps(tmp_path)[-1] == step


def test_a_killed_rank_ends_a_local_launch(tmp_path):
    with started(script(tmp_path, processes=2, workers=1, **SLOW)) as process:
        wait_for_checkpoint(tmp_path, process)
        children = family(process)
        ranks = [child for child in children if child.ppid() == process.pid and child.children()]
        ranks[-1].kill()
        output = process.communicate(timeout=60)[0]
        wait_for(lambda: all(map(is_gone, children)), seconds=20)
    assert re.search(r"Process \d was killed by SIGKILL", output)


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_hosts_reach_the_same_result_even_if_torchrun_loses_a_rank(tmp_path, launcher):
    unshare = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a network namespace, since torch's store listens on every interface")
    out = tmp_path / "hosts"
    arguments = [launcher, out, *script(out, "Gan", seconds=0.01, **LONG)]
    command = [*unshare, sys.executable, "-m", "tests.engine.two_hosts", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # One that outlives Python can abort a process that has finished.
    assert done.stdout.splitlines().count("0 threads of gloo's are left") == 2
    log = (out / "log.txt").read_text()
    assert "2 processes" in log
    assert ("Resuming from step" in log) == (launcher == "torchrun")
    run(tmp_path / "straight", Gan, **LONG)
    assert_same_run(tmp_path / "straight", out, 2e-5)


def test_a_full_disk_leaves_earlier_checkpoints_whole(tmp_path):
    run(tmp_path / "full", Regression, stop_after=4)
    state = tmp_path / "full/checkpoints/step-00000004/state.safetensors"
    limit = state.stat().st_size - 100
    # The kernel then fails any write past this size, in the middle of a file, as a full disk does.
    with started(
        script(tmp_path / "full", **{"tracking.tensorboard": False}),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    ) as process:
        output = process.communicate()[0]
    assert "the disk is full" in output
    assert "Traceback" not in output
    assert list(state.parents[1].iterdir()) == [state.parent]
    assert checkpoint.find_damage(state.parent) is None

    run(tmp_path / "full")
    run(tmp_path / "straight")
    assert_same_run(tmp_path / "straight", tmp_path / "full")
