"""What the audit can find in an episode, and what to do about each."""

from dataclasses import dataclass
from typing import NamedTuple


class Kind(NamedTuple):
    summary: str
    """`{}` stands for the key."""
    remedy: str
    explains: tuple[str, ...] = ()
    """Kinds that this one would also cause, and that are then left unsaid."""
    habit: float = 1
    """In more than this share of the episodes, it is the recorder's habit. Excluding them all
    would be no remedy, so there is a warning, and no flags."""


_OF_A_VIEW = ("stale_frame", "moved", "view_varies", "video_lag")
_CHECK_CAMERA = "Check the camera's cable, or leave the camera out with --read.cameras."
_TRIM = "Policies cut it by default (--pick.trim-idle). For other trainers, cut it or exclude."

KINDS = {
    "broken": Kind("A file or value is broken", "Mend it, or exclude the episode."),
    "too_short": Kind(
        "The recording is far too short", "Watch whether it was cut off.", ("never_moves", "units")
    ),
    "never_moves": Kind(
        "The robot never moves",
        "Check that its motors and the teleoperation were on.",
        ("units", "duplicate", "too_long"),
    ),
    "units": Kind(
        "{} is on another scale",
        "Convert it to the others' units, or train on it apart.",
    ),
    "duplicate": Kind(
        "An earlier episode is repeated",
        "Keep one copy, or it counts twice and can flatter held-out figures.",
    ),
    "swapped": Kind(
        "{} shows another camera's view",
        "Swap the videos back, and address cameras by serial number, not by index.",
        _OF_A_VIEW,
    ),
    "black": Kind("{} is all black", _CHECK_CAMERA, ("frozen", *_OF_A_VIEW), habit=0.5),
    "frozen": Kind("{} is frozen", _CHECK_CAMERA, ("stale_frame",), habit=0.5),
    "not_following": Kind(
        "{} does not follow its command",
        "Check that joint for a collision, an overload or a loose cable.",
        ("spike", "video_lag"),
    ),
    "calibration": Kind(
        "{} is offset",
        "Check whether the robot was calibrated again, or began somewhere unusual.",
        ("not_following",),
    ),
    "saturated": Kind(
        "{} is saturated",
        "Move more slowly or within the limits, or widen the controller's limits.",
        ("not_following",),
    ),
    "spike": Kind(
        "{} has a spike or jump", "Check the sensor and its bus, or interpolate the steps."
    ),
    "video_lag": Kind(
        "{} is out of step with the joints",
        "Shift the video, and check the recorder for dropped or buffered frames.",
    ),
    "stale_frame": Kind(
        "{} starts with a stale frame",
        "Drop those steps, and flush the camera's buffer before each episode.",
        habit=0.25,
    ),
    "stale_state": Kind(
        "{} starts with a stale row",
        "One such row does little harm. When recording, read the robot anew at each start.",
        habit=0.1,
    ),
    "moved": Kind(
        "{} has moved",
        "Put the camera back where it will be when the policy runs, and fix it there.",
        habit=0.25,
    ),
    "view_varies": Kind(
        "{} has another view",
        "That does no harm if the camera may be in any of these places when the policy runs.",
        habit=0,
    ),
    "idle_start": Kind("The start is idle for long", _TRIM, ("too_long",)),
    "idle_end": Kind("The end is idle for long", _TRIM, ("too_long",)),
    "too_long": Kind("The recording is far too long", "Watch it for retries or a missed stop."),
}
"""The gravest first."""
OF_CAMERAS = ("swapped", "black", "frozen", *_OF_A_VIEW)


@dataclass(frozen=True)
class Flag:
    """The fields are the keys of each of `flags` in `etude inspect --json`."""

    episode: str
    kind: str
    key: str | None
    steps: tuple[int, int]
    """The first and the last."""
    reason: str
    concern: float
    """What was measured, over the most that the other episodes allow. Above 1 is flagged."""
    dimension: int | None = None
    """Within the key."""

    def __str__(self) -> str:
        first, last = self.steps
        steps = f"step {first}" if first == last else f"steps {first}–{last}"
        return self.reason if self.kind == "broken" else f"{self.reason} ({steps})."
