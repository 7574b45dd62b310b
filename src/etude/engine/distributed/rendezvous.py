"""How the processes of one run find each other: under etude's launcher, torchrun or Slurm."""

import os
import re
import secrets
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from etude.errors import ConfigError, RunError

STORE_FILE = "ETUDE_STORE_FILE"
"""Set by the local launcher, whose processes meet in a file rather than on an open port."""
TIMEOUT = timedelta(minutes=30)
_LOOPBACK = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}


@dataclass(frozen=True)
class Ranks:
    """A process's rank and the world size, over all hosts and on its own."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1


def find_ranks(environ: Mapping[str, str] = os.environ) -> Ranks | None:
    """The ranks that a launcher gave this process, if one did."""
    if "RANK" in environ and "WORLD_SIZE" in environ:
        rank, size = int(environ["RANK"]), int(environ["WORLD_SIZE"])
        local_rank = int(environ.get("LOCAL_RANK", 0))
        return Ranks(rank, size, local_rank, int(environ.get("LOCAL_WORLD_SIZE", local_rank + 1)))
    # A batch script also sees SLURM_NTASKS, but only srun's tasks belong to a step.
    if int(environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _is_in_shell(environ):
        size = int(environ["SLURM_STEP_NUM_TASKS"])
        hosts = int(environ.get("SLURM_STEP_NUM_NODES", 1))
        local_rank = int(environ["SLURM_LOCALID"])
        return Ranks(int(environ["SLURM_PROCID"]), size, local_rank, -(-size // hosts))
    return None


def _is_in_shell(environ: Mapping[str, str]) -> bool:
    """Whether this was started by hand, in `srun -n4 --pty bash`, so that no peer will come."""
    task = environ.get("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in environ or task == str(os.getpid()):
        return False
    # A further srun from that shell inherits the port, but gives its tasks no terminal.
    stdin = Path(f"/proc/{task}/fd/0")
    return not stdin.exists() or stdin.resolve().is_relative_to("/dev/pts")


def stay_on_loopback() -> None:
    """Keep the collectives of a run on one machine off the network."""
    for backend in ("GLOO", "NCCL"):
        os.environ[f"{backend}_SOCKET_IFNAME"] = _LOOPBACK.get(sys.platform, "lo")


def open_store(ranks: Ranks) -> dist.Store:
    if ranks.world_size == 1:
        stay_on_loopback()
        return dist.HashStore()
    if STORE_FILE in os.environ:
        stay_on_loopback()
        return dist.FileStore(os.environ[STORE_FILE], ranks.world_size)
    if "SLURM_STEP_NODELIST" in os.environ:
        os.environ.setdefault("MASTER_ADDR", first_host(os.environ["SLURM_STEP_NODELIST"]))
        os.environ.setdefault("MASTER_PORT", str(20000 + int(os.environ["SLURM_JOB_ID"]) % 10000))
    if not {"MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise ConfigError("RANK and WORLD_SIZE are set, so MASTER_ADDR and MASTER_PORT must be.")
    store, _, _ = next(dist.rendezvous("env://", ranks.rank, ranks.world_size, timeout=TIMEOUT))
    return dist.PrefixStore(_agree_on_attempt(store, ranks), store)


def first_host(nodes: str) -> str:
    """The first name in a Slurm node list: `gpu[07-09,12],cpu1` gives `gpu07`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).split(",")[0]


def _agree_on_attempt(store: dist.Store, ranks: Ranks) -> str:
    """A prefix that no earlier attempt has used.

    After a restart, torchrun's store still holds the addresses of the dead processes. Its restart
    count will not do as a prefix, since the hosts count separately. So each rank asks with a
    random name of its own, and only a living rank 0 can answer to that name.
    """
    name = secrets.token_hex(8)
    if ranks.rank > 0:
        store.set(f"etude/asks/{ranks.rank}", name)
        attempt = store.get(f"etude/answers/{name}").decode()
        store.set(f"etude/heard/{attempt}/{ranks.rank}", "yes")
        return attempt
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    for rank in range(1, ranks.world_size):
        while not store.check([f"etude/heard/{name}/{rank}"]):
            if time.monotonic() > deadline:
                raise RunError(
                    f"Process {rank} of {ranks.world_size} never joined. Look at its output."
                )
            store.set(f"etude/answers/{store.get(f'etude/asks/{rank}').decode()}", name)
            time.sleep(0.002)
    return name
