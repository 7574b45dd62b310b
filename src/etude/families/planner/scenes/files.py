"""Scenes by name, in YAML files, and as dictionaries of the same."""

import os
from collections.abc import Collection, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from etude.errors import ConfigError, suggest
from etude.families.planner.scenes.spec import MAX_OBSTACLES, Robot, Scene
from etude.storage import versions
from etude.storage.config_files import MAX_BYTES, read_yaml, write_yaml
from etude.storage.home import expanded
from etude.storage.settings import from_plain, to_plain

SceneLike = str | Path | Mapping[str, Any] | Scene

FORMAT_VERSION = 1
BUILT_IN = tuple(
    name + variant
    for name in ("simple2d", "dense2d", "narrow2d", "panda-spheres")
    for variant in ("", "-extra")
)

_FOLDER = Path(__file__).parent / "builtin"
_OBSTACLES = ("spheres", "boxes", "cylinders", "meshes", "points")
_SCENE_KEYS = [*(item.name for item in fields(Scene)), "extends", versions.KEY]
_URDF_KEYS = ("urdf", "srdf", "locked", "xacro_args", "tolerance")
_ROBOT_KEYS = [*(item.name for item in fields(Robot)), *_URDF_KEYS]


def load_scene(source: SceneLike) -> Scene:
    """A built-in scene's name, a YAML file, a dictionary of what one holds, or a scene already."""
    if isinstance(source, Scene):
        return source
    if isinstance(source, Mapping):
        return from_plain(Scene, _resolved({"name": "the scene", **source}, Path(), ()))
    return _built_in(source) if source in BUILT_IN else _from_file(_locate(str(source), Path()))


def write_scene(path: Path, scene: Scene) -> None:
    """As one file that refers to no other."""
    require_storable(scene)
    write_yaml(path, {versions.KEY: FORMAT_VERSION} | to_plain(scene))


def require_storable(scene: Scene) -> None:
    """A file must stay within the limits that it is read with."""
    vertices = sum(shape.count for shape in (*scene.meshes, *scene.points))
    if 16 * vertices + 400 * len(scene.obstacles) > 0.8 * MAX_BYTES:
        raise ConfigError(
            f"{scene.name} is too large to store, with {len(scene.obstacles):,} obstacles and "
            f"{vertices:,} vertices. Collect for its arm alone, with --clutter."
        )


@cache
def _built_in(name: str) -> Scene:
    return _from_file(_locate(name, Path()))


@cache
def _panda() -> Robot:
    return from_plain(Robot, read_yaml(_FOLDER / "panda.yaml"))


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
        return from_plain(Scene, values)
    except ConfigError as error:
        raise ConfigError(f"In {path}: {error}") from None


def _values(path: Path, within: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in within:
        raise ConfigError(f"{path} extends itself. Remove that line.")
    values = read_yaml(path)
    if values.get(versions.KEY) is not None:
        versions.check_version(values, FORMAT_VERSION, path)
    try:
        return _resolved({"name": path.stem} | values, path.parent, (*within, path.resolve()))
    except ConfigError as error:
        raise ConfigError(f"In {path}: {error}") from None


def _resolved(given: Mapping[str, Any], folder: Path, within: tuple[Path, ...]) -> dict[str, Any]:
    """A scene's settings, with all that they refer to filled in."""
    # Imported here, so that `--help` does not wait for numpy.
    from etude.families.planner.scenes import shapes

    values = {key: value for key, value in given.items() if value is not None}
    _check_keys(values, _SCENE_KEYS)
    values.pop(versions.KEY, None)
    listed = [values[key] for key in _OBSTACLES[:-1] if isinstance(values.get(key), list | tuple)]
    if (count := sum(map(len, listed))) > MAX_OBSTACLES:
        raise ConfigError(
            f"There are {count:,} obstacles, and the limit is {MAX_OBSTACLES:,}. Give many small "
            "ones as `points`."
        )
    for key, resolve in {
        "robot": _robot,
        "meshes": shapes.meshes,
        "points": shapes.clouds,
        "held": shapes.held,
    }.items():
        if key in values:
            values[key] = resolve(values[key], folder)
    if "extends" not in values:
        return values
    base = values.pop("extends")
    if isinstance(base, Scene):
        base = {item.name: getattr(base, item.name) for item in fields(Scene)}
    else:
        base = _values(_locate(str(base), folder), within)
    for key in _OBSTACLES:
        if isinstance(base.get(key), list | tuple) and isinstance(values.get(key), list | tuple):
            values[key] = [*base[key], *values[key]]
    return base | values


def _robot(given: Any, folder: Path) -> dict[str, Any] | Robot:
    if isinstance(given, Robot):
        return given
    if given == "panda":
        return _panda()
    if not isinstance(given, Mapping):
        raise ConfigError(
            "robot must be `panda`, a point mass like `{radius: 0.01}`, or an arm like "
            f"`{{urdf: arm.urdf}}`, not {given!r:.60}."
        )
    _check_keys(given, _ROBOT_KEYS)
    values = {key: value for key, value in given.items() if value is not None}
    if isinstance(values.get("spheres"), str | os.PathLike):
        listed = read_yaml(folder / expanded(values["spheres"]))
        values["spheres"] = listed.get("collision_spheres", listed)
    if "urdf" in values:
        from etude.families.planner.scenes.arms import arm_from_urdf

        return arm_from_urdf(values, folder)
    for key in _URDF_KEYS if "joints" in values else (*_URDF_KEYS, "tip"):
        if key in values:
            raise ConfigError(f"robot.{key} goes with robot.urdf, which is not given.")
    return values


def _check_keys(values: Mapping[str, Any], known: Collection[str]) -> None:
    for key in values:
        if key not in known:
            raise ConfigError(f"There is no setting {key}. {suggest(str(key), known)}")
