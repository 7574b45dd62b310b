"""Random access to the episodes of one TFRecord file, through an index that is made once.

The index holds the small features themselves, so that actions and states never need the file
again. It ends with a JSON list of `Entry`, and that list's size in eight bytes.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import BinaryIO

import numpy as np

from etude.data.files.handles import Recent
from etude.data.formats.rlds import wire
from etude.data.formats.rlds.features import STEPS, Feature
from etude.data.formats.shard_lists import ShardFile
from etude.errors import BadSampleError
from etude.storage.checksums import digest
from etude.storage.pinned import PinnedEntry

_INDEX_VERSION = 1
_SMALL = 2048
"""Bytes a step."""


@dataclass
class Entry:
    """One record."""

    steps: int = 0
    fault: str = ""
    copied: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The start and size of each feature that is in the index."""
    left: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """The same for those in the file, and their checksums."""


_entries: Recent[list[Entry]] = Recent(20_000, len)


@dataclass(frozen=True)
class Shard:
    file: ShardFile
    features: Mapping[str, Feature]
    key: str
    """Names the index."""

    @classmethod
    def of(cls, file: ShardFile, features: Mapping[str, Feature]) -> "Shard":
        return cls(file, features, digest(_INDEX_VERSION, file.key, repr(features)))

    def entries(self) -> list[Entry]:
        return _entries.get(self.key, self.load_entries)

    def load_entries(self) -> list[Entry]:
        with self._index().open() as index:
            end = index.seek(0, os.SEEK_END) - 8
            index.seek(end)
            index.seek(end - (size := int.from_bytes(index.read(8))))
            return [Entry(**entry) for entry in json.loads(index.read(size))]

    def values(self, record: int, name: str) -> np.ndarray | list[bytes]:
        entry = self.entries()[record]
        if name in entry.copied:
            return wire.feature_values(self._index().read(*entry.copied[name]))
        start, size, checksum = entry.left[name]
        if wire.checksum(raw := self.file.read(start, size)) != checksum:
            raise BadSampleError(
                f"Record {record} of {self.file} fails its checksum. Copy or download it again."
            )
        return wire.feature_values(raw)

    def _index(self) -> PinnedEntry:
        return PinnedEntry("indexes", self.key, self._write_index)

    def _write_index(self, into: BinaryIO) -> None:
        entries = []
        for record in wire.records(self.file):
            try:
                entry = Entry(fault=record.fault) if record.fault else self._entry(record, into)
            except ValueError as error:
                entry = Entry(fault=f"does not match features.json: {error}")
            entries.append(asdict(entry))
        into.write(into.write(json.dumps(entries).encode()).to_bytes(8))

    def _entry(self, record: wire.Record, into: BinaryIO) -> Entry:
        spans = wire.feature_spans(record.content)
        if missing := [
            name for name in self.features if name.startswith(STEPS) and name not in spans
        ]:
            raise ValueError(f"it has no {missing[0]}")
        spans = dict.fromkeys(self.features, slice(0, 0)) | spans
        raws = {name: record.content[spans[name]] for name in self.features}
        counts = {
            name: feature.count(wire.feature_values(raws[name]))
            for name, feature in self.features.items()
            if name.startswith(STEPS)
        }
        fewest, most = (pick(counts, key=counts.__getitem__) for pick in (min, max))
        if counts[fewest] != counts[most] or counts[most] % 1:
            raise ValueError(f"{fewest} has {counts[fewest]:g} steps, and {most} {counts[most]:g}")
        entry = Entry(int(counts[most]))
        for name, raw in raws.items():
            if self.features[name].kind != "image" and len(raw) <= _SMALL * entry.steps:
                entry.copied[name] = (into.tell(), into.write(raw))
            else:
                entry.left[name] = (record.start + spans[name].start, len(raw), wire.checksum(raw))
        return entry
