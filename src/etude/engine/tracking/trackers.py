"""The places that metrics and media go, behind one small interface."""

import json
import logging
import math
import re
import secrets
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from etude.engine.checkpoints import checkpoint
from etude.engine.checkpoints.record import read_facts
from etude.engine.checkpoints.run_folder import METRICS, WANDB_ID
from etude.engine.config import TrainConfig
from etude.errors import ConfigError, import_extra
from etude.storage import atomic
from etude.storage.checksums import digest
from etude.storage.media import Picture, Video
from etude.storage.quoting import shareable
from etude.storage.settings import to_plain

log = logging.getLogger(__name__)

Media = Mapping[str, Picture | Video]


class Tracker(Protocol):
    def log(self, step: int, row: Mapping[str, float], media: Media) -> None: ...

    def close(self) -> None: ...


def open_trackers(config: TrainConfig, step: int) -> list[Tracker]:
    """Each forgets, where it can, what was logged after `step`, since that will come again."""
    folder = Path(config.out)
    trackers: list[Tracker] = [RunFiles(folder, step)]
    if config.tracking.tensorboard:
        trackers.append(TensorBoard(folder / "tensorboard", step))
    if config.tracking.wandb != "off":
        trackers.append(Wandb(config, step))
    return trackers


class RunFiles:
    """metrics.jsonl and media/, from which the report is made."""

    def __init__(self, folder: Path, step: int) -> None:
        self.metrics, self.media = folder / METRICS, folder / "media"
        if self.metrics.exists():
            lines = self.metrics.read_text("utf-8", errors="replace").splitlines(keepends=True)
            kept = (line for line in lines if _step_of(line) <= step)
            atomic.write_text(self.metrics, "".join(kept))
        for later in checkpoint.steps_in(path.name for path in self.media.glob("*")):
            if later > step:
                shutil.rmtree(self.media / checkpoint.folder_name(later))

    def log(self, step: int, row: Mapping[str, float], media: Media) -> None:
        # JSON has no NaN.
        values = {name: value if math.isfinite(value) else None for name, value in row.items()}
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(values) + "\n")
        if media:
            save_media(self.media / checkpoint.folder_name(step), media)

    def close(self) -> None:
        """Nothing stays open."""


def save_media(folder: Path, media: Mapping[str, Picture | Video]) -> None:
    for name, item in media.items():
        item.save(folder / _file_name(name, item))
    captions = {_file_name(name, item): item.caption for name, item in media.items()}
    atomic.write_json(folder / "captions.json", captions)


class TensorBoard:
    """Writes the events itself: torch's writer is slow to import and cannot make videos."""

    def __init__(self, folder: Path, step: int) -> None:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(exist_ok=True)
        self.events = event_pb2
        self.writer = RecordWriter((folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
        self._write(event_pb2.Event(file_version="brain.Event:2"))
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write(event_pb2.Event(step=step + 1, session_log=restart))

    def log(self, step: int, row: Mapping[str, float], media: Media) -> None:
        event = self.events.Event(step=step)
        for name, value in row.items():
            if name != "step":
                event.summary.value.add(tag=name, simple_value=value)
        for name, item in media.items():
            event.summary.value.add(tag=name).image.encoded_image_string = item.as_image_file()
        self._write(event)

    def close(self) -> None:
        self.writer.close()

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        self.writer.write(event.SerializeToString())
        self.writer.flush()


class Wandb:
    """A resumed run continues under the id in its folder. Any other gets a new one."""

    def __init__(self, config: TrainConfig, step: int) -> None:
        self.wandb = import_extra("wandb", "wandb")
        folder = Path(config.out)
        self.media, stored = folder / "media", folder / WANDB_ID
        if step and stored.exists():
            run_id = stored.read_text("utf-8").strip()
        elif step and not config.resume_from:  # Version 1 derived the id, and stored none.
            run_id = digest(folder.resolve().name, read_facts(folder)["identity"])
        else:
            run_id = secrets.token_hex(8)
        try:
            self.run = self._open(config, run_id)
        except self.wandb.Error as error:
            if "deleted" not in str(error):
                raise ConfigError(f"wandb: {error}\nOr use --tracking.wandb offline.") from error
            log.info(f"wandb's run {run_id} was deleted, so a new one begins.")
            self.run = self._open(config, secrets.token_hex(8))
        atomic.write_text(stored, self.run.id)

    def _open(self, config: TrainConfig, run_id: str) -> Any:
        return self.wandb.init(
            id=run_id,
            name=Path(config.out).resolve().name,
            project=config.tracking.project,
            dir=config.out,
            mode=config.tracking.wandb,
            resume="allow" if config.tracking.wandb == "online" else None,
            reinit="create_new",  # A run that the calling program has open stays its own.
            config=shareable(to_plain(config)),
            settings=self.wandb.Settings(silent=True, console="off"),
        )

    def log(self, step: int, row: Mapping[str, float], media: Media) -> None:
        values = dict(row)
        for name, item in media.items():
            if isinstance(item, Video):
                path = str(self.media / checkpoint.folder_name(step) / _file_name(name, item))
                values[name] = self.wandb.Video(path, caption=item.caption, format="mp4")
            else:
                values[name] = self.wandb.Image(item.pixels, caption=item.caption)
        self.run.log(values, step=step, commit=True)

    def close(self) -> None:
        self.run.finish()


def _file_name(name: str, item: Picture | Video) -> str:
    return re.sub(r"[^\w-]", "_", name) + (".mp4" if isinstance(item, Video) else ".png")


def _step_of(line: str) -> float:
    """Infinite for a line that a kill cut short."""
    try:
        return json.loads(line)["step"] if line.endswith("\n") else math.inf
    except ValueError:
        return math.inf
