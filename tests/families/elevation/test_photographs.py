"""What a photograph needs: varied views to learn from, a crop, and a word when it is no good."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import etude
from etude.families.elevation.config import HeadConfig
from etude.families.elevation.cues import CUES, GEOMETRY, MASK, SUBJECT, Subject
from etude.families.elevation.heads import Answer
from etude.families.elevation.intervals import WideningCalibration
from etude.families.elevation.patch_head import PatchHead
from etude.families.elevation.rendering.built_in import photo_views, plain_views
from etude.families.elevation.rendering.mesh import Mesh, Part
from etude.families.elevation.rendering.photo.camera import Camera
from etude.families.elevation.rendering.photo.photograph import photograph
from etude.families.elevation.rendering.shapes.catalogue import generate_mesh
from etude.families.elevation.rendering.shapes.solids import box, disc, moved
from etude.families.elevation.zoom import cropped


@pytest.mark.parametrize("elevation", [-20, 10, 45, 70])
def test_the_camera_sits_at_the_elevation_that_it_is_given(elevation):
    """The upward normal of a level disc, in the camera's frame, points back by that angle."""
    camera = Camera(Mesh([Part(disc(1, 1e-4))]), elevation, 30, 0.9, np.random.default_rng(1))
    layer = camera.layer(64)
    backward, upward = -layer.geometry[2, 32, 32], layer.geometry[3, 32, 32]
    assert np.degrees(np.arcsin(backward * upward)) == pytest.approx(elevation, abs=0.1)
    assert layer.mask[0].any(axis=0).mean() == pytest.approx(0.9, abs=0.04)


def test_an_object_shades_the_floor_beneath_it_and_not_far_away():
    table = Mesh([Part(moved(disc(1, 0.05), z=0.2)), Part(box(0.2, (0, 0, 0.1)))])
    lights = Camera(table, 30, 0, 0.9, np.random.default_rng(0)).lights
    beneath, away = lights.floor(np.array([[0.3, 50], [0, 0], [-0.125, -0.125]]))
    assert (beneath < 0.6, away) == (True, pytest.approx(1))


def test_every_kind_of_object_shows_cut_out_or_on_a_background():
    cut_outs = 0
    for number in range(41):
        mesh, rng = generate_mesh(number, 0, "photo"), np.random.default_rng(number)
        image, layer = photograph(mesh, 30, 40, 36, rng)
        assert layer.mask.any()
        assert np.isfinite(np.concatenate(layer)).all()
        cut_outs += np.asarray(image)[[0, 18], [18, 0], 3].max() < 255
    assert 10 < cut_outs < 30


def test_the_plain_views_that_paused_runs_train_on_are_as_released():
    released = [231.83, 185.7, 232.15, 248.59, 228.78, 211.91, 181.06, 222.44, 163.25]
    pixels = plain_views(9, (-30, 80), 28)[0]["image"][:]
    assert np.mean(pixels, axis=(1, 2, 3)).tolist() == pytest.approx(released, abs=0.1)


def test_built_in_views_keep_to_the_range_and_are_shared_between_ranges():
    narrow, wide = (photo_views(640, span, 28, misfit=False) for span in [(10, 40), (-30, 90)])
    degrees = np.concatenate([episode["elevation"][:] for episode in narrow])
    assert (len(degrees), round(degrees.min()), round(degrees.max())) == (640, 10, 40)
    assert narrow.fingerprint == wide.fingerprint
    ours, theirs = narrow[0], next(episode for episode in wide if episode.id == narrow[0].id)
    np.testing.assert_array_equal(ours["image"][:2], theirs["image"][:2])


def test_only_a_head_that_can_say_so_is_shown_pictures_without_an_upright_object():
    for misfit, expected in {
        True: {*Subject} - {Subject.UNKNOWN},
        False: {Subject.UPRIGHT},
    }.items():
        columns = (episode["image"] for episode in photo_views(800, (0, 50), 28, misfit=misfit))
        each = {column.subject: column for column in columns}
        assert {column.draw(0)[1][0, SUBJECT] for column in each.values()} == expected


