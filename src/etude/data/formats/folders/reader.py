"""Opening a folder: telling stills from episodes, and giving each its side-cars' values."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.choices import mixed_sizes
from etude.data.columns import Columns
from etude.data.episode import Dataset, Episode, typical_columns
from etude.data.files.images import image_size
from etude.data.files.metadata import as_number
from etude.data.files.paths import file_fault, fingerprint_files, natural_key, require_whole, walk
from etude.data.files.video import nominal_rate, video_size
from etude.data.formats.folders.columns import EpisodeRef, FolderStore
from etude.data.formats.folders.layout import (
    DEFAULT_CAMERA,
    Track,
    Tracks,
    annotation_folders,
    are_frames,
    arrange,
    kind_of,
    list_media,
)
from etude.data.formats.folders.listing import Listing
from etude.data.formats.folders.matching import assign, match_rows, value_name
from etude.data.formats.folders.sidecars import (
    EPISODE_KEYS,
    FRAME_KEYS,
    Sidecar,
    from_columns,
    read_sidecar,
)
from etude.data.formats.spans import still_runs
from etude.data.keys import (
    INSTRUCTION_KEYS,
    TASK_KEYS,
    as_success,
    find_action,
    find_state,
    is_changing_text,
    may_be_color,
    words,
)
from etude.data.problems import DROP_REMEDY, Problem, a_few, counted
from etude.data.read_config import ReadConfig
from etude.errors import DataError
from etude.storage.checksums import digest

# With more images than this for each video, the videos are previews; with fewer, the reverse.
_IMAGES_PER_PREVIEW = 8
_LISTINGS = ("metadata.csv", "metadata.jsonl")


def detect(source: str) -> bool:
    path = Path(source)
    return any(kind_of(file, look=file == path) in ("image", "video") for file in walk(path))


def read(source: str, options: ReadConfig) -> Dataset:
    path = Path(source)
    reader = _Reader(path if path.is_dir() else path.parent)
    images, videos, sidecars, unread = list_media(path)
    if unread:
        message = f"Images of a kind that cannot be decoded are left out: {a_few(unread)}."
        reader.problems.append(Problem("warning", message, "Convert them to PNG or JPEG."))
    count = sum(map(len, images))
    tracks = images if count > _IMAGES_PER_PREVIEW * len(videos) else videos
    if images and videos:
        unused = counted(len(videos), "video") if tracks is images else counted(count, "image")
        reader.notes.append(f"Taken for previews, and left out: {unused}.")
    listing = Listing(reader.root, tracks, reader.problems)
    loose = listing.absorb(sidecars)
    arranged = _regrouped(arrange(tracks), listing)
    assigned = assign(loose, arranged)

    if tracks is images:
        moving = are_frames(arranged) or reader.has_steps(arranged, assigned, listing)
        reader.store.stills = not moving if options.stills is None else options.stills
    if reader.store.stills:
        episodes = reader.all_stills(images, listing, loose)
    else:
        episodes = [
            episode
            for name, cameras in arranged.items()
            for episode in reader.episode(name, cameras, assigned.get(name, []), listing)
        ]
        if unused_files := assigned.get(None):
            reader.notes.append(f"No episode goes with side-cars such as {unused_files[0]}.")
    reader.report_unreadable(listing.unreadable)
    if tracks is images and options.stills is None:
        reader.notes.append(
            "The images are taken as unrelated stills. For frames, pass --read.stills False."
            if reader.store.stills
            else "The images are taken as frames of episodes. If not, pass --read.stills True."
        )
    columns = typical_columns(episodes)
    cameras = [camera for own in arranged.values() for camera in own]
    found = [DEFAULT_CAMERA] if reader.store.stills else cameras
    media = (reader.root / file for track in tracks for file in track.files())
    return Dataset(
        source=source,
        format="images" if tracks is images else "videos",
        episodes=episodes,
        cameras=list(filter(may_be_color, dict.fromkeys(found))),
        state_keys=find_state(columns),
        action_key=find_action(columns),
        fps=reader.fps(),
        names=reader.dimension_names(),
        fingerprint=digest(
            fingerprint_files(reader.root, media, sum(map(len, tracks))),
            fingerprint_files(reader.root, [reader.root / file for file in sidecars]),
        ),
        stills=reader.store.stills,
        problems=list(dict.fromkeys(reader.problems)),
        notes=list(dict.fromkeys(reader.notes)),
    )


def _regrouped(arranged: Tracks, listing: Listing) -> Tracks:
    """Divide folders of images by a side-car's episode column, in the order of its frame column."""
    if not listing.by_file:
        return arranged
    regrouped: Tracks = defaultdict(dict)
    for name, cameras in arranged.items():
        for camera, track in cameras.items():
            table = Sidecar() if track.is_video else listing.rows_of_files(track)
            key, frame_key = table.first_of(EPISODE_KEYS), table.first_of(FRAME_KEYS)
            groups = defaultdict(list)
            for index, value in enumerate(table.rows[key].tolist() if key else [""] * len(track)):
                if not key or (value == value and value != ""):  # An unlisted image has no episode.
                    groups[str(value).removesuffix(".0")].append(index)
            for label in sorted(groups, key=natural_key):
                indices = np.array(groups[label])
                if frame_key and table.rows[frame_key].dtype.kind in "iu":
                    indices = indices[table.rows[frame_key][indices].argsort(kind="stable")]
                own = label if len(arranged) == 1 else f"{name}/{label}"
                part = replace(track, names=track.names[indices])
                regrouped[name if len(groups) == 1 else own][camera] = part
    return regrouped or arranged


