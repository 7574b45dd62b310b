"""What the folders and names of images and videos mean: classes, episodes or cameras."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from etude.data.files.images import IMAGE_SUFFIXES, is_image
from etude.data.files.paths import first_bytes, walk
from etude.data.files.video import VIDEO_SUFFIXES, is_video
from etude.data.formats.folders.sidecars import SIDECAR_SUFFIXES
from etude.data.keys import may_be_color, words

DEFAULT_CAMERA = "image"
EPISODE_WORDS = {
    *("episode", "ep", "traj", "trajectory", "demo", "rollout"),
    *("seq", "sequence", "take", "run", "clip"),
}
_CAMERA_WORDS = {"cam", "camera", "view", "wrist", "agentview", "rgb", "depth"}
# These name a camera only if a name holds nothing else: `left`, but not `turn_left`.
_VIEWPOINT_WORDS = {
    *("front", "back", "rear", "left", "right", "top", "bottom", "side", "high", "low"),
    *("head", "hand", "gripper", "overhead", "base", "ego", "main", "scene", "exterior"),
    *("third", "person", "color", "colour", "img", "image", "images", "frames", "video"),
}
_UNREAD = {".heic", ".heif", ".jxl", ".exr", ".dng", ".cr2", ".nef", ".arw"}
_NOT_MEDIA = {".txt", ".md", ".yaml", ".yml", ".xml", ".py", ".tar", ".gz", ".zip", ".pkl", ".pt"}


@dataclass(frozen=True, eq=False)
class Track:
    """A video, or images in order. The names are one array of bytes, to keep them small."""

    folder: str
    names: np.ndarray
    is_video: bool = False

    def __len__(self) -> int:
        return len(self.names)

    def file(self, index: int) -> str:
        """From the data set's root."""
        name = os.fsdecode(self.names[index])
        return f"{self.folder}/{name}" if self.folder else name

    def files(self) -> Iterator[str]:
        return map(self.file, range(len(self)))

    @classmethod
    def of(cls, folder: str, names: list[str], is_video: bool = False) -> "Track":
        return cls(folder, np.array(list(map(os.fsencode, names))), is_video)


Tracks = dict[str, dict[str, Track]]
"""Episode id -> camera -> track."""


class Media(NamedTuple):
    images: list[Track]
    """One for each folder."""
    videos: list[Track]
    sidecars: list[str]
    unread: list[str]
    """Images of kinds that Pillow does not decode."""


def kind_of(path: Path, *, look: bool = False) -> str | None:
    """One of "image", "video" and "sidecar". Content decides if asked, or if the name cannot."""
    suffix = path.suffix.lower()
    if suffix in SIDECAR_SUFFIXES:
        return "sidecar"
    named = "image" if suffix in IMAGE_SUFFIXES else "video" if suffix in VIDEO_SUFFIXES else None
    if not look and (named or suffix in _NOT_MEDIA):
        return named
    head = first_bytes(path)
    return "image" if is_image(head) else "video" if is_video(head) else named


def list_media(path: Path) -> Media:
    root = path if path.is_dir() else path.parent
    images: dict[str, list[np.ndarray]] = defaultdict(list)
    videos, sidecars, unread = [], [], []
    for parent, files in groupby(walk(path), key=lambda file: file.parent):
        folder, names = "/".join(parent.relative_to(root).parts), []
        for file in files:
            kind = kind_of(file, look=file == path)
            if kind == "image":
                names.append(os.fsencode(file.name))
            elif kind == "video":
                videos.append(Track.of(folder, [file.name], is_video=True))
            elif kind == "sidecar":
                sidecars.append(f"{folder}/{file.name}".lstrip("/"))
            elif file.suffix.lower() in _UNREAD:
                unread.append(file.name)
        if names:
            images[folder].append(np.array(names))
    if not path.is_dir():
        beside = (path.with_suffix(suffix) for suffix in sorted(SIDECAR_SUFFIXES))
        sidecars = [file.name for file in beside if file.is_file()]
    tracks = [Track(folder, np.concatenate(parts)) for folder, parts in images.items()]
    return Media(tracks, videos, sidecars, unread)


def annotation_folders(tracks: list[Track]) -> list[str]:
    """Such as `masks` or `depth` beside `images`. Anywhere else, `mask` may well be a class."""
    folders = [track.folder.rpartition("/")[::2] for track in tracks]
    with_photos = {above for above, name in folders if name.lower() in ("images", "rgb", "color")}
    return [
        track.folder
        for track, (above, name) in zip(tracks, folders, strict=True)
        if above in with_photos and not may_be_color(name)
    ]


