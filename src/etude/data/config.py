"""Which data a run reads, how, and what it holds out."""

import json
import math
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

import yaml
from tyro.constructors import PrimitiveConstructorSpec

from etude.data.problems import counted
from etude.data.read_config import ReadConfig
from etude.errors import ConfigError, suggest
from etude.storage import hub
from etude.storage.settings import BelowOne, Positive, Settings, free, override

if TYPE_CHECKING:
    from etude.data.episode import Dataset


@dataclass(frozen=True, kw_only=True)
class PickConfig(Settings):
    """Which episodes to use. By default all."""

    episodes: tuple[str, ...] = ()
    """Only these ids."""
    exclude: tuple[str, ...] = ()
    """All but these ids."""
    mask: str | None = None
    """Only the episodes in this named list of the data set, such as robomimic's `train`."""
    successes: bool = False
    """Only episodes that are marked as successful."""
    per_task: Positive[int] | None = None
    """Train on only the first so many of each task. Held-out episodes do not count."""
    drop_broken: bool = False
    """Leave out episodes with missing files or NaNs, instead of stopping."""
    trim_idle: bool = False
    """Train without the steps before the robot first moves, and most of those after it stops."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values["trim_idle"] = False


def _parse_mapping(text: str) -> dict[str, Any]:
    try:
        value = yaml.safe_load(text if text.lstrip().startswith("{") else f"{{{text}}}")
    except (yaml.YAMLError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"{text!r:.80} is not like '{{cameras: [front], action: joints}}'.")
    return value


_MAPPINGS = PrimitiveConstructorSpec(
    nargs="*",
    metavar="['{KEY: VALUE}' ...]",
    instance_from_str=lambda texts: tuple(map(_parse_mapping, texts)),
    is_instance=lambda value: isinstance(value, tuple),
    str_from_instance=lambda mappings: [json.dumps(mapping) for mapping in mappings],
)


@dataclass(frozen=True, kw_only=True)
class DataConfig(Settings):
    """The data of a run. Its paths may change on resume, as long as its content does not."""

    data: tuple[str, ...] = free(())
    """Data sets: folders, files, shard patterns or URLs."""
    weights: tuple[float, ...] = ()
    """How often to draw from each of --data, in any unit. By default in proportion to size."""
    val_data: tuple[str, ...] = free(())
    """Separate data to validate on, in place of --val-fraction."""
    val_fraction: BelowOne = 0.1
    """The share of episodes to hold out, chosen by a hash of their ids. 0 is allowed."""
    split_by: Literal["content", "id"] = "content"
    """`content` keeps copies of an episode together, trains on every task, and holds out no false
    start of a few steps. `id` goes by the hash alone."""
    include_trained: bool = False
    """Validate also on those episodes of --val-data that are trained on."""
    allow_mismatch: bool = free(False)
    """Mix data sets whose actions or states differ in their dimensions' names or scales."""
    shuffle_window: Positive[int] | None = None
    """How many episodes or shards to shuffle together. By default all episodes, unless the data is
    large, and 8 to 64 shards."""
    sources: Annotated[tuple[dict[str, Any], ...], _MAPPINGS] = ()
    """Where data sets differ: the `read` and `pick` settings of each of --data, then of each of
    --val-data, such as '{}' '{cameras: [top], action: joints}'."""
    commits: dict[str, str] = field(default_factory=dict, metadata={"free": True})
    """Pairs of a data set on the hub and the commit to read. A run fills it in when it begins."""
    read: ReadConfig = ReadConfig()
    pick: PickConfig = PickConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and self.data and len(self.weights) != len(self.data):
            raise ConfigError(
                f"--weights has {counted(len(self.weights), 'value')} for "
                f"{counted(len(self.data), 'data set')}. Give one for each of --data."
            )
        usable = all(0 <= weight < math.inf for weight in self.weights) and any(self.weights)
        self.require("weights", usable or not self.weights, "0 or more, and not all 0")
        for number in range(len(self.sources)):
            self.settings_of(number)

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        super().migrate(values, version)
        if version < 2:
            values |= {"split_by": "id", "include_trained": True, "allow_mismatch": True}
            # Only elevation models read images as views, and the hub's tags were not looked for.
            values["read"]["views"] = values.get("family") == "elevation"
            sources = (*values["data"], *values["val_data"])
            values["commits"] = {s: "main" for s in sources if s[:5] == "hf://" and "@" not in s}
        if version < 3:  # An elevation model could not have been trained on such a folder.
            values["read"]["transforms"] = values.get("family") == "elevation"

    def location(self, source: str) -> str:
        return hub.at_revision(source, self.commits.get(source))

    def examples_in(self, dataset: "Dataset", digests: list[str]) -> list[str]:
        """A name for each episode. Those of one name are never on both sides of the split."""
        return digests

    def settings_of(self, number: int) -> tuple[ReadConfig, PickConfig]:
        """How to read one of `data + val_data`, and what to pick from it."""
        read, pick = self.read, self.pick
        if number >= len(self.data):  # Ids and masks belong to the training data.
            pick = PickConfig(successes=pick.successes, drop_broken=pick.drop_broken)
        reading, picking = ([item.name for item in fields(part)] for part in (read, pick))
        for key, value in (self.sources[number] if number < len(self.sources) else {}).items():
            name = str(key).replace("-", "_")
            if name in reading:
                read = override(read, {name: value})
            elif name in picking:
                pick = override(pick, {name: value})
            else:
                hint = suggest(name, reading + picking)
                raise ConfigError(f"Entry {number + 1} of --sources has no setting {key}. {hint}")
        return read, pick
