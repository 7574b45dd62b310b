import csv

import numpy as np
import pytest
import trimesh
from PIL import Image

import etude
from etude.errors import DataError
from etude.families.elevation.rendering import raster
from etude.families.elevation.rendering.mesh import Mesh, Part
from etude.families.elevation.rendering.mesh_files import read_mesh
from etude.families.elevation.rendering.view import render
from tests.families.elevation.boxes import BLUE, RED, box, share_of, write_boxes


def view(mesh, elevation, azimuth=30, size=48):
    return render(mesh, elevation, azimuth, size, np.random.default_rng(0))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_each_pixel_sees_the_nearest_triangle_over_it():
    rng, size = np.random.default_rng(0), 16
    (x, y), nearness = rng.uniform(-6, size + 6, (2, 3, 12)), rng.uniform(0.2, 1, (3, 12))
    rows, columns = np.divmod(np.arange(size * size), size)
    corners = np.stack([x, y, np.ones_like(x)]).transpose(2, 0, 1)
    weights = np.linalg.solve(corners, np.stack([columns, rows, np.ones_like(rows)]))
    weights = np.where(
        (weights >= 0).all(axis=1, keepdims=True), weights * nearness.T[..., None], 0
    )
    near = weights.sum(axis=1)

    hits = raster.rasterise(x, y, nearness, size)
    assert hits.pixels.tolist() == np.flatnonzero(near.any(axis=0)).tolist()
    assert hits.triangles.tolist() == near.argmax(axis=0)[hits.pixels].tolist()
    expected = weights[hits.triangles, :, hits.pixels] / near[hits.triangles, hits.pixels, None]
    np.testing.assert_allclose(hits.weights, expected, atol=1e-5)


@pytest.mark.parametrize("elevation", [-20, 10, 45, 70])
def test_a_level_disc_is_flattened_by_the_sine_of_the_elevation(elevation):
    # A speck far away makes the disc small, and so takes the perspective out of it.
    disc, speck = trimesh.creation.cylinder(1, 1e-4).triangles, np.full((2, 3, 3), 3.0)
    covered = view(Mesh([Part(disc), Part(speck * [[[1]], [[-1]]])]), elevation, size=600)[..., 3]
    aspect = covered.any(axis=1).sum() / covered.any(axis=0).sum()
    assert aspect == pytest.approx(abs(np.sin(np.radians(elevation))), abs=0.015)


@pytest.mark.parametrize(
    ("name", "up", "stated"),
    [
        ("a.glb", (0, 1, 0), None),
        ("a.obj", (0, 0, 1), None),
        ("a.OBJ", (0, 1, 0), "y"),
        ("a.ply", (-1, 0, 0), "-x"),
    ],
)
def test_from_above_the_lid_shows_in_the_upper_half(tmp_path, name, up, stated):
    box(up=up).export(tmp_path / name)
    mesh = read_mesh(tmp_path / name, stated)
    above, below = view(mesh, 40), view(mesh, -40)
    assert share_of(RED, above[:24]) > 0.6 > 0.1 > share_of(RED, above[24:])
    assert share_of(BLUE, below[24:]) > 0.6
    assert share_of(BLUE, above) == share_of(RED, below) == 0


@pytest.mark.parametrize("suffix", [".obj", ".glb"])
def test_a_texture_is_neither_mirrored_nor_upside_down(tmp_path, suffix):
    texture = Image.new("RGB", (8, 8), BLUE[:3])
    texture.paste(RED[:3], (0, 0, 4, 4))
    places = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    wall = trimesh.Trimesh(np.pad(places, [(0, 0), (1, 0)]), [[0, 1, 2], [0, 2, 3]])
    wall.visual = trimesh.visual.TextureVisuals(places, image=texture)
    wall.export(tmp_path / f"wall{suffix}")
    picture = view(read_mesh(tmp_path / f"wall{suffix}", "z"), 0, azimuth=0)
    assert (share_of(RED, picture[:24, :24]), share_of(BLUE, picture[:, 24:])) == (1, 1)


