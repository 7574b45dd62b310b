"""The names and flags that programs are written against. Add to surface.yaml, and never remove."""

import inspect
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import get_type_hints

import pytest
import yaml

import etude
from etude.cli import collect
from etude.cli.main import COMMANDS, main
from etude.cli.parsing import _flags
from etude.data.episode import Dataset, Episode
from etude.families.family import PresetConfig
from etude.families.table import FAMILIES
from etude.workflows.presets import PRESETS

PINNED = Path(__file__).with_name("surface.yaml")
METHODS = {
    "tokenizer": "encode decode",
    "world": "imagine as_env as_vector_env",
    "skills": "encode decode",
    "policy": "act reset chunk chunks",
    "planner": "plan",
    "elevation": "predict",
}


def parameters(function):
    names = inspect.signature(function).parameters
    return [name for name in names if name != "self"]


def python_surface():
    surface = {"etude": etude.__all__}
    for name in etude.__all__:
        member = getattr(etude, name)
        if name != "Recipe" and not name.endswith("Error"):
            surface[f"etude.{name}"] = parameters(member)
    for name, method in vars(etude.Recipe).items():
        if not name.startswith("_"):
            surface[f"Recipe.{name}"] = parameters(method)
    for kind in (Dataset, Episode):
        surface[kind.__name__] = [name for name in dir(kind) if not name.startswith("_")]
    for kind in FAMILIES:
        model = get_type_hints(import_module(f"etude.families.{kind}.model").build)["return"]
        surface |= {f"{kind}.{n}": parameters(getattr(model, n)) for n in METHODS[kind].split()}
    return surface


def command_surface():
    def flags(*words):
        seen = []

        def stop(kind, *, default, **_):
            seen.extend(_flags(kind if words[0] != "train" else default))
            raise SystemExit(0)

        with pytest.MonkeyPatch.context() as patch, suppress(SystemExit):
            patch.setattr("tyro.cli", stop)
            main(list(words))
        return seen

    commands = [[name] for name in COMMANDS if name not in ("train", "collect")]
    commands += [["collect", what] for what in collect._KINDS]
    surface = {" ".join(words): flags(*words) for words in commands}
    surface |= {"train": list(_flags(PresetConfig)), "preset names": list(PRESETS)}
    for kind, family in FAMILIES.items():
        every = (flag for preset in family.presets for flag in flags("train", preset))
        surface[f"train {kind}"] = [f for f in dict.fromkeys(every) if f not in surface["train"]]
    return surface


def test_the_public_names_and_flags_are_the_pinned_ones():
    pinned = {name: words.split() for name, words in yaml.safe_load(PINNED.read_text()).items()}

    assert python_surface() | command_surface() == pinned