def test_a_view_teaches_only_what_is_known_of_it():
    torch.manual_seed(0)
    head, features = PatchHead(HeadConfig(width=8), 4).eval(), torch.randn(3, 4, 4)
    cues = torch.zeros(3, 4, CUES)
    cues[..., SUBJECT] = torch.tensor([Subject.UNKNOWN, Subject.UPRIGHT, Subject.TURNED])[:, None]
    other = cues.clone()
    other[..., MASK] = other[..., GEOMETRY] = 1

    def loss(label, cues):
        return head.losses(features, torch.full((3,), label), cues)[0]["loss"]

    assert (loss(10.0, cues) != loss(50.0, cues)).tolist() == [True, True, False]
    assert (loss(10.0, cues) != loss(10.0, other)).tolist() == [False, True, False]


def test_an_interval_widens_on_features_unlike_those_in_training():
    torch.manual_seed(0)
    head, usual = PatchHead(HeadConfig(width=8), 4).eval(), torch.randn(400, 1, 1).expand(-1, 4, 4)
    head.fit([usual])
    # Each value alone is ordinary. In training, all four were always the same.
    novelty = head(torch.cat([usual, torch.tensor([1.0, -1, 1, -1]).expand(1, 4, 4)])).novelty
    logits = -0.5 * (torch.arange(-89, 90, 2).expand(401, -1) / 4) ** 2
    answer, calibration = Answer(logits, torch.zeros(401), novelty), WideningCalibration((-90, 90))
    fitted = calibration.fitted(answer, 4 * torch.randn(401), torch.arange(401))
    calibration.load_state_dict(fitted, strict=False)
    widths = calibration(answer).diff()[:, 0]
    assert widths.median() == pytest.approx(2 * 1.645 * 4, rel=0.15)
    assert widths[-1] > 2 * widths.median()


@pytest.mark.parametrize("turns", [0, 1])
def test_a_crop_holds_the_object_and_little_else(turns):
    image, mask = np.zeros((300, 600, 3), np.uint8), np.zeros((30, 30))
    image[50:130, 400:460] = 255
    mask[10:14, 20:23] = mask[20, 2] = 1  # The object, and a speck.
    crop = cropped(np.rot90(image, turns), np.rot90(mask, turns))
    assert (crop.shape, (crop[..., 0] > 0).sum()) == ((91, 91, 3), 80 * 60)
    assert cropped(image, 0 * mask).shape == image.shape


def test_a_phones_photograph_is_read_upright_at_any_size(box_run, tmp_path):
    model, sideways = etude.load(box_run, "cpu"), Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    rows, columns, channels = np.indices((2200, 60, 3))
    photo = np.uint8((rows // 20 + columns + 40 * channels) % 200)
    Image.fromarray(np.rot90(photo)).save(tmp_path / "phone.png", exif=sideways)
    found = model.predict([tmp_path / "phone.png", photo, photo[:1, :1]])
    assert found.degrees[0] == pytest.approx(found.degrees[1], abs=1e-3)
    assert np.isfinite(found.interval).all()


def test_a_picture_without_an_object_gets_a_word_and_the_whole_range(box_run, tmp_path):
    model = etude.load(box_run, "cpu")
    Image.new("RGB", (9, 9), "grey").save(tmp_path / "blank.png")
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(12))
    with torch.no_grad():
        model.head.output[-1].bias[model.spec.head.bins + Subject.NOTHING] = 1000
    blank, heic = etude.elevation(model, tmp_path)
    assert (blank["warning"], blank["ambiguous"]) == ("no single object stands out", True)
    assert blank["interval"] == model.calibration.limits.tolist()
    assert "Save it as JPEG" in heic["error"]
