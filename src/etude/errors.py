"""Failures that the user can mend. The command prints these without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class EtudeError(Exception):
    """The message names the file or flag, the cause and the remedy."""


class ConfigError(EtudeError):
    """A flag, a config file or an argument is wrong."""


class MissingExtraError(ConfigError):
    """An optional dependency is not installed."""


class DataError(EtudeError):
    """A data set cannot be read or does not suit the job."""


class BadSampleError(DataError):
    """One example is damaged, and always will be. `--bad-samples skip` replaces it."""


class RemoteError(EtudeError):
    """A remote store kept failing. Never skipped, since another try might succeed."""


class RunError(EtudeError):
    """A run, checkpoint or model folder cannot be used or written."""


class WriteError(EtudeError, OSError):
    """The disk refused a file. It is made like an OSError, and may be caught as one."""

    def __str__(self) -> str:
        is_full = self.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, then run the same command" if is_full else "Choose another place"
        cause = "the disk is full" if is_full else self.strerror
        return f"Cannot write {self.filename}: {cause}. {remedy}."


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choice nearest to a mistyped word, or else all of them."""
    names = list(choices)
    if nearest := get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(missing_extra(module, extra)) from error


def missing_extra(module: str, extra: str) -> str:
    return f"This needs {module}. In etude's folder, run: pip install '.[{extra}]'"
