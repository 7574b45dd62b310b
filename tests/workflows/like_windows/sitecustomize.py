"""On PYTHONPATH, this shows etude the standard library as Windows has it, in every process.

Other packages see the real one, since they have their own code for Windows.
"""

import asyncio
import builtins
import multiprocessing
import os
import signal
import sys
import types

UNIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
UNIX_OS = (
    "fork register_at_fork pread preadv pwrite pwritev sched_getaffinity sysconf getuid setsid "
    "killpg nice statvfs uname fdatasync posix_fadvise O_DIRECTORY O_NONBLOCK O_NOFOLLOW"
)
UNIX_SIGNAL = "SIGUSR1 SIGUSR2 SIGKILL SIGHUP SIGALRM SIGPIPE SIGCHLD alarm pthread_sigmask"


def without(module, names, **changes):
    kept = {name: value for name, value in vars(module).items() if name not in names.split()}
    return types.SimpleNamespace(**kept | changes)


def open_no_folder(path, *arguments):
    if os.path.isdir(path):  # noqa: PTH112
        raise PermissionError(13, "Permission denied", str(path))
    return os.open(path, *arguments)


class Sys:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def refuse(*_):
    raise NotImplementedError


SEEN = {
    "os": without(os, UNIX_OS, open=open_no_folder),
    "signal": without(signal, UNIX_SIGNAL),
    "sys": Sys(),
}


def import_as_on_windows(name, globals=None, *rest, real=builtins.__import__, **options):
    if (globals or {}).get("__name__", "").partition(".")[0] == "etude":
        if name in UNIX_MODULES:
            raise ModuleNotFoundError(name)
        if name in SEEN:
            return SEEN[name]
    return real(name, globals, *rest, **options)


builtins.__import__ = import_as_on_windows
os.fork = asyncio.SelectorEventLoop.add_signal_handler = refuse
multiprocessing.set_start_method("spawn")
