"""Public data sets, against facts that were measured with the formats' own libraries."""

import numpy as np
import pytest

from tests.data.builders import numbers_in, opened, said


@pytest.fixture
def sample(shared):
    return lambda name, **options: opened(shared / "data" / name, **options)


def all_actions(dataset):
    return np.concatenate([episode.actions for episode in dataset]).astype(np.float64)


def near(*values):
    return pytest.approx(values, abs=2e-5)


def test_g1_v21(sample):
    dataset, camera = sample("g1_real_v21"), "observation.images.cam_high"
    assert (dataset.format, dataset.fps, dataset.cameras) == ("lerobot-v2.1", 30, [camera])
    assert [(e.id, len(e), e["index"][0]) for e in dataset] == [
        ("10", 290, 4236),
        ("29", 221, 10640),
    ]
    assert dataset[0].task == "Pick up the yellow bottle on the table."
    assert dataset[0]["observation.state"].shape == (290, 26)
    assert dataset[0].actions[0, :4] == near(-0.71462, 0.49327, -0.43761, 1.13465)
    assert dataset[1].actions[0, :4] == near(-0.77191, 0.43436, -0.56426, 1.22488)
    assert all_actions(dataset).mean(0)[:4] == near(-0.74194, 0.46508, -0.49398, 1.18369)
    assert np.ptp(all_actions(dataset), axis=0).min() > 0
    for episode, color in zip(dataset, [(115.8, 119.1, 118), (114.2, 118.5, 116.1)], strict=True):
        assert episode[camera][0].mean((0, 1)) == pytest.approx(color, abs=1)
        assert episode[camera][-1].shape == (480, 640, 3)
    assert "splits" in said(dataset, "warning")


def test_g1_small_v30(sample):
    dataset = sample("g1_real_small_v30")
    lengths, actions = [len(episode) for episode in dataset], all_actions(dataset)
    assert (len(lengths), sum(lengths), min(lengths), max(lengths)) == (36, 6197, 111, 225)
    assert (lengths[:4], dataset.fps, dataset.problems) == ([197, 172, 179, 184], 15, [])
    assert actions[0, :4] == near(-0.55054, 0.41307, -0.36960, 0.89812)
    assert actions[-1, :4] == near(-0.76866, 0.45009, -0.54239, 1.22105)
    assert actions.mean(0)[:4] == near(-0.74276, 0.43979, -0.48980, 1.16833)
    assert np.quantile(actions[:, 11], 0.99) == pytest.approx(0.39052, abs=2e-5)
    assert {episode[dataset.cameras[0]][-1].shape for episode in dataset} == {(96, 128, 3)}
    for small, whole in zip((dataset[6], dataset[25]), sample("g1_real_v21"), strict=True):
        np.testing.assert_array_equal(small.actions, whole.actions[::2])


def test_gr1_v20_despite_its_metadata(sample):
    dataset, camera = sample("gr1_sim_v20"), "observation.images.ego_view"
    actions, episode = all_actions(dataset), dataset[0]
    assert [len(episode) for episode in dataset] == [416, 470, 470, 412, 328]
    assert (dataset.fps, dataset.cameras, said(dataset, "error")) == (20, [camera], "")
    assert episode[camera][0].mean((0, 1)) == pytest.approx((109.2, 98.2, 85.4), abs=1)
    assert dataset[4][camera][3].shape == (256, 256, 3)
    assert episode.task == "pick the pear from the counter and place it in the plate"
    assert (episode["action"].dtype, episode["timestamp"][0]) == (np.float64, pytest.approx(0.05))
    assert episode["frame_index"][-1] == 415
    assert np.flatnonzero(np.ptp(actions, axis=0) == 0).tolist() == [*range(7, 22), *range(34, 44)]
    assert actions[0, :4] == near(-0.01077, 0.10493, 0.04159, -2.09762)
    assert actions[-1, :4] == near(0.03024, 0.04786, 0.03342, -2.07819)
    assert actions.mean(0)[:4] == near(0.02413, 0.05197, 0.00865, -2.07351)
    np.testing.assert_array_equal(
        episode["state.right_arm"][:], episode["observation.state"][:, 22:29]
    )
    assert all(word in said(dataset, "warning") for word in ("egoview", "data_path", "video_path"))


