"""URDF, xacro and SRDF files, and the meshes that they name."""

import io
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import yourdfpy

from etude.data.problems import counted
from etude.errors import ConfigError, import_extra, suggest
from etude.families.planner.scenes import sphere_fit
from etude.families.planner.scenes.poses import rotation_of, rpy_of
from etude.families.planner.scenes.vertices import read_triangles
from etude.storage.config_files import MAX_BYTES
from etude.storage.text import read_text

_READ = {
    "robot": ("link", "joint"),
    "link": ("collision",),
    "joint": ("parent", "child", "origin", "axis", "limit", "mimic"),
}
_NUMBERS = {"xyz": 3, "rpy": 3, "quat_xyzw": 4, "size": 3, "scale": 3}
_NUMBERS |= dict.fromkeys(("radius", "length", "lower", "upper", "velocity"), 1)
_LEVELS = 3
"""Packages are looked for in so many of the folders above a file."""


class Urdf:
    """yourdfpy's links and joints, checked for what it would pass over or repair in silence."""

    def __init__(self, path: Path, xacro_args: Mapping[str, str]) -> None:
        self.path = path
        root = _parsed(
            _expanded(path, xacro_args) if path.suffix == ".xacro" else _text(path), path
        )
        for element in root.iter():
            kept = _READ.get(element.tag)
            element[:] = [child for child in element if kept is None or child.tag in kept]
            self._check_numbers(element)
        root.set("name", "")
        try:
            file = io.BytesIO(ElementTree.tostring(root))
            robot = yourdfpy.URDF.load(file, build_scene_graph=False, load_meshes=False).robot
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ConfigError(
                f"{path} is no valid URDF ({error!r:.80}). Each link and joint needs a name, each "
                "joint a parent and a child, and each collision a box, cylinder, sphere or mesh."
            ) from None
        if not robot.joints:
            raise ConfigError(f"{path} holds no <joint>. Give the URDF of an arm.")
        self.collisions: dict[str, list[Any]] = {}
        for link in robot.links:
            self.collisions.setdefault(link.name, []).extend(link.collisions)
        self.joints: dict[str, Any] = {}
        self._above: dict[str, Any] = {}
        for joint in robot.joints:
            if other := self._above.get(joint.child) or self.joints.get(joint.name):
                raise ConfigError(
                    f"In {path}, {other.name} and {joint.name} have the same name or child. A link "
                    "hangs from one joint, so remove the other."
                )
            self._above[joint.child] = self.joints[joint.name] = joint
        self.links = list(dict.fromkeys([*(j.parent for j in robot.joints), *self._above]))
        if loose := [
            link for link, own in self.collisions.items() if own and link not in self.links
        ]:
            raise ConfigError(f"In {path}, no joint holds {loose[0]}. Add one, or remove the link.")

    def lineage(self, link: str) -> list[Any]:
        """The joints from the root to a link."""
        if link not in self.links:
            raise ConfigError(f"{self.path} has no link {link}. {suggest(link, self.links)}")
        joints: dict[str, Any] = {}
        while link in self._above:
            if link in joints:
                raise ConfigError(f"In {self.path}, {link} hangs from itself. Open the loop.")
            joints[link], link = self._above[link], self._above[link].parent
        return list(joints.values())[::-1]

    def points(self, collision: Any) -> np.ndarray:
        """In the link's frame, (n, 3). Their hull encloses the shape."""
        shape = collision.geometry
        if shape.mesh:
            points = np.concatenate(read_triangles(self.mesh_file(shape.mesh.filename)))
            points = points.reshape(-1, 3) * (1 if shape.mesh.scale is None else shape.mesh.scale)
        elif shape.cylinder:
            points = sphere_fit.cylinder(shape.cylinder.radius, shape.cylinder.length)
        else:
            points = (
                sphere_fit.box(shape.box.size)
                if shape.box
                else sphere_fit.ball(shape.sphere.radius)
            )
        origin = origin_or_identity(collision)
        return points @ origin[:3, :3].T + origin[:3, 3]

    def mesh_file(self, name: str) -> Path:
        inside = name.removeprefix("package://")
        if inside == name:
            places = [self.path.parent / name.removeprefix("file://")]
        else:
            places = [folder / inside for folder in (*self.path.resolve().parents, *_installed())]
            # A download's folder is seldom named after its package.
            places += [folder / inside.partition("/")[2] for folder in _near(self.path)]
        for place in places:
            if place.is_file():
                return place
        raise ConfigError(
            f"{self.path} names the mesh {name}, which is missing: there is no {places[0]}. Put it "
            "there, or source the ROS workspace that has its package."
        )

    def _check_numbers(self, element: Element) -> None:
        for key in _NUMBERS.keys() & element.keys():
            try:
                numbers = [float(word) for word in element.attrib[key].split()]
            except ValueError:
                numbers = []
            counts = (_NUMBERS[key], 1 if key == "scale" else None)
            if len(numbers) not in counts or np.isnan(numbers).any():
                raise ConfigError(
                    f'In {self.path}, <{element.tag} {key}="{element.attrib[key]:.60}"> must hold '
                    f"{counted(_NUMBERS[key], 'number')}, with decimal points and no commas."
                )
            if key == "quat_xyzw":  # Of URDF 1.1.
                if "rpy" in element.attrib or not any(numbers):
                    raise ConfigError(f"In {self.path}, an origin needs one rpy or one unit {key}.")
                element.set("rpy", " ".join(map(repr, rpy_of(rotation_of(numbers)))))