@pytest.mark.parametrize("kind", ["obj", "stl_ascii"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_text_mesh_reads_however_it_was_saved(tmp_path, kind, encoding):
    shape, path = trimesh.creation.box((1, 2, 3)), tmp_path / f"a.{kind[:3]}"
    text = shape.export(file_type=kind).replace("solid", "solid é").replace("#", "# é")
    path.write_bytes(text.replace(" ", "\t").replace("\n", "\r\n ").encode(encoding))
    np.testing.assert_allclose(read_mesh(path).corners, Mesh([Part(shape.triangles)]).corners)


SQUARES = [f"v 0 0 {z}\nv 1.5 0 {z}\nv 1.5 1 {z}\nv 0 1 {z}\n" for z in (0, 2)]
OBJ = f"mtllib a.mtl\n{SQUARES[0]}vt 0 0\nusemtl é\nf 1/1 2/1 3/1\n{SQUARES[1]}usemtl b\nf 5 6 8\n"
MTL = "newmtl é\nmap_Kd maps/red.png\nnewmtl b\nKd 0.2 0.2 0.2\n"


def write_obj(folder, obj=OBJ, mtl=MTL, encoding="utf-8"):
    (folder / "maps").mkdir(parents=True)
    for name in ("maps/red.png", "red 2.png"):
        Image.new("RGB", (4, 4), RED[:3]).save(folder / name)
    (folder / "a.mtl").write_text(mtl, encoding)
    (folder / "a.obj").write_text(obj, encoding)
    return folder / "a.obj"


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        *(("\n", "\r\n", encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        ("1/1 2/1 3/1", "-4/-1 -3/-1 -2/-1", "utf-8"),
        ("1.5", "1,5", "utf-8"),
        ("0.2", "0,2", "utf-8"),
        ("Kd 0.2 0.2 0.2", "Kd 0.2", "utf-8"),
        (" 2\n", " 2 # top\n", "utf-8"),
        ("5 6 8", "5 6 \\\n 8 # lid", "utf-8"),
        ("mtllib a.mtl", "# The mtllib is below\nmtllib .\\A.MTL", "utf-8"),
        ("mtllib a.mtl", "# From C:\\Models\\\nmtllib a.mtl", "utf-8"),
        ("mtllib a.mtl", "mtllib a.mtl a.mtl", "utf-8"),
        ("maps/red.png", "Maps\\Red.PNG", "utf-8"),
        ("maps/red.png", '"C:\\Users\\Ada\\red 2.png"', "utf-8"),
        ("maps/red.png", "-s 1 1 1 -clamp on red 2.png", "utf-8"),
    ],
)
def test_an_obj_keeps_its_shape_and_colours_however_it_was_written(tmp_path, old, new, encoding):
    texts, missing = (text.replace(old, new) for text in (OBJ, MTL)), []
    mesh = read_mesh(write_obj(tmp_path, *texts, encoding), missing=missing)
    textured, plain = sorted(mesh.parts, key=lambda part: part.texture is None)
    assert textured.corners.tolist() == [[[0, 0, 0], [1.5, 0, 0], [1.5, 1, 0]]]
    assert plain.corners.tolist() == [[[0, 0, 2], [1.5, 0, 2], [0, 1, 2]]]
    assert ((textured.texture == RED[:3]).all(), missing) == (True, [])
    np.testing.assert_allclose(plain.colors, 0.2)


def test_a_texture_that_is_absent_or_outside_the_folder_is_named(cli, tmp_path):
    write_obj(tmp_path / "meshes/a", mtl=MTL.replace("maps/red.png", "../blue.png"))
    write_obj(tmp_path / "meshes/b").with_suffix(".mtl").unlink()
    Image.new("RGB", (4, 4), BLUE[:3]).save(tmp_path / "meshes/blue.png")
    flags = ["--meshes", tmp_path / "meshes", "--out", tmp_path / "data", "--size", 16]
    done = cli("collect", "views", *flags, "--count", 1)
    assert (done.code, "../blue.png for" in done.err, "a.mtl for" in done.err) == (0, True, True)
    assert ("leaves out 1 mesh." in done.err, "1 view of 1 object in" in done.out) == (True, True)


def test_a_damaged_texture_is_named_and_a_vast_mesh_refused(tmp_path):
    path, missing = write_obj(tmp_path), []
    (tmp_path / "maps/red.png").write_bytes(b"no image")
    read_mesh(path, missing=missing)
    assert missing == ["maps/red.png"]
    with path.open("r+b") as file:
        file.truncate(500_000_001)
    with pytest.raises(DataError, match="limit of 500 MB"):
        read_mesh(path)


def test_an_stl_may_have_any_name_and_padding_but_must_be_whole(tmp_path):
    shape, path = trimesh.creation.box((1.5, 2, 3)), tmp_path / "a.stl"
    binary, text = shape.export(file_type="stl"), shape.export(file_type="stl_ascii")
    named = text.replace("solid", "solid vertex clamp")
    for content in (binary + b"\0\0", named.upper().encode(), text.replace(".", ",").encode()):
        path.write_bytes(content)
        np.testing.assert_allclose(read_mesh(path).parts[0].corners, shape.triangles)
    for content in (binary[:-60], text[:-200].encode()):
        path.write_bytes(content)
        with pytest.raises(DataError, match="truncated"):
            read_mesh(path)


def test_views_depend_on_the_seed_and_not_on_the_threads(cli, tmp_path):
    for name, flags in {"a": ["--threads", 1], "b": ["--threads", 3], "c": ["--seed", 1]}.items():
        done = cli(
            "collect", "views", "--out", tmp_path / name, "--count", 38, "--size", 24, *flags
        )
        assert done.code == 0
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    first, other = (etude.open_dataset(tmp_path / name) for name in "ac")
    assert (first.format, sum(map(len, first)), first.problems) == ("views", 38, [])
    assert not {episode.id for episode in first} & {episode.id for episode in other}
    assert all(picture.min() < 255 for episode in first for picture in episode["image"][:])


def test_readable_meshes_share_all_the_views(cli, tmp_path):
    meshes = write_boxes(tmp_path / "meshes", 3)
    (meshes / "torn.glb").write_bytes(b"glTF")
    (meshes / "points.obj").write_text("v 0 0 0\n")
    flags = ["--count", 7, "--size", 16, "--together", "box-[01]", "--elevations", -5, 5]
    done = cli("collect", "views", "--meshes", meshes, "--out", tmp_path / "data", *flags)
    assert (done.code, "torn.glb" in done.err, "points.obj" in done.err) == (0, True, True)
    rows = list(csv.DictReader((tmp_path / "data/metadata.csv").read_text().splitlines()))
    assert [row["group"] for row in rows] == ["box-0"] * 5 + ["box-2"] * 2
    assert all(abs(float(row["elevation"])) <= 5 for row in rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--out", "."], "nothing is overwritten"),
        (["--out", "new", "--meshes", "absent"], "no file or folder absent"),
        (["--out", "new", "--meshes", "."], "holds no file ending in .obj"),
        (["--out", "new", "--together", "cups"], "fits no object"),
        (["--out", "new", "--elevations", 50, 10], "rising order"),
    ],
)
def test_mistakes_write_nothing(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    done = cli("collect", "views", *flags)
    assert (done.code, message in done.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
