"""The choices that a data set's files leave open."""

from dataclasses import dataclass, field
from typing import Any, Literal

from etude.storage.settings import Positive, Settings

PixelRange = Literal["0..255", "0..1", "-1..1", "0..65535"]


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Settings):
    """How to read a data set whose files leave something open."""

    cameras: tuple[str, ...] = ()
    """The cameras to use, in order. By default all that have files."""
    state: tuple[str, ...] = ()
    """The keys that make up the robot's state, such as `qpos` or `state[0:2]`. By default the
    format's usual ones."""
    action: str | None = None
    """The key that holds the actions, or several as `arm+gripper`. By default the format's usual
    one."""
    rename: dict[str, str] = field(default_factory=dict)
    """Pairs of a key in the files and the name to give it. The other options take the new names."""
    pixel_range: PixelRange | None = None
    """The values of black and white in image arrays. By default inferred from many frames."""
    layout: Literal["hwc", "chw"] | None = None
    """Whether image arrays keep their channels last or first. By default inferred from shapes."""
    channel_order: Literal["rgb", "bgr"] | None = None
    """`bgr` swaps red and blue. By default `rgb`, except for ALOHA's compressed frames."""
    flip: Literal["none", "vertical", "horizontal", "both"] | None = None
    """Mirror every frame. By default `vertical` where the files say that they are upside down."""
    fps: Positive[float] | None = None
    """Steps per second, where the files state none or a wrong one."""
    action_offset: int = 0
    """Pair step i with the action in row i + offset, repeating the edge row."""
    discrete_actions: bool | None = None
    """Whether a single column of whole numbers holds classes. By default, if stored as integers."""
    stills: bool | None = None
    """Whether a folder's images are unrelated stills, rather than frames of episodes. By default
    inferred from their names and side-car files."""
    views: bool = True
    """Read images that have elevations as views, with an episode for each object, so that no object
    is on both sides of the split. Otherwise every image file counts, as unrelated to the others."""
    transforms: bool = True
    """Take those elevations from NeRF's or nerfstudio's transforms*.json, where there is one."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values.setdefault("views", False)
        if version < 3:
            values.setdefault("transforms", False)


@dataclass(frozen=True, kw_only=True)
class RenameConfig(Settings):
    """Other data is read as a model's own was, but its keys may have other names."""

    rename: dict[str, str] = field(default_factory=dict)
    """Pairs of a key in --data and the model's name for it."""
