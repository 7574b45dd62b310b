"""The joints and collision spheres of a URDF file. Meshes are never opened."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from etude.data.problems import counted
from etude.errors import ConfigError, suggest
from etude.storage.config_files import MAX_BYTES
from etude.storage.text import read_text

_TYPES = {"continuous": "revolute"} | {name: name for name in ("revolute", "prismatic", "fixed")}


class Urdf:
    """Gives plain values, as a scene's YAML would hold them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, max_bytes=MAX_BYTES, error=ConfigError)
        if "<!ENTITY" in text or re.search(r"<xacro:|\$\{", re.sub(r"(?s)<!--.*?-->", "", text)):
            raise ConfigError(f"{path} holds macros or entities. Expand it first, as with xacro.")
        try:
            # The text is decoded already, whatever encoding its first line declares.
            self.root = ElementTree.fromstring(re.sub(r"^\s*<\?xml.*?\?>", "", text))
        except ElementTree.ParseError as error:
            raise ConfigError(f"{path} is not valid XML: {error}.") from None
        self.above = {self._link(joint, "child"): joint for joint in self.root.findall("joint")}
        if not self.above:
            raise ConfigError(f"{path} holds no <joint>. Give the URDF of an arm.")

    def spheres(self) -> dict[str, list[dict[str, Any]]]:
        """By link. Any other shape is refused, since leaving it out would hide collisions."""
        found: dict[str, list[dict[str, Any]]] = {}
        for link in self.root.findall("link"):
            for collision in link.findall("collision"):
                sphere, name = collision.find("geometry/sphere"), link.get("name", "")
                if sphere is None:
                    raise ConfigError(
                        f"In {self.path}, {name} has a collision shape that is no sphere. Cover "
                        "the arm with spheres, and list them under robot.spheres."
                    )
                center = self._numbers(collision.find("origin"), "xyz", [0, 0, 0])
                [radius] = self._numbers(sphere, "radius", [0])
                found.setdefault(name, []).append({"center": center, "radius": radius})
        return found

    def joints_to(self, links: Collection[str]) -> list[dict[str, Any]]:
        """The joints between the root and some links, each after the one that it hangs from."""
        known = {*self.above, *(self._link(joint, "parent") for joint in self.above.values())}
        chosen: dict[str, None] = {}
        for link in links:
            if link not in known:
                raise ConfigError(f"{self.path} has no link {link}. {suggest(link, known)}")
            lineage: list[str] = []
            while link in self.above:
                if link in lineage:
                    raise ConfigError(f"In {self.path}, {link} hangs from itself. Open the loop.")
                lineage.append(link)
                link = self._link(self.above[link], "parent")
            chosen |= dict.fromkeys(reversed(lineage))
        return [self._joint(self.above[link]) for link in chosen]

    def _joint(self, joint: Element) -> dict[str, Any]:
        name, kind, limit = joint.get("name", ""), joint.get("type", ""), joint.find("limit")
        if kind not in _TYPES or (kind != "fixed" and joint.find("mimic") is not None):
            raise ConfigError(
                f"In {self.path}, {name} must be a revolute, continuous, prismatic or fixed joint "
                "that mimics no other. Cover a gripper's fingers with spheres on its hand."
            )
        values: dict[str, Any] = {"name": name, "type": _TYPES[kind]}
        values |= {end: self._link(joint, end) for end in ("parent", "child")}
        values |= {k: self._numbers(joint.find("origin"), k, [0, 0, 0]) for k in ("xyz", "rpy")}
        if kind == "fixed":
            return values
        values["axis"] = self._numbers(joint.find("axis"), "xyz", [1, 0, 0])
        [values["velocity"]] = self._numbers(limit, "velocity", [0])
        if kind == "continuous":
            return values | {"lower": -math.pi, "upper": math.pi}
        return values | {key: self._numbers(limit, key, [0])[0] for key in ("lower", "upper")}

    def _link(self, joint: Element, end: str) -> str:
        element = joint.find(end)
        if element is None or not element.get("link"):
            raise ConfigError(f"In {self.path}, {joint.get('name')} needs a <{end} link=...>.")
        return element.attrib["link"]

    def _numbers(self, element: Element | None, key: str, default: list[float]) -> list[float]:
        if element is None or key not in element.attrib:
            return default
        try:
            numbers = [float(word) for word in element.attrib[key].split()]
        except ValueError:
            numbers = []
        if len(numbers) != len(default):
            raise ConfigError(
                f'In {self.path}, <{element.tag} {key}="{element.attrib[key]:.60}"> must hold '
                f"{counted(len(default), 'number')}, with decimal points and no commas."
            )
        return numbers
