"""Runs inside a private network namespace, where torch's open ports reach nothing.

two_hosts torchrun|slurm OUT SCRIPT_ARGUMENTS...
"""

import fcntl
import os
import socket
import struct
import sys
from contextlib import ExitStack

from tests.engine.processes import family, started, wait_for_checkpoint


def bring_loopback_up():
    set_flags, up = 0x8914, 1
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH14x", b"lo", up))


def torchrun(host, script):
    flags = "--nnodes=2 --max-restarts=3 --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:29400"
    flags += f" --local-addr=127.0.0.1 --rdzv-conf=is_host={int(host == 0)}"
    return started(["-m", "torch.distributed.run", *flags.split(), *script])


def slurm(host, script):
    variables = {"PROCID": host, "LOCALID": 0, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 2}
    variables |= {"JOB_ID": 7, "STEP_NODELIST": "127.0.0.[1-2]"}
    return started(script, env=os.environ | {f"SLURM_{k}": str(v) for k, v in variables.items()})


if __name__ == "__main__":
    launcher, out, *script = sys.argv[1:]
    bring_loopback_up()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    start = {"torchrun": torchrun, "slurm": slurm}[launcher]
    with ExitStack() as stack:
        hosts = [stack.enter_context(start(host, script)) for host in range(2)]
        if launcher == "torchrun":
            wait_for_checkpoint(out, hosts[1])
            family(hosts[1])[0].kill()
        for host in hosts:
            print(host.communicate(timeout=150)[0])
    sys.exit(any(host.returncode for host in hosts))
