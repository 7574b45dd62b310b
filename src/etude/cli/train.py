"""etude train"""

from dataclasses import replace

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.errors import ConfigError
from etude.families.family import PresetConfig
from etude.workflows import presets

USAGE = "etude train PRESET|FILE.yaml --data DATA... --out RUN [flags]"


def main(argv: list[str]) -> None:
    if not argv or argv[0].startswith("-"):
        if {"-h", "--help"} & set(argv):
            console.print(f"usage: {USAGE}\n\nEach preset has further flags of its own.\n")
            parse(PresetConfig, ["--help"], "etude train PRESET")
        raise ConfigError(f"Name a preset first: {USAGE}\nPresets: {', '.join(presets.PRESETS)}")
    source, *flags = argv
    start = presets.make_room(presets.resolve(source), _given(flags))
    config = parse(type(start), flags, f"etude train {source}", start)
    config = replace(config, preset=start.preset)

    from etude.workflows.training import train_preset

    result = train_preset(config)
    console.print(f"Report: {result.folder / 'report.html'}")


def _given(flags: list[str]) -> dict[str, str]:
    """Each flag's name, with the word after it."""
    words = [part for word in flags for part in word.split("=", word.startswith("--"))]
    pairs = zip(words, [*words[1:], ""], strict=False)
    return {word[2:]: value for word, value in pairs if word.startswith("--")}
