"""Pictures with their elevations: in a table, and as G-Objaverse's folders and parquet."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etude.data.config import DataConfig
from etude.data.formats import open_dataset
from etude.data.formats.shard_lists import ShardFile
from etude.data.read_config import ReadConfig
from etude.data.split import open_corpus, open_split
from etude.errors import BadSampleError, DataError
from tests.data.shard_writers import number_of, picture

USED = [*range(24), *range(27, 39)]


def folder_with(root, files, table, encoding="utf-8"):
    for number, name in enumerate(files):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(picture(number))
    (root / "angles.csv").write_bytes(table.encode(encoding))
    return root


def angles(dataset):
    """By object, the number that each picture shows and its elevation."""
    return {
        each.id: dict(zip(map(number_of, each["image"][:]), each["elevation"][:], strict=True))
        for each in dataset
    }


def pose(degrees):
    up = math.radians(degrees)
    origin = [-1.2 * math.cos(up), 1.6 * math.cos(up), 2 * math.sin(up)]
    return json.dumps({"x": [1, 0, 0], "origin": origin}).encode()


@pytest.mark.parametrize(
    ("table", "encoding"),
    [
        ("file_name,elevation,object\nb.png,-7.5,mug\na.png,30,mug\nc.png,0,7\n", "utf-8"),
        ("Shots\n\nObject;File;Elevation (°)\nmug;a.png;30\nmug;b.png;-7,5\n7;c.png;0", "utf-16"),
        ("path\tcamera_elev_deg\tuid\na.png\t30°\tmug\nb.png\t−7.5 deg\tmug\nc.png\t0\t7", "utf-8"),
        (
            "image,elevation_rad,object\na.png,.5235988,mug\nb.png,-.1308997,mug\nc.png,0,7",
            "cp1252",
        ),
    ],
)
def test_a_table_reads_however_it_was_typed(tmp_path, table, encoding):
    folder_with(tmp_path, ["a.png", "b.png", "c.png"], table, encoding)
    for source in (tmp_path, tmp_path / "angles.csv"):
        dataset = open_dataset(source)
        assert angles(dataset) == {"mug": pytest.approx({0: 30, 1: -7.5}), "7": {2: 0}}
        assert (dataset.format, dataset.problems) == ("views", [])


def test_names_that_look_alike_are_one_object(tmp_path):
    table = "file,elevation,object\na.png,1,caf\u00e9 mug\nb.png,2,cafe\u0301\u00a0mug"
    assert len(open_dataset(folder_with(tmp_path, ["a.png", "b.png"], table))) == 1


def test_names_that_are_the_same_number_are_two_objects(tmp_path):
    table = "file,elevation,object\na.png,10,007\nb.png,20,7"
    dataset = open_dataset(folder_with(tmp_path, ["a.png", "b.png"], table))
    assert angles(dataset) == {"007": {0: 10}, "7": {1: 20}}


def test_rows_without_a_usable_angle_are_counted_and_left_out(tmp_path):
    table = "file,elevation,object\na.png,10,x\nb.png,,x\nc.png,135,x\nd.png,1O,x\nlost.png,5,x"
    dataset = open_dataset(folder_with(tmp_path, [f"{name}.png" for name in "abcd"], table))
    assert angles(dataset) == {"x": {0: 10}}
    missing, unusable = map(str, dataset.problems)
    assert ("lost.png" in missing, "Left out 3 views" in unusable) == (True, True)


@pytest.mark.parametrize(
    ("files", "objects", "warns"),
    [
        (["mug/1.png", "mug/2.png", "pan/1.png"], ["mug", "pan"], False),
        (["mug_e10_a5.png", "mug_e20_a9.png", "pan3.png"], ["mug", "pan"], True),
        (["img_1.png", "img_2.png"], ["img_1.png", "img_2.png"], True),
    ],
)
def test_without_their_column_objects_are_told_from_the_paths(tmp_path, files, objects, warns):
    table = "file,elevation\n" + "".join(f"{name},20\n" for name in files)
    dataset = open_dataset(folder_with(tmp_path, files, table))
    assert ([episode.id for episode in dataset], bool(dataset.problems)) == (objects, warns)


@pytest.mark.parametrize("columns", ["elevation,action", "elevation_m,x", "sun_elevation,x"])
def test_other_tables_with_such_a_word_are_read_as_before(tmp_path, columns):
    table = f"file,{columns}\n0.png,5,1\n1.png,6,2\n"
    assert open_dataset(folder_with(tmp_path, ["0.png", "1.png"], table)).format == "images"


def test_angles_that_may_be_radians_stop_only_an_elevation_model(tmp_path):
    config = DataConfig(data=(str(folder_with(tmp_path, ["a.png"], "file,elev\na.png,0.5")),))
    assert len(open_corpus(config, ["cameras"]).datasets[0]) == 1
    with pytest.raises(DataError, match="elevation_radians or elevation_degrees"):
        open_corpus(config, ["views"])


def test_two_elevations_for_one_image_are_refused(tmp_path):
    folder_with(tmp_path, ["a.png"], "file,elevation\na.png,10\na.png,20")
    with pytest.raises(DataError, match="each time with another elevation"):
        open_corpus(DataConfig(data=(str(tmp_path),)), ["views"])


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    root = tmp_path_factory.mktemp("gobjaverse")
    for name in ("0/10010", "0/10011", "1/15000"):
        for view in range(40):
            (folder := root / name / f"campos_512_v4/{view:05d}").mkdir(parents=True)
            (folder / f"{view:05d}.png").write_bytes(picture(view))
            for kind in ("albedo.png", "mr.png", "nd.exr"):
                (folder / f"{view:05d}_{kind}").write_bytes(picture(99))
            (folder / f"{view:05d}.json").write_bytes(pose(view - 5))
    (root / "1/15000/campos_512_v4/00002/00002.json").unlink()
    (root / "1/15000/campos_512_v4/00003/00003.json").write_text('{"origin": [0, 0, 0]}')
    return root


def test_a_camera_above_the_object_is_positive_in_g_objaverse(downloaded):
    dataset = open_dataset(downloaded)
    assert [episode.id for episode in dataset] == ["0/10010", "0/10011", "1/15000"]
    assert angles(dataset[:1])["0/10010"] == pytest.approx({n: n - 5 for n in USED}, abs=1e-4)
    assert [each.group for each in open_dataset(downloaded / "0")] == ["10010", "10011"]
    for view, message in {2: "No such file", 3: "no camera position"}.items():
        with pytest.raises(BadSampleError, match=message):
            dataset[2]["elevation"][view]


def test_inspect_neither_counts_nor_warns_of_albedo_and_material_maps(cli, downloaded):
    for source, objects in {"0": 2, "0/10010": 1, "0/10010/campos_512_v4": 1}.items():
        found = json.loads(cli("inspect", downloaded / source, "--json").out)
        assert found["steps"] == 36 * objects
        assert all("is blank" in warning for warning in found["warnings"])  # As these images are.


def write_objects(path, count, absent=()):
    columns = {"__key__": [f"0/{n}" for n in range(count)]}
    for view in range(40):
        columns[f"{view:05d}.png"] = [None if view == n else picture(view) for n in range(count)]
        columns[f"{view:05d}.json"] = [pose(view - 5)] * count
        columns[f"{view:05d}_nd.png"] = [picture(9) + np.random.bytes(20_000) for _ in range(count)]
    table = pa.table(columns).drop_columns(list(absent))
    pq.write_table(table, path, row_group_size=2, write_statistics=False)


def test_parquet_gives_the_same_and_leaves_the_other_columns_unread(tmp_path, monkeypatch):
    write_objects(path := tmp_path / "GObjaverse-train-280k-0.parquet", 4)
    write_objects(tmp_path / "GObjaverse-train-280k-1.parquet", 1, ["00007.png", "00007.json"])
    write_objects(tmp_path / "GObjaverse-val-0.parquet", 1)
    touched, read = [], ShardFile.read

    def watched(file, start, count):
        touched.extend([start] * (file.location == str(path) and start + count < file.size - 8))
        return read(file, start, count)

    monkeypatch.setattr(ShardFile, "read", watched)
    found = list(angles(open_dataset(tmp_path)).values())
    lacking = [{0}, {1}, {2}, {3}, {0, 7}]
    assert found == [
        pytest.approx({n: n - 5 for n in USED if n not in lost}, abs=1e-4) for lost in lacking
    ]
    groups = map(pq.read_metadata(path).row_group, range(2))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    columns = {c.dictionary_page_offset or c.data_page_offset: c.path_in_schema for c in chunks}
    assert {columns[start][5:] for start in touched} == {".png", ".json"}

    split = open_split(DataConfig(data=(str(tmp_path),), val_fraction=0.4), ["views"])
    assert [len(side.datasets[0]) for side in (split.train, split.val)] == [3, 2]


def test_inspect_tells_of_elevations_wherever_they_are(cli, downloaded, tmp_path):
    for name in ("table", "parquet"):
        (tmp_path / name).mkdir()
    table = "file,elev,object,group\na.png,9,x,g\nb.png,-5.5,y,g\nc.png,95,y,g"
    folder_with(tmp_path / "table", ["a.png", "b.png", "c.png"], table)
    write_objects(tmp_path / "parquet/a.parquet", 2)
    flags = ["--count", 6, "--size", 16, "--elevations", 20, 20]
    cli("collect", "views", "--out", tmp_path / "rendered", *flags)
    for source, expected in {
        tmp_path / "table": [2, 2, 1, -5.5, 9],
        tmp_path / "parquet": [70, 2, 2, -5, 33],
        tmp_path / "rendered": [6, 2, 2, 20, 20],
        downloaded / "0": [72, 2, 2, -5, 33],
    }.items():
        found = json.loads(cli("inspect", source, "--json").out)["elevations"]
        assert [found[key] for key in ("views", "objects", "groups", "min", "max")] == expected
    printed = cli("inspect", tmp_path / "table").out
    for words in ("2 views, from -5.5° to 9°", "2, in 1 group: x, y", "Left out 1 view"):
        assert words in printed


@pytest.mark.parametrize(("heading", "warns"), [("elevation", True), ("sun_elevation", False)])
def test_pictures_without_usable_elevations_still_pass_inspection(cli, tmp_path, heading, warns):
    folder_with(tmp_path, ["a.png"], f"file,{heading}\na.png,270\n")
    found = json.loads(cli("inspect", tmp_path, "--json").out)
    assert (found["elevations"], found["errors"]) == (None, [])
    assert any("from -90 to 90" in warning for warning in found["warnings"]) == warns


def test_every_model_reads_them_by_object_unless_told_not_to(downloaded, tmp_path):
    for name in ("table", "parquet"):
        (tmp_path / name).mkdir()
    folder_with(tmp_path / "table", ["a.png", "b.png"], "file,elev,object\na.png,9,x\nb.png,5,x")
    write_objects(tmp_path / "parquet/a.parquet", 1)
    sources = (tmp_path / "table", tmp_path / "parquet", downloaded / "0/10010")
    configs = (
        DataConfig(data=tuple(map(str, sources)), read=ReadConfig(views=views))
        for views in (False, True)
    )
    plain, views = (
        [(data.format, len(data[0])) for data in open_corpus(config, ["cameras"]).datasets]
        for config in configs
    )
    assert plain == [("images", 1), ("image-parquet", 39), ("images", 1)]
    assert views == [("views", 2), ("image-parquet", 35), ("g-objaverse", 36)]