def arrange(tracks: list[Track]) -> Tracks:
    """Group tracks into episodes, by finding the part of their paths that names a camera."""
    labelled = [pair for track in tracks for pair in _labelled(track)]
    paths = [path for path, _ in labelled]
    for cut in (_last_part, _folder_above, _first_part, _within_name):
        pairs = [cut(path) for path in paths]
        cameras = Counter(camera for _, camera in pairs)
        episodes = {episode for episode, _ in pairs}
        # Cameras recur in most episodes, which classes with files of their own do not.
        recurs = min(cameras.values()) * 2 > len(episodes) and len(set(pairs)) == len(pairs)
        named = all(map(_names_camera, cameras)) and (len(cameras) > 1 or cut is _last_part)
        beneath_episodes = cut is _last_part and all(map(names_episode, episodes))
        if recurs and all(cameras) and (named or (beneath_episodes and len(episodes) > 1)):
            break
    else:
        pairs = [("/".join(path), DEFAULT_CAMERA) for path in paths]
    arranged: Tracks = defaultdict(dict)
    for (episode, camera), (_, track) in zip(pairs, labelled, strict=True):
        # Two videos may differ only in their extension.
        episode = track.file(0) if camera in arranged.get(episode or "0", {}) else episode or "0"
        arranged[episode][camera] = track
    return arranged


def names_episode(path: str) -> bool:
    return any(
        EPISODE_WORDS & {*words(part)} and re.search(r"\d", part) for part in path.split("/")
    )


def are_frames(arranged: Tracks) -> bool:
    """Whether images, without any actions to go by, look like the frames of several episodes."""
    tracks = [track for cameras in arranged.values() for track in cameras.values()]
    if len(arranged) < 2 or all(len(track) == 1 for track in tracks):
        return False
    if all(map(names_episode, arranged)):
        return True
    firsts = [PurePosixPath(track.file(0)).stem for track in tracks]
    return all(len(track) > 1 for track in tracks) and all(
        re.fullmatch(r"(frame|step)[-_ ]?0*[01]", stem, re.I) for stem in firsts
    )


def _labelled(track: Track) -> Iterator[tuple[tuple[str, ...], Track]]:
    """Each track's path. Divides `front_0.png, wrist_0.png` and `ep1_0.png, ep2_0.png`."""
    parts = tuple(filter(None, track.folder.split("/")))
    if track.is_video:
        yield (*parts, PurePosixPath(track.file(0)).stem), track
        return
    # The frame's number is the last in a name, or the first, as in `0007_cam_1.png`.
    ways = (_divided(track, number) for number in (r"\d+(?=\D*$)", r"^\d+"))
    groups = min(filter(None, ways), key=len, default={})
    if len(groups) < 2:
        yield parts, track
        return
    for label, indices in groups.items():
        yield (*parts, label), Track(track.folder, track.names[indices])


def _divided(track: Track, number: str) -> dict[str, list[int]]:
    """Images by their names without a number. Empty unless each names a camera or an episode."""
    groups = defaultdict(list)
    for index, name in enumerate(track.names):
        stem = os.fsdecode(name).rpartition(".")[0]
        label = re.sub(rf"(frame|step)?[-_ ]?{number}", "", stem, count=1).strip("-_. ")
        if label not in groups and not (_names_camera(label) or names_episode(label)):
            return {}
        groups[label].append(index)
    return groups


def _names_camera(name: str) -> bool:
    own = {*words(name)}
    is_viewpoint = own and (own & _CAMERA_WORDS or own <= _VIEWPOINT_WORDS)
    return bool(is_viewpoint) and not names_episode(name)


def _last_part(path: tuple[str, ...]) -> tuple[str, str]:
    return "/".join(path[:-1]), "".join(path[-1:])


def _folder_above(path: tuple[str, ...]) -> tuple[str, str]:
    return "/".join(path[:-2] + path[-1:]), "".join(path[-2:-1])


def _first_part(path: tuple[str, ...]) -> tuple[str, str]:
    return "/".join(path[1:]), "".join(path[:1])


def _within_name(path: tuple[str, ...]) -> tuple[str, str]:
    """As in `episode_3_wrist` or `wrist_003`."""
    name = "".join(path[-1:])
    match = re.search(rf"({'|'.join(sorted(EPISODE_WORDS))})[-_ ]?\d+|^\d+|\d+$", name, re.I)
    if not match:
        return "/".join(path), ""
    return "/".join((*path[:-1], match[0])), name.replace(match[0], "", 1).strip("-_. ")
