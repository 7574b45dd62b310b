"""OBJ, MTL and STL text made plain, since trimesh silently drops what is spelled otherwise."""

import re
from collections import Counter
from pathlib import Path

from etude.errors import DataError
from etude.storage.text import decode_text

_TEXTURE = re.compile(r"(?im)^map_kd (?:-[a-z]+(?: (?:on|off|[-+\d.e]+))+ )*(.+)")


def plain_stl(path: Path) -> bytes:
    raw = path.read_bytes()
    # Text read as a count of triangles comes to gigabytes, and binary files may start with `solid`.
    if (size := 84 + 50 * int.from_bytes(raw[80:84], "little")) <= len(raw):
        return raw[:size]
    if "endsolid" not in (text := _plain(raw).lower()).rpartition("\nvertex")[2]:
        raise DataError(f"{path} is truncated, or no STL file. Export it again.")
    return "\n".join(["solid", *re.findall(r"(?m)^vertex .*", text), "endsolid"]).encode()


def plain_obj(path: Path, missing: list[str]) -> tuple[bytes, dict[str, bytes]]:
    """The text, and its materials and textures by name. Those not found are added to `missing`."""
    text, seen = _plain(path.read_bytes()), Counter[str]()
    names = re.findall(r'(?i)\S.*?(?:\.mtl"?|$)', " ".join(re.findall("\nmtllib (.*)", text)))
    materials = ""
    for name in names:
        folder = re.sub(r"[^/\\]*$", "", name.strip('"')).replace("\\", "/")
        materials += _TEXTURE.sub(rf"map_Kd {folder}\1", _plain(_asset(path, name, missing)))
    assets = {name: _asset(path, name, missing) for name in {*_TEXTURE.findall(materials)}}
    assets["all"] = re.sub(r"(?im)^kd (\S+)$", r"Kd \1 \1 \1", materials).encode()

    def absolute(line: re.Match[str]) -> str:
        """A negative index counts back from its line, but trimesh counts from the file's end."""
        seen[line[1]] += 1
        corners = [zip(c.split("/"), ("v", "vt", "vn"), strict=False) for c in line[2].split()]
        fixed = ([str(seen[k] + 1 + int(n)) if "-" in n else n for n, k in c] for c in corners)
        return " ".join(["f", *map("/".join, fixed)]) if line[1] == "f" else line[0]

    if re.search(r"\nf .*-", text):
        text = re.sub(r"(?m)^(v[tn]?|f) (.*)", absolute, text)
    return f"mtllib all{text}".encode(), assets


def _asset(mesh: Path, name: str, missing: list[str]) -> bytes:
    """Exporters write their own machine's paths, so any ending that lies beside the mesh counts."""
    parts = [part for part in re.split(r"[/\\:]+", name.replace('"', "")) if part.strip(".")]
    for ending in ("/".join(parts[first:]) for first in range(len(parts))):
        any_case = re.sub(r"[\w[*?]", lambda c: f"[{c[0]}{c[0].swapcase()}]", ending)
        exact = mesh.parent / ending
        for file in filter(Path.is_file, [exact] if exact.exists() else mesh.parent.glob(any_case)):
            return file.read_bytes()
    missing.append(name)
    return b""


def _plain(raw: bytes) -> str:
    """Without comments, continued lines, spare blanks, or the decimal commas of some locales."""
    text = re.sub(r"(?m)(^| )#.*|(?<=[\d ])\\\n", " ", decode_text(raw).replace("\t", " "))
    text = re.sub("  +", " ", f"\n{text}\n").replace("\n ", "\n").replace(" \n", "\n")
    return re.sub(r"(?i)\n(v[tn]?|vertex|kd) .*,.*", lambda line: line[0].replace(",", "."), text)
