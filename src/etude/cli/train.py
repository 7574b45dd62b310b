"""etude train"""

from etude.cli.flags import flags_of
from etude.cli.output import console
from etude.cli.parsing import parse_given
from etude.errors import ConfigError
from etude.families.family import PresetConfig
from etude.families.table import PRESETS
from etude.storage.settings import Settings, load_plug_ins
from etude.workflows.presets import family_of, read_source, resolve

USAGE = "etude train PRESET|FILE.yaml --data DATA... --out RUN [flags]"
_COMMON = (
    *("data", "out", "val_fraction", "read.cameras", "read.state", "read.action", "pick.exclude"),
    *("steps", "epochs", "batch_size", "microbatch_size", "lr", "seed", "init", "stop_after"),
    *("extend", "eval_every", "save_every", "device", "processes", "workers", "tracking.wandb"),
)
_FIXED = ("family", "preset")


def main(argv: list[str]) -> None:
    source = argv[0] if argv and not argv[0].startswith("-") else None
    if {"-h", "--help", "--help-all"} & set(argv):
        return _print_help(source, briefly="--help-all" not in argv)
    if source is None:
        raise ConfigError(f"Name a preset first: {USAGE}\nPresets: {', '.join(PRESETS)}")
    load_plug_ins()
    kind = type(read_source(source).base)
    _, given = parse_given(Settings, [kind], argv[1:], f"etude train {source}")
    config = resolve(source, given)

    from etude.workflows.training import train_config

    return console.print(f"Report: {train_config(config).folder / 'report.html'}")


def _print_help(source: str | None, briefly: bool) -> None:
    load_plug_ins()
    config = resolve(source) if source else PresetConfig()
    flags = {flag.name: flag for flag in flags_of(config) if flag.name not in _FIXED}
    own = family_of(config).common if source else ()
    shown = [name for name in (*_COMMON, *own) if name in flags] if briefly else flags
    about = PRESETS[source].summary if source in PRESETS else "`etude presets` lists the presets."
    print(f"usage: {USAGE}\n\n{about} The same command again resumes. Defaults are in brackets.\n")
    print("\n".join(flags[name].described(briefly) for name in shown))
    print("\nA switch is turned off by `no-`, as in --ema.no-warmup.", end=" ")
    print(f"--help-all shows all {len(flags)} flags." if briefly else "`None` unsets a value.")
