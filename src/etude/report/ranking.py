"""Policies' imagined and real success, as `etude rank` prints and a report shows them."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from etude.errors import ConfigError
from etude.report.intervals import wilson
from etude.storage import versions
from etude.storage.atomic import PARTIAL, write_json
from etude.storage.media import Picture, Video
from etude.storage.plain import jsonable

FORMAT_VERSION = 2
_MIGRATIONS = {1: lambda stored: stored.update(warnings=stored.pop("doubts"))}
FOLDER = "ranking"
"""Within a world model's run, whose report then shows it."""
RANKING = "ranking.json"
STILLS = "stills.png"

_MEDIA = re.compile(r"policy-\d+\.mp4|stills\.png")


def pearson(real: Sequence[float], imagined: Sequence[float]) -> float:
    """NaN if either is the same for every policy."""
    if min(len({*real}), len({*imagined})) < 2:
        return math.nan
    return float(np.corrcoef(real, imagined)[0, 1])


def mmrv(real: Sequence[float], imagined: Sequence[float]) -> float:
    """Mean maximum rank violation, as in SimplerEnv. 0 is best.

    Each policy counts its largest real difference to one with which it was put in the wrong order.
    """
    gaps, guessed = np.subtract.outer(real, real), np.subtract.outer(imagined, imagined)
    return float((np.abs(gaps) * ((guessed > 0) != (gaps > 0))).max(axis=1).mean())


@dataclass(frozen=True)
class Rate:
    successes: int
    episodes: int

    @property
    def value(self) -> float:
        return self.successes / self.episodes

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.successes, self.episodes)

    @property
    def shown(self) -> str:
        low, high = self.interval
        return f"{self.value:.0%} ({100 * low:.0f} to {100 * high:.0f})"


@dataclass(frozen=True)
class Ranked:
    path: str
    imagined: Rate
    real: Rate | None = None
    video: str | None = None
    """A file beside the ranking."""


@dataclass(frozen=True)
class Ranking:
    folder: Path
    """Which holds it, with its videos and its page."""
    world: str
    method: str
    policies: list[Ranked]
    """In the order that they were named."""
    warnings: list[str]
    """Why it cannot be trusted, if so."""

    @property
    def order(self) -> list[int]:
        """The indices of the policies, the best imagined first. If it is not trusted, as named."""
        indices = list(range(len(self.policies)))
        return (
            indices
            if self.warnings
            else sorted(indices, key=lambda n: -self.policies[n].imagined.value)
        )

    def shown_rate(self, policy: Ranked) -> str:
        return "not trusted" if self.warnings else policy.imagined.shown

    @property
    def names(self) -> list[str]:
        """The paths without the folders that all of them share."""
        paths = [Path(policy.path).parts for policy in self.policies]
        levels = zip(*(parts[:-1] for parts in paths), strict=False)
        shared = len(list(takewhile(lambda names: len({*names}) == 1, levels)))
        return [str(Path(*parts[shared:])) for parts in paths]

    @property
    def titles(self) -> dict[int, str]:
        """The names in `order`, by index, and numbered if it is trusted."""
        return {
            n: f"{rank}. " * (not self.warnings) + self.names[n]
            for rank, n in enumerate(self.order, 1)
        }

    @property
    def agreement(self) -> dict[str, float]:
        """Empty without real rates."""
        real = [policy.real.value for policy in self.policies if policy.real]
        imagined = [policy.imagined.value for policy in self.policies]
        return {"pearson": pearson(real, imagined), "mmrv": mmrv(real, imagined)} if real else {}

    @property
    def shown_agreement(self) -> str:
        if not (scores := self.agreement) or len(self.policies) < 2:
            return ""
        correlation = "undefined" if math.isnan(scores["pearson"]) else f"{scores['pearson']:.3f}"
        return f"Pearson's r {correlation}; mean maximum rank violation {scores['mmrv']:.3f}"

    def to_dict(self) -> dict[str, Any]:
        """What `etude rank --json` prints."""

        def entry(policy: Ranked) -> dict[str, Any]:
            own, real = policy.imagined, policy.real
            values = {
                "path": policy.path,
                "rank": 1 + sum(other.imagined.value > own.value for other in self.policies),
                "imagined_success": own.value,
                "interval": own.interval,
                "episodes": own.episodes,
                "video": policy.video and str(self.folder / policy.video),
            }
            if real:
                values |= {"real_success": real.value, "real_interval": real.interval}
                values["real_episodes"] = real.episodes
            return values

        trust = {"trusted": not self.warnings, "warnings": self.warnings}
        origin = {"world": self.world, "method": self.method}
        policies = {"policies": list(map(entry, self.policies))}
        return jsonable(policies | self.agreement | trust | origin)

    def write(self, media: Iterable[tuple[int | None, Video | Picture]]) -> "Ranking":
        """Replace the folder's ranking. Returns this one with the names of its videos.

        Args:
            media: A policy's index and its video, or None and the stills.
        """
        # First without videos, so that a kill cannot leave figures beside another ranking's.
        self._write_figures()
        for old in filter(lambda path: _MEDIA.fullmatch(path.name), list(self.folder.iterdir())):
            old.unlink()
        policies = list(self.policies)
        for index, item in media:
            name = STILLS if index is None else f"policy-{index + 1}.mp4"
            item.save(self.folder / name)
            if index is not None:
                policies[index] = replace(policies[index], video=name)
        whole = replace(self, policies=policies)
        whole._write_figures()
        return whole

    def _write_figures(self) -> None:
        figures = {key: value for key, value in asdict(self).items() if key != "folder"}
        write_json(self.folder / RANKING, {versions.KEY: FORMAT_VERSION} | figures)

    @classmethod
    def read(cls, folder: Path) -> "Ranking | None":
        if not (folder / RANKING).is_file():
            return None
        values = versions.read_json(folder / RANKING, FORMAT_VERSION, _MIGRATIONS)
        policies = [
            Ranked(p["path"], Rate(**p["imagined"]), p["real"] and Rate(**p["real"]), p["video"])
            for p in values["policies"]
        ]
        return cls(folder, values["world"], values["method"], policies, values["warnings"])


def check_folder(folder: Path) -> None:
    """Refuse a place where a ranking would overwrite anything but an earlier ranking."""
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"--out {folder} is a file. Choose a folder.")
    names = [path.name for path in folder.glob("*") if not path.name.startswith(PARTIAL)]
    taken = [
        name for name in names if _MEDIA.fullmatch(name) or name in ("report.html", "run.json")
    ]
    if taken and (RANKING not in names or "run.json" in names):
        raise ConfigError(f"{folder} holds no ranking, but has a {taken[0]}. Choose another --out.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ConfigError(f"Cannot write into {folder}. Choose another --out.")
