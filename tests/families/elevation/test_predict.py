import json

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import etude
from etude.data.files.images import composite
from etude.errors import DataError
from etude.families.elevation.framing import square
from etude.families.elevation.rendering.mesh_files import read_mesh
from etude.families.elevation.rendering.view import render
from tests.families.elevation.boxes import BLUE, RED, box, share_of


@pytest.fixture(scope="module")
def model(box_run):
    return etude.load(box_run, "cpu")


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    """RGBA, of a box that was never trained on."""
    path = tmp_path_factory.mktemp("box") / "box.ply"
    box().export(path)
    rng = np.random.default_rng(1)
    return {angle: render(read_mesh(path), angle, 30, 64, rng) for angle in (60, -28)}


def test_a_picture_from_above_is_positive(cli, box_run, views, tmp_path):
    assert share_of(RED, views[60]) > 0.4 > share_of(BLUE, views[60]) == 0
    for name, angle in {"above.png": 60, "below.png": -28}.items():
        Image.fromarray(views[angle]).save(tmp_path / name)
    done = cli("elevation", box_run, tmp_path, "--json")
    above, below = json.loads(done.out)
    assert (done.code, above["path"]) == (0, str(tmp_path / "above.png"))
    assert above["degrees"] > 40 > -10 > below["degrees"]
    assert above["interval"][0] <= above["degrees"] <= above["interval"][1]


def test_every_way_of_saving_a_picture_gives_one_answer(model, views, tmp_path):
    rgba, rgb = views[60], composite(views[60])
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    Image.fromarray(rgba).save(tmp_path / "alpha.png")
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "turned.png", exif=sideways)
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "turned.tif", exif=sideways)
    Image.fromarray(np.pad(rgba, [(3, 0), (90, 20), (0, 0)])).save(tmp_path / "wide.png")
    Image.fromarray(rgb).save(tmp_path / "misnamed.jpg", "bmp")
    files = sorted(tmp_path.iterdir())
    with Image.open(tmp_path / "turned.png") as opened:
        arrays = [
            rgb,
            rgba,
            rgb / 255,
            rgb.astype(np.uint16) * 257,
            torch.from_numpy(rgb).movedim(2, 0),
        ]
        found = model.predict([*arrays, *files, files[0].read_bytes(), opened])
    np.testing.assert_allclose(found.degrees, found.degrees[0], atol=1e-3)

    turned = Image.fromarray(np.rot90(rgb))
    turned.save(tmp_path / "turned.jpg", exif=sideways, quality=95, subsampling=0)
    lossy, unturned = model.predict([tmp_path / "turned.jpg", turned]).degrees - found.degrees[0]
    assert abs(lossy) < 3
    assert abs(unturned) > 0.01


def test_grey_is_the_same_in_8_and_16_bits_and_as_a_palette(model, views, tmp_path):
    grey = composite(views[60])[..., 0]
    Image.fromarray(grey).save(tmp_path / "8.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    found = model.predict([np.dstack([grey] * 3), grey, *tmp_path.iterdir()])
    np.testing.assert_allclose(found.degrees, found.degrees[0], atol=1e-3)


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("shape", [(20, 80), (1200, 4800)])
def test_a_picture_that_is_not_square_is_padded_and_not_stretched(shape, trim):
    dark = square(np.zeros((*shape, 3), np.uint8), 112, trim=trim)[0] < 0.5
    assert dark.any(dim=0).sum() / dark.any(dim=1).sum() == pytest.approx(4, rel=0.05)


def test_one_unreadable_file_does_not_lose_the_other_answers(cli, box_run, model, views, tmp_path):
    Image.fromarray(views[60]).save(good := tmp_path / "good.png")
    (tmp_path / "torn.png").write_bytes(good.read_bytes()[:200])
    (tmp_path / "notes.jpg").write_text("not a picture")
    paths = [tmp_path / name for name in ("torn.png", "good.png", "absent.png", "notes.jpg")]
    done = cli("elevation", box_run, *paths, "--json")
    answers = json.loads(done.out)
    assert [answer["path"] for answer in answers] == list(map(str, paths))
    assert [answer["degrees"] is None for answer in answers] == [True, False, True, True]
    assert answers[1]["degrees"] == pytest.approx(model.predict(good).degrees[0], abs=1e-3)
    assert (done.code, "3 of 4 images" in done.err, "absent.png" in done.err) == (2, True, True)
    with pytest.raises(DataError, match=r"torn\.png is damaged"):
        model.predict(paths)


def test_no_name_loses_the_other_answers(cli, box_run, views, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(views[60]).save("~draft.png")
    done = cli("elevation", box_run, "~draft.png", "x" * 300, ".", "--json")
    assert [answer["degrees"] is None for answer in json.loads(done.out)] == [False, True, False]


def test_whatever_is_no_picture_is_skipped_by_its_place(model, views, tmp_path):
    Image.fromarray(views[60]).save(path := tmp_path / "torn.png")
    path.write_bytes(path.read_bytes()[:200])
    with Image.open(path) as torn:
        bad = [torn, None, [[1, 2], [3]], np.full((4, 4, 3), np.nan), np.zeros((2, 4, 4, 3))]
        found = model.predict([*bad, views[60]], skip_unreadable=True)
    assert [text.split()[0] for text in found.errors.values()] == [f"images[{n}]" for n in range(5)]
    assert found.degrees[5] == model.predict(views[60]).degrees[0]


def test_grey_with_alpha_and_bfloat16_are_one_picture_each(model, views):
    grey = Image.fromarray(views[60]).convert("LA")
    halves = torch.from_numpy(np.array(grey.convert("RGBA"))).bfloat16()
    for picture in (np.asarray(grey), halves):
        assert model.predict(picture).degrees.tolist() == model.predict(grey).degrees.tolist()


def test_shapes_of_answers(model):
    for images, count in [
        ([], 0),
        (np.full((9, 7, 3), 255, np.uint8), 1),
        (np.ones((33, 5, 5)), 33),
    ]:
        found = model.predict(images)
        assert (found.degrees.shape, found.interval.shape) == ((count,), (count, 2))
        assert np.isfinite(found.interval).all()
    with pytest.raises(DataError, match="could be one image"):
        model.predict(np.zeros((3, 9, 9)))
