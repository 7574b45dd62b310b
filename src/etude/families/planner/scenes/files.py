"""Scenes by name, and in YAML files."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from etude.errors import ConfigError, suggest
from etude.families.planner.scenes.spec import Robot, Scene
from etude.families.planner.scenes.urdf import Urdf
from etude.storage import versions
from etude.storage.config_files import read_yaml, write_yaml
from etude.storage.home import expanded
from etude.storage.settings import from_plain, to_plain

FORMAT_VERSION = 1
BUILT_IN = tuple(
    name + variant
    for name in ("simple2d", "dense2d", "narrow2d", "panda-spheres")
    for variant in ("", "-extra")
)

_FOLDER = Path(__file__).parent / "builtin"
_SCENE_KEYS = [*(item.name for item in fields(Scene)), "extends", versions.KEY]
_ROBOT_KEYS = [*(item.name for item in fields(Robot)), "urdf", "tip"]


def load_scene(source: "str | Path | Scene") -> Scene:
    """A built-in scene's name, a YAML file, or a scene already."""
    if isinstance(source, Scene):
        return source
    return _built_in(source) if source in BUILT_IN else _from_file(_locate(str(source), Path()))


def write_scene(path: Path, scene: Scene) -> None:
    """As one file that refers to no other."""
    write_yaml(path, {versions.KEY: FORMAT_VERSION} | to_plain(scene))


@cache
def _built_in(name: str) -> Scene:
    return _from_file(_locate(name, Path()))


def _locate(source: str, beside: Path) -> Path:
    if source in BUILT_IN:
        return _FOLDER / f"{source}.yaml"
    path = beside / expanded(source)
    if not path.exists() and not path.suffix:
        raise ConfigError(f"There is no scene {source}. {suggest(source, BUILT_IN)}")
    return path


def _from_file(path: Path) -> Scene:
    values = _values(path, ())
    try:
        if "workspace" not in values:
            raise ConfigError(
                "There is no workspace, as in `workspace: {min: [0, 0], max: [1, 1]}`."
            )
        return from_plain(Scene, values)
    except ConfigError as error:
        raise ConfigError(f"In {path}: {error}") from None


def _values(path: Path, within: tuple[Path, ...]) -> dict[str, Any]:
    """A file's settings, with all that it refers to filled in."""
    if path.resolve() in within:
        raise ConfigError(f"{path} extends itself. Remove that line.")
    values = {key: value for key, value in read_yaml(path).items() if value is not None}
    _check_keys(values, _SCENE_KEYS, path)
    if versions.KEY in values:
        versions.check_version(values, FORMAT_VERSION, path)
        del values[versions.KEY]
    values.setdefault("name", path.stem)
    if "robot" in values:
        values["robot"] = _robot(values["robot"], path)
    if "extends" not in values:
        return values
    base = _values(_locate(str(values.pop("extends")), path.parent), (*within, path.resolve()))
    for key in ("spheres", "boxes"):
        if isinstance(base.get(key), list) and isinstance(values.get(key), list):
            values[key] = base[key] + values[key]
    return base | values


def _robot(given: Any, path: Path) -> dict[str, Any]:
    if given == "panda":
        return read_yaml(_FOLDER / "panda.yaml")
    if not isinstance(given, Mapping):
        raise ConfigError(
            f"In {path}: robot must be `panda`, a point mass like `{{radius: 0.01}}`, or an arm "
            f"like `{{urdf: arm.urdf, spheres: spheres.yaml}}`, not {given!r:.60}."
        )
    _check_keys(given, _ROBOT_KEYS, path)
    values = dict(given)
    if isinstance(values.get("spheres"), str):
        listed = read_yaml(path.parent / expanded(values["spheres"]))
        values["spheres"] = listed.get("collision_spheres", listed)
    if "tip" in values and "urdf" not in values:
        raise ConfigError(f"In {path}: robot.tip names a link of robot.urdf, which is not given.")
    tip = [str(values.pop("tip"))] if "tip" in values else []
    if "urdf" in values:
        urdf = Urdf(path.parent / expanded(str(values.pop("urdf"))))
        spheres = values["spheres"] = values.get("spheres") or urdf.spheres()
        if not spheres or not isinstance(spheres, Mapping):
            raise ConfigError(f"In {path}: robot.spheres must list the spheres of each link.")
        values["joints"] = urdf.joints_to([*map(str, spheres), *tip])
    return values


def _check_keys(values: Mapping[str, Any], known: Collection[str], path: Path) -> None:
    for key in values:
        if key not in known:
            raise ConfigError(f"In {path}: There is no setting {key}. {suggest(str(key), known)}")