def test_pusht(sample):
    dataset = sample("pusht_human")
    lengths, actions, first = [len(e) for e in dataset], all_actions(dataset), dataset[0]
    assert (len(lengths), sum(lengths), min(lengths), max(lengths)) == (206, 25650, 49, 246)
    assert (np.cumsum(lengths)[:4].tolist(), dataset.problems) == ([161, 279, 420, 579], [])
    frame = first["img"][0]
    assert (frame.dtype, frame.shape, frame.min(), frame.max()) == (np.uint8, (96, 96, 3), 65, 255)
    assert (frame.mean(), dataset[-1]["img"][-1].mean()) == near(249.05118, 250.37442)
    assert actions[[0, 1, -1]].tolist() == [[233, 71], [229, 83], [157, 325]]
    assert (actions.min(0).tolist(), actions.max(0).tolist()) == ([12, 25], [511, 511])
    assert actions.mean(0) == pytest.approx((228.23965, 293.98908), abs=1e-4)
    assert first["state"][0] == near(222, 97, 222.99382, 381.59903, 3.008)
    assert (first["keypoint"].shape, first["n_contacts"].shape) == ((161, 9, 2), (161, 1))
    assert [first[key][0].tolist() for key in dataset.state_keys] == [[222, 97]]


def test_franka(sample):
    dataset = sample("franka_stack_hdf5")
    lengths = {0: 236, 1: 233, 2: 247, 6: 218, 8: 230, 9: 179, 12: 194, 13: 209, 14: 232, 16: 185}
    assert [(e.id, len(e)) for e in dataset] == [(f"demo_{n}", k) for n, k in lengths.items()]
    assert all(episode.success for episode in dataset)
    assert (dataset.cameras, dataset.masks, said(dataset, "error")) == ([], {}, "")
    assert "3901" in said(dataset, "warning")
    first = dataset[0]
    widths = [first[key].shape[1] for key in sorted(first.keys()) if key.startswith("obs/")]
    assert widths == [7, 12, 9, 3, 4, 2, 9, 9, 39]
    assert "obs/actions" not in dataset.state_keys
    assert first.actions[0].tolist() == [0, 0, 0, 0, 0, 0, 1]
    assert first.actions[100] == near(0, 0, -0.01486, 0, 0, 0, -1)
    mean = near(0.00283, 0.00009, -0.00518, 0.00429, -0.00214, -0.02997, -0.05224)
    assert all_actions(dataset).mean(0) == mean


@pytest.mark.parametrize(
    ("name", "fps", "lengths", "first_action"),
    [
        ("av1", 30, [40, 55, 33, 61, 5, 48, 37, 52, 44, 39, 58, 46], (-0.04982, -0.01881)),
        ("h264_multifile", 20, [31, 47, 36, 52, 29, 41, 38, 45], (-0.02579, 0.00164)),
        ("images", 10, [20, 27, 23, 18], (0.05141, -0.01195)),
    ],
)
def test_every_barcode_frame_is_paired_with_its_own_row(sample, name, fps, lengths, first_action):
    dataset, random = sample(f"generated_v30_{name}"), np.random.default_rng(0)
    assert ([len(e) for e in dataset], dataset.fps, dataset.problems) == (lengths, fps, [])
    assert dataset[0].actions[0] == near(*first_action, 0, 0.5)
    assert [dataset[0][key].shape[1:3] for key in dataset.cameras] == [(96, 96), (72, 120)]
    assert dataset[3].task == dataset[0].task != dataset[1].task
    assert not dataset[2].task.isascii()
    for index in random.permutation(len(dataset)):
        episode = dataset[index]
        for camera in dataset.cameras:
            assert numbers_in(episode[camera][:]) == episode["index"][:].tolist()
            steps = random.integers(len(episode), size=6)
            assert numbers_in(episode[camera][steps]) == episode["index"][steps].tolist()
