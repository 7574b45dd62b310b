"""A copy of the run on another store. It may lag or fail; training never waits for it."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from etude.engine.checkpoints import checkpoint
from etude.engine.checkpoints.record import CONFIG, FACTS, Record, read_facts
from etude.engine.checkpoints.run_folder import CHECKPOINTS, LOG, METRICS, WANDB_ID
from etude.errors import RunError
from etude.storage import atomic, remote

log = logging.getLogger(__name__)

PATIENCE = 20.0
"""Seconds without progress after which the start or the end of a run stops waiting."""
BLOCK = 8 * 2**20
_MIRRORED = (FACTS, CONFIG, METRICS, LOG, WANDB_ID, "report.html", "evaluation.json")
_MIRRORED_FOLDERS = ("best", "model", "media", "tensorboard")


class Mirror:
    """Stores cannot rename, so a checkpoint counts as there once its checksums are."""

    def __init__(self, url: str, folder: Path) -> None:
        self.url, self.folder = remote.shown(url), folder
        self.store, root = remote.filesystem(url)
        self.root = root.rstrip("/")
        self.sent: dict[Path, tuple[int, int]] = {}
        self.heartbeat = time.monotonic()
        self.changed = threading.Condition()
        self.requested = self.served = 0
        self.closed = self.overtaken = False

    def restore(self, check: Callable[[Record], None]) -> None:
        """Fetch the mirrored run into a folder that has no checkpoint, if `check` accepts it."""
        try:
            steps = self._patiently(self._remote_steps)
        except Exception as error:
            log.warning("Cannot reach %s to look for a run to resume: %s", self.url, error)
            return
        if not steps:
            return
        log.info("Fetching the run from %s", self.url)
        draft = self.folder / f"{atomic.PARTIAL}mirror"
        try:
            self._fetch_run(draft, steps, check)
        except (RunError, KeyboardInterrupt):
            raise
        except Exception as error:
            raise RunError(
                f"Could not fetch the run from {self.url}: {error}. Try again."
            ) from error
        finally:
            atomic.sweep(self.folder)

    def start(self, expired: Callable[[list[int]], list[int]]) -> None:
        threading.Thread(
            target=self._serve, args=(expired,), name="etude-mirror", daemon=True
        ).start()

    def request(self) -> None:
        with self.changed:
            self.requested += 1
            self.changed.notify_all()

    def close(self) -> None:
        """Send what is left, for as long as the store keeps taking it."""
        self.request()
        self.heartbeat = time.monotonic()
        with self.changed:
            while self.served < self.requested and not self._stalled():
                self.changed.wait(0.1)
            if self.served < self.requested:
                log.warning("The mirror %s is behind. Run the same command to catch up.", self.url)
            self.closed = True
            self.changed.notify_all()

    def _stalled(self) -> bool:
        return self.closed or time.monotonic() - self.heartbeat > PATIENCE

    def _serve(self, expired: Callable[[list[int]], list[int]]) -> None:
        failures = 0
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or self.served < self.requested)
                if self.closed:
                    return
                goal = self.requested
            try:
                self._synchronise(expired)
            except RunError as error:
                log.warning("%s", error)
                self.closed = True
            except Exception as error:  # Each store has exceptions of its own.
                if not failures:
                    log.warning("Cannot write to the mirror %s; retrying. %s", self.url, error)
                failures += 1
                with self.changed:
                    self.changed.wait(min(2.0**failures / 4, PATIENCE / 2))
            else:
                if failures:
                    log.info("The mirror %s has caught up.", self.url)
                failures, self.served = 0, goal

    def _synchronise(self, expired: Callable[[list[int]], list[int]]) -> None:
        there = self._remote_steps()
        if there and not self.sent:
            theirs = json.loads(self.store.cat_file(f"{self.root}/{FACTS}"))
            if theirs.get("identity") != read_facts(self.folder)["identity"]:
                raise RunError(f"{self.url} holds another run, so nothing is mirrored to it.")
        # Listed first, so that the metrics sent next reach at least as far.
        saved = checkpoint.newest_first(self.folder / CHECKPOINTS)
        if there and there[0] > max(checkpoint.steps_in(path.name for path in saved), default=0):
            # The store was down when this run looked for something to resume.
            if not self.overtaken:
                log.warning(
                    f"{self.url} is ahead, at step {there[0]}, so nothing is sent until this run "
                    "gets there. To resume from it instead, stop, and choose a new --out."
                )
            self.overtaken = True
            return
        self._send([self.folder / name for name in _MIRRORED])
        for name in _MIRRORED_FOLDERS:
            for path in sorted((self.folder / name).rglob("*")):
                self._send([path])
        # As on disk, the checkpoint comes last: once it exists, so does everything up to its step.
        for folder in saved:
            self._send_checkpoint(folder)
        for step in expired(self._remote_steps()):
            self.store.rm(
                f"{self.root}/{CHECKPOINTS}/{checkpoint.folder_name(step)}", recursive=True
            )

    def _send_checkpoint(self, folder: Path) -> None:
        marker = folder / checkpoint.CHECKSUMS
        if marker in self.sent or not marker.exists():
            return
        target = self._remote(marker)
        if not (self.store.exists(target) and self.store.cat_file(target) == marker.read_bytes()):
            self._send([*(folder / name for name in checkpoint.FILES), marker], together=True)
        self.sent[marker] = (0, 0)

    def _send(self, paths: list[Path], together: bool = False) -> None:
        """Upload what changed. All are opened first, so deleting them meanwhile is harmless."""
        with ExitStack() as stack:
            try:
                wanted = [p for p in paths if together or (p.is_file() and p.name[0] != ".")]
                files = {path: stack.enter_context(path.open("rb")) for path in wanted}
            except FileNotFoundError:
                return
            for path, file in files.items():
                status = os.fstat(file.fileno())
                if self.sent.get(path) != (status.st_size, status.st_mtime_ns):
                    self.store.makedirs(self._remote(path.parent), exist_ok=True)
                    with self.store.open(self._remote(path), "wb", block_size=BLOCK) as target:
                        self._copy(file, target)
                    self.sent[path] = (status.st_size, status.st_mtime_ns)
                    self.heartbeat = time.monotonic()

    def _copy(self, source: BinaryIO, target: BinaryIO) -> None:
        while block := source.read(BLOCK):
            target.write(block)
            if len(block) == BLOCK:  # A shorter one only reaches a buffer, which proves nothing.
                self.heartbeat = time.monotonic()

    def _fetch_run(self, draft: Path, steps: list[int], check: Callable[[Record], None]) -> None:
        for step in steps:
            name = f"{CHECKPOINTS}/{checkpoint.folder_name(step)}"
            self._fetch(name, draft)
            damage = checkpoint.find_damage(draft / name)
            if damage is None:
                break
            log.warning("Checkpoint %s/%s is damaged: %s.", self.url, name, damage)
        else:
            raise RunError(f"Every checkpoint in {self.url} is damaged. Choose another mirror.")
        record = Record.of_model(draft / name)
        assert record is not None
        check(record)
        for other in (*_MIRRORED, *_MIRRORED_FOLDERS):
            for path in self._fetch(other, draft):
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                (draft / path).replace(self.folder / path)
        (self.folder / CHECKPOINTS).mkdir(exist_ok=True)
        (draft / name).rename(self.folder / name)

    def _fetch(self, name: str, draft: Path) -> list[Path]:
        """Download a file or a folder, and return the files' paths within the run."""
        found = self.store.find(f"{self.root}/{name}")
        paths = [Path(key.lstrip("/")).relative_to(self.root.lstrip("/")) for key in found]
        paths = [path for path in paths if ".." not in path.parts]
        for path in paths:
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            self.store.get_file(f"{self.root}/{path.as_posix()}", str(draft / path))
        return paths

    def _remote_steps(self) -> list[int]:
        self.store.invalidate_cache()
        try:
            paths = map(Path, self.store.find(f"{self.root}/{CHECKPOINTS}"))
        except FileNotFoundError:
            return []
        return checkpoint.steps_in(p.parent.name for p in paths if p.name == checkpoint.CHECKSUMS)

    def _remote(self, path: Path) -> str:
        return "/".join([self.root, *path.relative_to(self.folder).parts])

    def _patiently(self, ask: Callable[[], Any]) -> Any:
        """Some stores never time out, so this asks from a thread that can be left behind."""
        answer: Future[Any] = Future()

        def run() -> None:
            try:
                answer.set_result(ask())
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        if wait([answer], PATIENCE).not_done:
            raise TimeoutError(f"no answer in {PATIENCE:.0f} s")
        return answer.result()
