import json
import pickle

import numpy as np
import pytest
import torch

import etude

PATHS = np.random.default_rng(0).normal(size=(3, 8, 4)).astype(np.float32)


def write_reference(root, number, content):
    (folder := root / "EnvDense2D-RobotPointMass" / str(number)).mkdir(parents=True)
    torch.save(content, folder / "trajs-free.pt")
    torch.save(torch.ones(1, 8, 4), folder / "trajs-collision.pt")
    (folder / "results_data_dict.pickle").write_bytes(b"never opened")
    (folder / "metadata.yaml").write_text("env_id: EnvDense2D\nrobot_id: RobotPointMass\n")


def test_the_references_folders_are_read_in_place(tmp_path, cli):
    write_reference(tmp_path, 0, torch.from_numpy(PATHS))
    write_reference(tmp_path, 1, torch.empty(0))
    dataset = pickle.loads(pickle.dumps(etude.open_dataset(tmp_path)))
    assert (dataset.format, len(dataset), dataset.problems) == ("trajectories", 3, [])
    assert np.array_equal(np.c_[dataset[2]["positions"], dataset[2]["velocities"]], PATHS[2])
    printed = json.loads(cli("inspect", tmp_path, "--json").out)
    assert (printed["steps"], printed["errors"]) == (24, [])


@pytest.mark.parametrize(
    ("content", "message"), [(torch.nn.Linear(1, 1), "one tensor"), (torch.ones(8, 4), "shape")]
)
def test_a_wrong_file_among_them_is_named(tmp_path, content, message):
    write_reference(tmp_path, 0, torch.from_numpy(PATHS))
    write_reference(tmp_path, 1, content)
    [problem] = etude.open_dataset(tmp_path).problems
    assert "1/trajs-free.pt" in problem.message
    assert message in problem.message


def test_plain_arrays_are_grouped_by_their_ends_in_either_direction(tmp_path):
    paths = np.concatenate([PATHS, PATHS[:1, ::-1]]).astype(np.float64)
    np.save(tmp_path / "mine.npy", paths)
    np.savez_compressed(tmp_path / "both.npz", q=paths, velocities=-paths)
    for name in ("mine.npy", "both.npz"):
        dataset = etude.open_dataset(tmp_path / name)
        assert np.array_equal(dataset[1]["positions"], PATHS[1])
        assert [e.group == dataset[0].group for e in dataset] == [True, False, False, True]
    assert np.array_equal(dataset[1]["velocities"], -PATHS[1])


def test_states_with_actions_and_pictures_stay_plain_arrays(tmp_path):
    np.save(tmp_path / "states.npy", PATHS)
    np.save(tmp_path / "actions.npy", PATHS[..., :2])
    (other := tmp_path / "other").mkdir()
    np.save(other / "images.npy", np.zeros((3, 32, 32), np.float32))
    for source in (tmp_path / "states.npy", other):
        assert etude.open_dataset(source).format == "arrays"


def test_a_newer_collection_is_refused(tmp_path):
    np.savez(tmp_path / "pairs-000000-000002.npz", positions=PATHS)
    (tmp_path / "trajectories.json").write_text('{"format_version": 2}')
    with pytest.raises(etude.EtudeError, match=r"trajectories\.json.*Upgrade"):
        etude.open_dataset(tmp_path)