def origin_or_identity(owner: Any) -> np.ndarray:
    return np.eye(4) if owner.origin is None else owner.origin


def disabled_pairs(srdf: Path, urdf: Urdf) -> set[frozenset[str]]:
    root = _parsed(_expanded(srdf, {}) if srdf.suffix == ".xacro" else _text(srdf), srdf)
    pairs = {
        frozenset((e.get("link1", ""), e.get("link2", ""))) for e in root.iter("disable_collisions")
    }
    if not any(pair <= set(urdf.links) for pair in pairs):
        raise ConfigError(f"{srdf} has no <disable_collisions> for the links of {urdf.path}.")
    return pairs


def _text(path: Path) -> str:
    text = read_text(path, max_bytes=MAX_BYTES, error=ConfigError)
    if "<!ENTITY" in text:
        raise ConfigError(f"{path} declares XML entities. Expand them first.")
    return text


def _parsed(text: str, path: Path) -> Element:
    """Without a default namespace, and without the encoding that it was decoded from."""
    if re.search(r"<xacro:|\$\{", re.sub(r"(?s)<!--.*?-->", "", text)):
        raise ConfigError(f"{path} holds macros. To have them run, end its name in .xacro.")
    try:
        root = ElementTree.fromstring(re.sub(r"^\s*<\?xml.*?\?>", "", text))
    except ElementTree.ParseError as error:
        raise ConfigError(f"{path} is not valid XML: {error}.") from None
    namespace = root.tag[: root.tag.find("}") + 1]
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    return root


def _expanded(path: Path, arguments: Mapping[str, str]) -> str:
    _text(path)
    packages = import_extra("xacrodoc", "xacro").packages  # It lets xacro find them without ROS.
    packages.reset()
    packages.walk_up_from(path)
    folders = [*path.resolve().parents, *(d for folder in _near(path) for d in folder.glob("*/"))]
    packages.update_package_cache({folder.name: folder for folder in folders[::-1]})
    try:
        return (
            import_extra("xacro", "xacro").process_file(str(path), mappings=dict(arguments)).toxml()
        )
    except Exception as error:  # A macro can fail in any way.
        cause = getattr(error, "exc", None) or error
        raise ConfigError(f"xacro cannot expand {path}: {cause!s:.400}") from None


def _near(path: Path) -> list[Path]:
    return list(path.resolve().parents)[:_LEVELS]


def _installed() -> Iterator[Path]:
    """Where ROS 1 and ROS 2 keep their packages."""
    for variable, within in {"ROS_PACKAGE_PATH": "", "AMENT_PREFIX_PATH": "share"}.items():
        for root in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(root, within)
