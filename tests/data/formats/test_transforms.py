"""NeRF's and nerfstudio's cameras as elevations."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import etude
from etude.data.config import DataConfig
from etude.data.read_config import ReadConfig
from etude.data.split import open_corpus
from etude.errors import DataError
from tests.data.formats.test_views import angles
from tests.data.shard_writers import picture


def frame(file, elevation, azimuth=0, tilt=0):
    """Unturned, a camera looks straight down."""
    turn = Rotation.from_euler("xzx", [90 - elevation, azimuth, tilt], degrees=True).as_matrix()
    matrix = np.vstack([np.column_stack([turn, 4 * turn[:, 2]]), [0, 0, 0, 1]])
    return {"file_path": file, "transform_matrix": matrix.tolist()}


def write(folder, name, frames, encoding="utf-8"):
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(3):
        (folder / f"images/r.{number}.png").write_bytes(picture(number))
    (folder / name).write_text(json.dumps({"frames": frames}), encoding)
    return folder / name


def test_a_folder_is_one_object_whatever_its_files_are_called(tmp_path):
    write(tmp_path / "lego", "transforms_train.json", [frame("./images/r.0", 47)])
    write(tmp_path / "lego", "transforms_val.json", [frame("images\\r.1", -5, 99)], "utf-16")
    lone = write(tmp_path / "mug", "transforms.json", [frame("images/r.2.png", 9), frame("x", 1)])
    dataset = etude.open_dataset(tmp_path)
    assert angles(dataset) == {"lego": {0: 47, 1: -5}, "mug": {2: 9}}
    assert "Left out 1 frame" in str(*dataset.problems)
    assert angles(etude.open_dataset(lone)) == {"mug": {2: 9}}
    for plain in (ReadConfig(transforms=False), ReadConfig(views=False)):
        assert etude.open_dataset(tmp_path / "mug", plain).format != "views"


@pytest.mark.parametrize("tilt", [20, 90, 180])
def test_a_world_whose_z_is_not_up_stops_only_an_elevation_model(tmp_path, tilt):
    frames = [frame(f"images/r.{n}", 30, 60 + 120 * n, tilt) for n in range(3)]
    config = DataConfig(data=(str(write(tmp_path, "transforms.json", frames)),))
    assert len(open_corpus(config, ["cameras"]).datasets[0]) == 1
    with pytest.raises(DataError, match="z cannot be up"):
        open_corpus(config, ["views"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transform_matrix": [1, 2]}, "Frame 0 of"),
        ({"transform_matrix": [[0] * 4] * 4}, "Frame 0 of"),
        ({"file_path": None}, "Frame 0 of"),
        ({"file_path": "../r.0.png"}, "outside the data set"),
        ({"file_path": "absent"}, "lists no image that is there"),
    ],
)
def test_a_faulty_frame_is_named(tmp_path, change, message):
    write(tmp_path, "transforms.json", [frame("images/r.0", 30) | change])
    with pytest.raises(DataError, match=message):
        etude.open_dataset(tmp_path)
