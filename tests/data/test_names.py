"""The names of dimensions, and the task at each step."""

import numpy as np
import pytest

from tests.data.builders import TASKS, encoded, frames_of, opened, write, write_lerobot


def declared(names):
    return {"action": {"dtype": "float32", "shape": [2], "names": names}}


def write_episode(folder, name, table):
    for step, frame in enumerate(frames_of(range(3))):
        write(folder / f"ep0/{step}.png", encoded(frame))
    write(folder / "ep0" / name, table)
    return folder


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["pan", "grip"], ["pan", "grip"]),
        ([["pan", "grip"]], ["pan", "grip"]),
        ({"motors": ["pan", "grip"]}, ["pan", "grip"]),
        ({"grip": 1, "pan": 0}, ["pan", "grip"]),
        (["actions"], None),
        (None, None),
    ],
)
def test_lerobot_names(tmp_path, names, found):
    write_lerobot(tmp_path, [3], features=declared(names))
    assert opened(tmp_path).names.get("action") == found


def test_names_follow_renames_slices_and_joins(tmp_path):
    write_lerobot(tmp_path, [3], features=declared(["pan", "grip"]))
    dataset = opened(
        tmp_path, rename={"action": "arm"}, action="arm[1]+arm", state=("arm+observation.state",)
    )
    assert dataset.names == {"arm": ["pan", "grip"], "arm[1]+arm": ["grip", "pan", "grip"]}


@pytest.mark.parametrize(
    ("header", "names"),
    [("X,Y", ["x", "y"]), ("action_x,action_y", ["x", "y"]), ("action_0,action_1", None)],
)
def test_csv_headers_are_names(tmp_path, header, names):
    dataset = opened(write_episode(tmp_path, "actions.csv", f"{header}\n1,2\n3,4\n5,6\n"))
    assert dataset.names.get(dataset.action_key) == names


@pytest.mark.parametrize("rename", [{}, {"task": "said"}])
def test_lerobot_gives_each_step_its_task(tmp_path, rename):
    write_lerobot(tmp_path, [3], rows=lambda rows: rows | {"task_index": np.array([1, 0, 0])})
    episode = opened(tmp_path, rename=rename)[0]
    assert (episode.task, list(episode.tasks)) == (TASKS[1], [TASKS[1], TASKS[0], TASKS[0]])


def test_one_task_holds_for_every_step(tmp_path):
    episode = opened(write_lerobot(tmp_path, [3]))[0]
    assert (episode.task_key, list(episode.tasks)) == (None, [TASKS[0]] * 3)


def test_a_blank_task_continues_the_one_before(tmp_path):
    write_episode(tmp_path, "steps.csv", "action_0,task\n1,reach\n2,\n3,lift\n")
    assert list(opened(tmp_path)[0].tasks) == ["reach", "reach", "lift"]
