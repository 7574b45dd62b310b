"""What the user's machine and program may have in store."""

import os
import pty
import subprocess
import sys
from functools import partial

import pytest
import torch

from etude.engine.devices import choose_device
from etude.engine.distributed.rendezvous import Ranks, find_ranks
from etude.errors import ConfigError
from etude.nn.precision import cuda_switches


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="auto would take MPS")
def test_a_card_whose_driver_does_not_start_is_passed_over(monkeypatch, caplog):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", init)

    assert choose_device("auto").type == "cpu"
    assert "too old" in caplog.text
    with pytest.raises(ConfigError, match="too old"):
        choose_device("cuda")


def test_the_callers_fp32_precision_is_set_aside_and_restored(request):
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    for owner, value in [(matmul, "tf32"), (conv, "ieee")]:
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
        owner.fp32_precision = value
    for tf32, inside in [(False, "ieee"), (True, "tf32")]:
        with cuda_switches(tf32=tf32, benchmark=False):
            assert (matmul.fp32_precision, conv.fp32_precision) == (inside, inside)
        assert (matmul.fp32_precision, conv.fp32_precision) == ("tf32", "ieee")


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm is for Linux")
def test_a_command_typed_in_sruns_shell_waits_for_nobody():
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}

    def ranks_under(task):
        return find_ranks(step | {"SLURM_PTY_PORT": "40000", "SLURM_TASK_PID": str(task)})

    ours, terminal = pty.openpty()
    with subprocess.Popen("cat", stdin=terminal) as shell:
        found = ranks_under(shell.pid)
        shell.kill()
    os.close(ours), os.close(terminal)
    assert found is None
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as script:
        assert ranks_under(script.pid) == ranks_under(os.getpid()) == Ranks(0, 4, 0, 4)
