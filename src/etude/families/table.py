"""Every family and every preset, with those of other installed packages."""

from importlib.metadata import entry_points
from typing import Any

from etude.families.elevation.family import ElevationFamily
from etude.families.family import Family
from etude.families.planner.family import PlannerFamily
from etude.families.policy.family import PolicyFamily
from etude.families.skills.family import SkillsFamily
from etude.families.tokenizer.family import TokenizerFamily
from etude.families.world.family import WorldFamily

_CLASSES: list[Any] = [
    *(TokenizerFamily, WorldFamily, SkillsFamily, PolicyFamily, PlannerFamily, ElevationFamily),
    *(entry.load() for entry in entry_points(group="etude.families")),
]
FAMILIES: dict[str, Family[Any, Any, Any]] = {family.kind: family() for family in _CLASSES}
PRESETS = {name: preset for family in FAMILIES.values() for name, preset in family.presets.items()}
