"""`etude collect`: make training data."""

from etude.cli.output import console
from etude.cli.parsing import parse, run
from etude.data.problems import counted
from etude.errors import ConfigError, suggest
from etude.sim.config import CollectConfig
from etude.storage.settings import to_plain

_KINDS = {
    "episodes": "Record an expert or a policy in a simulator: --env ENV --out DATA",
    "trajectories": "Plan paths through a scene, to train a planner on: --scene SCENE --out DATA",
    "views": "Render objects from known elevations: [--meshes DIR] --out DATA",
}


def main(argv: list[str]) -> None:
    what, *flags = argv or ["--help"]
    if what in {"-h", "--help"}:
        print("usage: etude collect WHAT [--help] ...\n")
        print("\n".join(f"  {name:<13} {summary}" for name, summary in _KINDS.items()))
    elif what.startswith("-"):
        raise ConfigError("Say what to collect first: etude collect episodes --env ENV --out DATA")
    elif what not in _KINDS:
        raise ConfigError(f"Cannot collect {what!r}. {suggest(what, _KINDS)}")
    elif what == "episodes":
        _episodes(flags)
    else:
        run(f"collect_{what}", flags, f"etude collect {what}")


def _episodes(flags: list[str]) -> None:
    config = parse(CollectConfig, flags, "etude collect episodes")

    from etude.workflows.collecting import collect_episodes

    made = collect_episodes(**to_plain(config))
    console.print(
        f"Recorded {counted(made.episodes, 'episode')} ({counted(made.steps, 'step')}, "
        f"{counted(made.successes, 'success', 'successes')}) in {config.out}"
    )
