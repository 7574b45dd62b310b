"""The entry point: find the command, and turn the user's mistakes into short messages."""

import gc
import io
import os
import signal
import sys

from etude.engine.signals import unwinding_on_sigterm
from etude.engine.tracking.logs import say, show_messages
from etude.errors import ConfigError, EtudeError, suggest
from etude.storage.home import with_home

COMMANDS = {
    "demo": "Record a small task, train a policy and a world model, and rank in imagination.",
    "presets": "List what can be trained.",
    "inspect": "Say what a data set holds, and what is wrong with it.",
    "collect": "Make data: episodes in a simulator, planned trajectories or rendered views.",
    "train": "Train a preset or a YAML file. The same command again resumes.",
    "eval": "Score a model on held-out data, beside its baselines.",
    "import": "Turn another program's checkpoint into a model folder.",
    "tokenize": "Write the tokens of every image in some data.",
    "dream": "Write a video of what a world model imagines.",
    "rank": "Compare policies inside a world model, without the robot.",
    "serve": "Answer a robot's observations with a policy, over a WebSocket.",
    "export": "Write a policy as an ONNX file.",
    "plan": "Find a collision-free trajectory from a start to a goal.",
    "elevation": "Say how high the camera sits in each picture.",
    "report": "Write a run's report.html, or compare several runs.",
    "cache": "Show or clear the cache.",
}


def main(argv: list[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    show_messages()
    gc.set_threshold(50_000, 20)  # Importing torch would set off hundreds of collections.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwinding_on_sigterm():
            return _run(name, list(map(_with_home, rest))) or 0
    except EtudeError as error:
        say(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted.")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.filename is None:
            raise
        say(f"Error: Cannot use {error.filename}: {error.strerror}.")
        return 2


def _with_home(word: str) -> str:
    """Shells leave the tilde in `--out=~/a.gif`, and those of Windows leave any."""
    flag, equals, value = word.partition("=")
    return f"{flag}={with_home(value)}" if equals and flag.startswith("--") else with_home(word)


def _run(name: str, argv: list[str]) -> int | None:
    if name in COMMANDS:
        from etude.cli.parsing import run

        return run(name, argv, f"etude {name}")
    if name == "--version":
        from importlib.metadata import version

        print(f"etude {version('etude')}")
    elif name in ("-h", "--help", "help"):
        print("usage: etude COMMAND [--help] ...\n")
        print("Train robot-learning models on the data you already have.\n")
        print("\n".join(f"  {command:<9} {summary}" for command, summary in COMMANDS.items()))
    else:
        raise ConfigError(f"There is no command {name!r}. {suggest(name, COMMANDS)}")
    return None
