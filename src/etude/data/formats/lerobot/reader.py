"""Opening a LeRobot data set. The files outrank whatever `meta/` says about them."""

import math
from pathlib import Path

from etude.data.episode import Dataset
from etude.data.files.paths import fingerprint_files
from etude.data.formats.lerobot.columns import LeRobotStore
from etude.data.formats.lerobot.features import describe_columns, describe_videos
from etude.data.formats.lerobot.listing import Listing
from etude.data.formats.lerobot.meta import Meta
from etude.data.keys import find_action, find_state, is_camera, may_be_color
from etude.data.read_config import ReadConfig
from etude.storage.checksums import digest


def detect(source: str) -> bool:
    """Also without `info.json`, since no other reader would pair the files rightly."""
    root = Path(source)
    info = root / "meta/info.json"
    patterns = ("data/chunk-*/*.parquet", "video*/*/*/*.mp4")
    return info.is_symlink() or info.exists() or all(any(root.glob(each)) for each in patterns)


def read(source: str, options: ReadConfig) -> Dataset:
    meta = Meta.load(Path(source))
    # Whether a camera has videos or a column shows in the files, whatever its declared type.
    colored = [key for key in meta.image_keys if not meta.is_depth(key)]
    store = LeRobotStore(meta.root, meta.fps, meta.tasks(), colored)
    listing = Listing(meta, store)
    episodes, refs = list(listing.episodes()), listing.refs
    listing.report_disagreements(episodes)

    if refs:
        stored = describe_columns(meta, store, refs)
        features = describe_videos(meta, store, refs, stored.keys(), listing.tabled) | stored
        store.features = {key: features[key] for key in [*colored, *features] if key in features}
        parts = meta.modalities()
        store.parts = {name: part for name, part in parts.items() if part[0] in store.features}
    columns = {key: store.column(refs[0], key) for key in store.features}
    cameras = [
        key
        for key, (kind, shape, dtype) in store.features.items()
        if kind in ("video", "image") or (kind == "values" and is_camera(key, shape, dtype))
    ]
    files = dict.fromkeys(f for p in refs for f in (p.file, *(clip.file for clip in p.clips)))
    return Dataset(
        source=source,
        format=f"lerobot-{meta.version}",
        episodes=episodes,
        cameras=sorted(cameras, key=lambda key: not may_be_color(key)),
        state_keys=find_state(columns),
        action_key=find_action(columns),
        fps=meta.fps,
        names=_dimension_names(meta, store),
        fingerprint=digest(
            fingerprint_files(meta.root, (meta.root / file for file in files)),
            listing.content.hexdigest(),
            meta.fps,
            *store.video_offsets.items(),
        ),
        masks={
            name: [str(ref.number) for ref in refs if ref.number in span]
            for name, span in meta.splits.items()
        },
        stated=meta.statistics(),
        problems=meta.problems,
        notes=[
            f"{key} is a depth video, not a camera, and is left out."
            for key in meta.image_keys
            if meta.is_depth(key) and key not in store.features
        ],
    )


def _dimension_names(meta: Meta, store: LeRobotStore) -> dict[str, list[str]]:
    """Only where there is one for each dimension: some writers name the axes instead."""
    names = {
        key: own
        for key, (kind, shape, _) in store.features.items()
        if kind == "values" and len(own := meta.dimension_names(key)) == math.prod(shape)
    }
    parts = {name: names[key][dims] for name, (key, dims) in store.parts.items() if key in names}
    return names | parts
