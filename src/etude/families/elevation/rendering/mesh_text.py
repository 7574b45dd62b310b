"""OBJ, MTL and STL files as exporters and people write them, in the plain form that trimesh needs.

It searches the text for keywords, wherever they stand, and drops what it cannot find in silence.
"""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from etude.data.files.paths import entries, file_fault, inside
from etude.data.formats.folders.listing import comparable
from etude.errors import DataError
from etude.storage.text import decode_text

_STL_HEADER, _STL_TRIANGLE = 84, 50
_LIBRARY = "materials.mtl"
_POINTS = ("v", "vt", "vn")
_TEXTURE_OPTION = re.compile(r"-[a-z]+( (on|off|[-+\d.,e]+)(?= ))+ ", re.I)


def plain_stl(path: Path) -> bytes:
    raw = path.read_bytes()
    size = _STL_HEADER + _STL_TRIANGLE * int.from_bytes(raw[80:_STL_HEADER], "little")
    # Text read as a count comes to hundreds of megabytes, and binary files may start with `solid`.
    if _STL_HEADER < size <= len(raw) and (size == len(raw) or not _is_text_stl(raw)):
        return raw[:size]
    corners, is_whole = [], size == len(raw)
    for key, *rest in _lines(raw):
        if key.lower() == "vertex":
            corners.append(f"vertex {_numbers(rest)}")
        is_whole = key.lower() == "endsolid" or (is_whole and key.lower() != "vertex")
    if not is_whole:
        raise DataError(f"{path} is truncated, or no STL file. Export it again.")
    return "\n".join(["solid", *corners, "endsolid"]).encode()


class Obj:
    """An OBJ file with its materials, which must lie within its own folder."""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self.assets: dict[str, bytes] = {}
        """The materials and textures, by the names that `content` knows them by."""
        self.missing: list[str] = []
        """Those that could not be found or read, by the file's names for them."""
        lines, materials = [f"mtllib {_LIBRARY}"], list[str]()
        counts = dict.fromkeys(_POINTS, 0)
        for key, *rest in _lines(path.read_bytes()):
            if key in counts:
                counts[key] += 1
                lines.append(f"{key} {_numbers(rest)}")
            elif key == "f":
                lines.append(f"f {_face(rest, counts)}")
            elif key == "mtllib":
                materials += self._libraries(rest)
            elif key in ("usemtl", "o", "g", "s"):
                lines.append(" ".join([key, *rest]))
        self.content = "\n".join(lines).encode()
        self.assets[_LIBRARY] = "\n".join(materials).encode()

    def _libraries(self, words: list[str]) -> Iterator[str]:
        """The line holds one name, perhaps with spaces in it, or several."""
        for name in re.split(r'(?i)(?<=\.mtl)"? ', " ".join(words)):
            if library := self._find(name, self.folder):
                yield from self._materials(library)
            else:
                self.missing.append(name)

    def _materials(self, library: Path) -> Iterator[str]:
        for key, *rest in _lines(library.read_bytes()):
            if key.lower() == "newmtl":
                yield " ".join([key, *rest])
            elif key.lower() == "kd" and rest:
                yield f"Kd {_numbers(rest if len(rest) > 1 else rest * 3)}"
            elif key.lower() == "map_kd" and rest:
                name = " ".join(rest)
                while option := _TEXTURE_OPTION.match(name):
                    name = name[option.end() :]
                if texture := self._find(name, library.parent) or self._find(name, self.folder):
                    alias = ascii(str(texture))
                    if alias not in self.assets:
                        self.assets[alias] = texture.read_bytes()
                    yield f"map_Kd {alias}"
                else:
                    self.missing.append(name)

    def _find(self, name: str, start: Path) -> Path | None:
        """As Windows would, or else by its last part, since exporters write their own paths."""
        name = posixpath.normpath(name.strip('"').replace("\\", "/"))
        for relative in (name, posixpath.basename(name)):
            try:
                found = inside(start, relative, "")
                if file_fault(found):
                    found = _in_any_case(start, relative)
            except DataError:
                continue
            if not file_fault(found):
                return found
        return None


def _in_any_case(path: Path, relative: str) -> Path:
    for part in relative.split("/"):
        names = (name.rstrip("/") for name in entries(path))
        path /= next((name for name in names if comparable(name) == comparable(part)), part)
    return path


def _is_text_stl(raw: bytes) -> bool:
    return "facet" in decode_text(raw[:1024]).lower()


def _lines(raw: bytes) -> Iterator[list[str]]:
    """The words of each line that has any. A backslash continues a line, unless it ends a path."""
    text = re.sub(r"\\\n(?<=[\d \t]\\\n)", " ", decode_text(raw))
    return filter(None, map(str.split, text.split("\n")))


def _numbers(words: list[str]) -> str:
    """Spaces part them, so a comma is a decimal one, from an exporter that obeys the locale."""
    text = " ".join(words).partition("#")[0]
    return re.sub(r",(?=\d)", ".", text) if "," in text else text


def _face(words: list[str], counts: dict[str, int]) -> str:
    """A negative index counts back from this line, but trimesh counts from the end of the file."""
    text = " ".join(words).partition("#")[0]
    if "-" not in text:
        return text
    return " ".join(
        "/".join(
            str(count + 1 + int(index)) if index.startswith("-") else index
            for index, count in zip(corner.split("/"), counts.values(), strict=False)
        )
        for corner in text.split()
    )
