import numpy as np
import pytest

from etude.errors import ConfigError, DataError
from tests.data.builders import actions_of, frames_of, opened, said

STEPS = np.arange(6)
FRAMES = frames_of(STEPS)


@pytest.fixture
def stored(tmp_path):
    def store(**arrays):
        plain = {"img": FRAMES, "action": actions_of(STEPS), "qpos": np.eye(6)}
        np.savez(tmp_path / "a.npz", **plain | arrays)
        return tmp_path / "a.npz"

    return store


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    "frames",
    [
        FRAMES,
        FRAMES / 255,
        FRAMES.astype("f4"),
        FRAMES / 127.5 - 1,
        FRAMES.astype("u2") * 257,
        FRAMES.astype(int),
    ],
)
def test_any_range_and_layout_gives_the_same_bytes(stored, frames, channels_first):
    dataset = opened(stored(img=np.moveaxis(frames, -1, 1) if channels_first else frames))
    np.testing.assert_array_equal(dataset[0]["img"][:], FRAMES, strict=True)


def test_the_range_is_decided_once_and_can_be_overridden(stored):
    frames = FRAMES.astype(np.float32)
    frames[0] = 1
    assert opened(stored(img=frames))[0]["img"][0].max() == 1
    assert opened(stored(img=frames), pixel_range="0..1")[0]["img"][0].min() == 255
    with pytest.raises(DataError, match="pixel-range"):
        opened(stored(img=(frames - 128) / 50))


def test_grey_and_transparent_arrays(stored):
    assert opened(stored(img=FRAMES[..., 0]))[0]["img"][0, -1, -1].tolist() == [200] * 3
    hidden = np.concatenate([FRAMES, np.zeros_like(FRAMES[..., :1])], axis=-1)
    assert opened(stored(img=hidden))[0]["img"][:].min() == 255


def test_an_ambiguous_layout_is_asked_about(stored):
    path = stored(img=np.zeros((6, 3, 20, 4), np.uint8))
    with pytest.raises(DataError, match=r"--read\.layout"):
        opened(path)
    assert opened(path, layout="chw")[0]["img"][:].shape == (6, 20, 4, 3)


def test_episodes_of_another_size_are_resized(tmp_path):
    for n, size in enumerate([(32, 96), (64, 192)]):
        np.savez(tmp_path / f"{n}.npz", img=frames_of(STEPS, size), action=STEPS)
    dataset = opened(tmp_path)
    assert dataset[1]["img"][:].shape == (6, 32, 96, 3)
    assert "differ in size" in said(dataset, "warning")


def test_keys_can_be_renamed_sliced_and_joined(stored):
    rename = {"img": "front", "action": "arm", "qpos[1]": "gripper", "elsewhere": "other"}
    options = {"cameras": ("front",), "state": ("qpos[-2:]",), "action": "arm+gripper"}
    dataset = opened(stored(wrist=FRAMES), rename=rename, **options)
    assert (dataset.cameras, "img" in dataset[0]) == (["front"], False)
    assert dataset[0].actions[1].tolist() == [1, -0.5, 1]
    assert dataset[0][dataset.state_keys[0]][5].tolist() == [0, 1]


def test_two_cameras_can_swap_names(stored):
    episode = opened(stored(wrist=FRAMES[::-1]), rename={"img": "wrist", "wrist": "img"})[0]
    np.testing.assert_array_equal(episode["wrist"][:], FRAMES)


@pytest.mark.parametrize(
    ("offset", "expected"), [(1, [1, 2, 3, 4, 5, 5]), (-1, [0, 0, 1, 2, 3, 4])]
)
def test_an_action_offset_repeats_the_edge(stored, offset, expected):
    assert opened(stored(), action_offset=offset)[0].actions[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cameras": ("imgg",)}, "Did you mean img"),
        ({"action": "acton"}, "Did you mean action"),
        ({"state": ("qpos[9:]",)}, "holds no numbers"),
        ({"rename": {"img": "qpos"}}, "two keys called qpos"),
    ],
)
def test_wrong_choices_are_explained(stored, options, cause):
    with pytest.raises(ConfigError, match=cause):
        opened(stored(), **options)