class _Reader:
    def __init__(self, root: Path) -> None:
        self.root, self.store = root, FolderStore(root)
        self.rates: list[float] = []
        self.parts: dict[str, list[str]] = {}
        self.problems: list[Problem] = []
        self.notes: list[str] = []

    def has_steps(self, arranged: Tracks, assigned: dict, listing: Listing) -> bool:
        """Whether side-cars give the images actions or episodes."""
        name = next((name for name in arranged if name in assigned), "")
        files = [file for file in assigned.get(name, []) if file not in listing.unreadable]
        keys = [key for table in [*listing.tables, *self._load(name, files)] for key in table.rows]
        return any({"action", "actions", "episode"} & {*words(key)} for key in keys)

    def all_stills(self, tracks: list[Track], listing: Listing, loose: list[str]) -> list[Episode]:
        if annotations := annotation_folders(tracks):
            self.notes.append(f"Left out, as they hold no photographs: {a_few(annotations)}.")
        for file in loose:
            if file.lower().endswith(_LISTINGS) and file not in listing.unreadable:
                message = f"{self.root / file} names no images, and is ignored."
                self.problems.append(Problem("warning", message, "Give it a file_name column."))
        photos = (track for track in tracks if track.folder not in annotations)
        return [episode for track in photos for episode in self._stills(track, listing)]

    def _stills(self, track: Track, listing: Listing) -> Iterator[Episode]:
        for number, (first, length) in enumerate(still_runs(len(track))):
            run = Track(track.folder, track.names[first : first + length])
            name = f"{track.folder}#{number}" if track.folder else str(number)
            self._check_images(name, DEFAULT_CAMERA, run)
            ref = EpisodeRef({DEFAULT_CAMERA: run}, length, listing.labels(run))
            yield Episode(name, length, Columns(self.store, ref), task=track.folder)

    def episode(
        self, name: str, tracks: dict[str, Track], files: list[str], listing: Listing
    ) -> Iterator[Episode]:
        counts, seconds = {}, None
        for camera, track in tracks.items():
            if not track.is_video:
                self._check_images(name, camera, track)
                counts[camera] = len(track)
            elif (times := self._check_video(name, camera, track)) is not None:
                counts[camera], seconds = len(times), times if seconds is None else seconds
        if not counts:  # The whole episode is lost, not only one camera.
            self.problems[-1] = replace(self.problems[-1], key=None)
            return
        frames = min(counts.values())
        if max(counts.values()) > frames:
            # Videos may stop a frame or two apart. A missing image would shift all that follow.
            slight = seconds is not None and max(counts.values()) - frames <= 2
            message = f"The cameras of episode {name} have unequal numbers of frames: {counts}."
            remedy = "The first frames of each are used." if slight else DROP_REMEDY
            problem = Problem("warning" if slight else "error", message, remedy, None, name)
            self.problems.append(problem)

        sidecars = [*self._load(name, files), listing.rows_of_episode(name)]
        sidecars += [_unnested(listing.rows_of_files(t), t) for t in tracks.values()]
        values = self._values(name, sidecars, frames, None if seconds is None else seconds[:frames])
        length = min([frames, *map(len, values.values())])
        facts = _facts(sidecars)
        if seconds is None and (fps := as_number(facts.get("fps"))) and fps > 0:
            self.rates.append(fps)
        task = next((facts[key] for key in TASK_KEYS if isinstance(facts.get(key), str)), "")
        success = as_success(facts.get("success", values.get("success")))
        ref = EpisodeRef(tracks, length, {key: rows[:length] for key, rows in values.items()})
        columns = Columns(self.store, ref)
        changing = (key for key in INSTRUCTION_KEYS if is_changing_text(ref.values.get(key)))
        yield Episode(name, length, columns, task, success=success, task_key=next(changing, None))

    def _values(
        self, name: str, sidecars: list[Sidecar], frames: int, seconds: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        """Each key's row for each frame. Only actions and states may shorten the episode."""
        values = {}
        for sidecar in sidecars:
            for key, rows in sidecar.rows.items():
                chosen, how = match_rows(sidecar, len(rows), frames, seconds) or (None, "")
                is_required = bool({"action", "actions", "state", "qpos"} & {*words(key)})
                if chosen is not None and (is_required or len(chosen) == frames):
                    values[key] = self._aligned(key, rows[chosen], sidecar.parts.get(key, []))
                    if how and is_required:
                        self.notes.append(f"Where {key} and the frames differ in number, {how}.")
                elif is_required:
                    message = (
                        f"Episode {name} has {counted(frames, 'frame')}, but "
                        f"{counted(len(rows), 'row')} of {key}."
                    )
                    remedy = f"{sidecar.doubt}Give each frame one row. {DROP_REMEDY}"
                    self.problems.append(Problem("error", message, remedy, key, name))
        return values

    def _aligned(self, key: str, rows: np.ndarray, parts: list[str]) -> np.ndarray:
        """Columns such as x and y in the order that the first episode gave them."""
        usual = self.parts.setdefault(key, parts)
        order = {part: index for index, part in enumerate(parts)}
        is_shuffled = parts != usual and order.keys() == {*usual}
        return rows[:, [order[part] for part in usual]] if is_shuffled else rows

    def dimension_names(self) -> dict[str, list[str]]:
        """`x` for the heading `action_x`. Numbers alone, as in `action_0`, name nothing."""
        names = {
            key: [re.sub(rf"^{re.escape(key)}[_.]", "", heading) for heading in headings]
            for key, headings in self.parts.items()
        }
        return {key: own for key, own in names.items() if {*words(" ".join(own))} - {key}}

    def fps(self) -> float | None:
        if not self.rates:
            return None
        usual = float(np.median(self.rates))
        if max(self.rates) > 1.05 * min(self.rates):
            message = f"The rates run from {min(self.rates):.4g} to {max(self.rates):.4g} fps."
            remedy = f"All are taken as {usual:.4g}. Give each rate a folder of its own."
            self.problems.append(Problem("warning", message, remedy))
        return nominal_rate(usual)

    def report_unreadable(self, faults: dict[str, str]) -> None:
        """Those that no episode has claimed. A stray JSON file is seldom meant for us."""
        said = {problem.message for problem in self.problems}
        for file, fault in faults.items():
            is_stray = file.lower().endswith(".json") and "metadata" not in file.lower()
            if fault not in said:
                remedy = "It is ignored." if is_stray else "Or move it out of the folder."
                self.problems.append(Problem("warning" if is_stray else "error", fault, remedy))

    def _load(self, name: str, files: list[str]) -> Iterator[Sidecar]:
        for file in files:
            try:
                yield read_sidecar(self.root / file, value_name(file, name))
            except DataError as error:
                self.problems.append(Problem("error", str(error), DROP_REMEDY, None, name))

    def _check_images(self, name: str, camera: str, track: Track) -> None:
        for file in track.files():
            path = self.root / file
            # Opening every image would take too long, but pointers and empty files are tiny.
            if (not path.is_file() or path.stat().st_size < 200) and (fault := file_fault(path)):
                self.problems.append(Problem("error", fault, "", camera, name))
            elif camera not in self.store.sizes:
                try:
                    self.store.sizes[camera] = image_size(path, str(path))
                except DataError as error:
                    self.problems.append(Problem("error", str(error), "", camera, name))

    def _check_video(self, name: str, camera: str, track: Track) -> np.ndarray | None:
        """When each frame is shown, or None if the file is broken."""
        path = self.root / track.file(0)
        try:
            require_whole(path)
            timeline, size = self.store.videos.timeline(path), video_size(path, str(path))
        except DataError as error:
            self.store.faults[track.file(0)] = str(error)
            self.problems.append(Problem("error", str(error), DROP_REMEDY, camera, name))
            return None
        if self.store.sizes.setdefault(camera, size) != size:
            self.problems.append(mixed_sizes(camera, self.store.sizes[camera]))
        if timeline.fps:
            self.rates.append(timeline.fps)
        return timeline.seconds


def _facts(sidecars: list[Sidecar]) -> dict[str, Any]:
    """Single values, and the first row of each column that names the task."""
    facts: dict[str, Any] = {}
    for sidecar in sidecars:
        facts |= sidecar.facts
        for key, rows in sidecar.rows.items():
            if key in TASK_KEYS and rows.dtype.kind == "O" and len(rows):
                facts.setdefault(key, rows[0])
    return facts


def _unnested(table: Sidecar, track: Track) -> Sidecar:
    """A video's single row holds facts about it, and lists over its steps."""
    if not track.is_video or any(len(values) != 1 for values in table.rows.values()):
        return table
    opened = Sidecar(facts=dict(table.facts))
    for key, (value,) in table.rows.items():
        if isinstance(value, list | np.ndarray):
            opened.rows |= from_columns({key: list(value)}, track.file(0)).rows
        else:
            opened.facts[key] = value
    return opened
