import tracemalloc

import numpy as np
import pytest

from etude.errors import DataError
from tests.data.builders import actions_of, assert_paired, frames_of, opened, said, write

STEPS = np.arange(24)
FRAMES, ACTIONS = frames_of(STEPS), actions_of(STEPS)
LAST = np.isin(STEPS, [4, 13])


def save(folder, **arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, array)
    return folder


def clips(array, count=4):
    return array.reshape(count, -1, *array.shape[1:])


@pytest.mark.parametrize("actions", [STEPS, STEPS[:, None], ACTIONS])
@pytest.mark.parametrize("given", ["", "X_obs_resized.npy"])
def test_clips(tmp_path, actions, given):
    save(tmp_path, X_obs_resized=clips(FRAMES), X_act=clips(actions))
    dataset = opened(tmp_path / given)
    assert_paired(dataset, [6] * 4)
    assert dataset[0].actions.shape == ((6, 2) if actions is ACTIONS else (6,))
    assert dataset.problems == []


def test_npy_files_are_mapped_rather_than_loaded(tmp_path):
    np.lib.format.open_memmap(tmp_path / "obs.npy", "w+", np.uint8, (100, 20, 64, 64, 3))
    column = opened(save(tmp_path, act=np.zeros((100, 20), int)))[99]["obs"]
    tracemalloc.start()
    assert column[19].shape == (64, 64, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "obs.npy").stat().st_size / 10


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_ends": [5, 14, 24]},
        {"episode_lengths": [5, 9, 10]},
        {"dones": LAST},
        {"terminals": STEPS == 4, "timeouts": (STEPS == 13) / 1},
        {"episode_starts": np.isin(STEPS, [0, 5, 14])},
        {"episode_index": np.repeat([7, 3, 9], [5, 9, 10])},
    ],
)
@pytest.mark.parametrize("pack", [None, np.savez, np.savez_compressed])
def test_flat_rows(tmp_path, marks, pack):
    arrays = {"observations": FRAMES, "actions": ACTIONS} | marks
    pack(tmp_path / "all.npz", **arrays) if pack else save(tmp_path, **arrays)
    assert_paired(opened(tmp_path), [5, 9, 10])


@pytest.mark.parametrize(
    "pattern", ["ep{n}/{key}", "{key}/{n}", "{key}_{n}", "episode_{n}_{key}", "{key}{n}", "npz"]
)
def test_files_for_each_episode(tmp_path, pattern):
    for n, rows in {10: slice(5, 12), 2: slice(0, 5)}.items():
        arrays = {"obs": FRAMES[rows], "actions": ACTIONS[rows]}
        if pattern == "npz":
            np.savez(tmp_path / f"episode_{n}.npz", **arrays, task="push", info={"a": 1})
        else:
            save(tmp_path, **{pattern.format(n=n, key=key): value for key, value in arrays.items()})
    dataset = opened(tmp_path)
    assert_paired(dataset, [5, 7])
    assert dataset[0].task == ("push" if pattern == "npz" else "")


def test_numbered_cameras_are_not_episodes(tmp_path):
    dataset = opened(save(tmp_path, cam0=FRAMES, cam1=FRAMES, obs_64=FRAMES, actions=ACTIONS))
    assert_paired(dataset, [24])
    assert len(dataset.cameras) == 3


def test_one_more_observation_than_actions(tmp_path):
    assert_paired(
        opened(save(tmp_path / "a", obs=clips(FRAMES), act=clips(STEPS)[:, :-1])), [5] * 4
    )
    acted = ~LAST & (STEPS < 23)
    save(tmp_path / "b", obs=FRAMES, act=ACTIONS[acted], episode_ends=[4, 12, 21])
    assert_paired(opened(tmp_path / "b"), [4, 8, 9])


def test_states_without_frames(tmp_path):
    dataset = opened(save(tmp_path, observations=clips(ACTIONS + 1), actions=clips(ACTIONS)))
    assert (len(dataset), dataset.cameras, dataset.state_keys) == (4, [], ["observations"])


def test_images_alone_are_stills_in_several_groups(tmp_path):
    dataset = opened(save(tmp_path, images=FRAMES))
    assert (dataset.stills, len(dataset), sum(map(len, dataset))) == (True, 24, 24)


def test_overlapping_clips_are_kept_together(tmp_path):
    steps = np.arange(60)[:, None] * 2 + np.arange(6)
    dataset = opened(save(tmp_path, obs=clips(frames_of(steps.ravel()), 60), act=steps))
    assert "overlap" in said(dataset, "warning")
    assert dataset[0].group == dataset[2].group != dataset[3].group


def test_classes_are_checked_and_can_be_amounts_instead(tmp_path):
    save(tmp_path, obs=clips(FRAMES), act=clips(STEPS - 1))
    assert "runs from -1 to 4" in said(opened(tmp_path), "error")
    amounts = opened(tmp_path, discrete_actions=False)
    assert (amounts.problems, amounts[0].actions.shape) == ([], (6, 1))


def test_refusals(tmp_path):
    with pytest.raises(DataError, match="leading axes must agree"):
        opened(save(tmp_path / "a", obs=clips(FRAMES), act=clips(STEPS)[:3]))
    with pytest.raises(DataError, match="never unpickled"):
        opened(save(tmp_path / "b", obs=np.array([FRAMES[:2], FRAMES[:3]], object), act=STEPS))
    path = save(tmp_path / "c", obs=FRAMES, act=STEPS) / "obs.npy"
    with pytest.raises(DataError, match=r"obs\.npy is truncated"):
        opened(write(path, path.read_bytes()[:-1]).parent)


@pytest.mark.parametrize(
    ("raised", "lengths"), [([7, 8, 9, 22, 23], [10, 14]), ([7, 8, 23], [8, 1, 15])]
)
def test_a_flag_that_stays_up_ends_one_episode_unless_others_do_not(tmp_path, raised, lengths):
    save(tmp_path, obs=FRAMES, actions=ACTIONS, dones=np.isin(STEPS, raised))
    assert_paired(opened(tmp_path), lengths)


def test_the_other_file_of_a_pair_holds_the_actions_whatever_its_name(tmp_path):
    assert_paired(opened(save(tmp_path, X=clips(FRAMES), y=clips(STEPS))), [6] * 4)
