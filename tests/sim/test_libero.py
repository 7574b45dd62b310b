"""LIBERO needs an environment of its own, so a package with its habits stands in."""

import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch

from etude.errors import DataError
from etude.sim.config import SimConfig
from etude.sim.keys import KeyMap, as_columns, take
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_task, find_tasks

FILES = {
    "__init__": """
from pathlib import Path
assert input("Another folder for data sets? ") == "n"
def get_libero_path(key):
    return str(Path(__file__).parent / key)
""",
    "benchmark": """
from types import SimpleNamespace
import torch
from . import get_libero_path
LOADING = {}
class Suite:
    n_tasks = 1
    def get_task_init_states(self, number):
        return torch.load(get_libero_path("init_states") + "/suite/a.init", **LOADING)
    def get_task(self, number):
        return SimpleNamespace(name="a", language="Do it.", problem_folder="", bddl_file="a.bddl")
def get_benchmark_dict():
    return {"libero_goal": Suite}
""",
    "envs": """
from types import SimpleNamespace
import numpy as np
class OffScreenRenderEnv:
    def __init__(self, bddl_file_name, camera_names, camera_heights, camera_widths, hard_reset):
        self.cameras = list(zip(camera_names, camera_heights, camera_widths))
        # As in robosuite, commands add up here, and no soft reset clears them.
        self.robots = [SimpleNamespace(gripper=SimpleNamespace(dof=1, current_action=np.zeros(1)))]
    def seed(self, seed): pass
    def close(self): pass
    def check_success(self): return False
    def reset(self): self.position = np.zeros(3)
    def set_init_state(self, state): self.position = state
    def step(self, action):
        gripper = self.robots[0].gripper
        gripper.current_action = gripper.current_action + np.array([-1, 1]) * np.sign(action[6])
        observation = {
            "robot0_joint_pos": np.zeros(7),
            "robot0_eef_pos": self.position,
            "robot0_eef_quat": np.array([np.sin(1.6), 0, 0, np.cos(1.6)]),
            "robot0_gripper_qpos": gripper.current_action,
        }
        for name, height, width in self.cameras:
            observation[name + "_image"] = np.zeros((height, width, 3), np.uint8)
            observation[name + "_image"][0, 0] = 1 if name == "agentview" else 2
        return observation, 0.0, False, {}
""",
}


@pytest.fixture
def states(tmp_path, monkeypatch):
    """Installs the package, and gives its file of initial states."""
    package = tmp_path / "libero/libero"
    (path := package / "init_states/suite/a.init").parent.mkdir(parents=True)
    for name, text in FILES.items():
        (package / f"{name}.py").write_text(text)
    torch.save(np.arange(9.0).reshape(3, 3), tmp_path / "new")
    with zipfile.ZipFile(tmp_path / "new") as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():  # NumPy 1 wrote LIBERO's.
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("etude.sim.adapters.libero.choose_graphics", lambda: True)
    yield path
    for name in [name for name in sys.modules if name.partition(".")[0] == "libero"]:
        del sys.modules[name]


class Closing:
    history = 1

    def __init__(self, *cameras):
        self.cameras = dict.fromkeys(cameras, (16, 16))

    def reset(self, episodes):
        pass

    def act(self, episodes):
        return [np.ones((1, 7))] * len(episodes)


def played(agent, count=1, parallel=1):
    config = SimConfig(parallel=parallel, workers=0)
    simulators = Simulators(find_tasks("libero/goal"), count, "scoring", config)
    return list(rollout(simulators, agent, max_steps=2, record=True))


def test_each_episode_has_its_initial_state_and_nothing_of_the_last(states):
    with pytest.raises(pickle.UnpicklingError):
        torch.load(states)
    in_turn, together = (
        [[step["observation.state"] for step in e.observations] for e in played(Closing(), 3, n)]
        for n in (1, 3)
    )

    np.testing.assert_array_equal(in_turn, together)
    np.testing.assert_allclose(in_turn[2][-1], [6, 7, 8, 3.2, 0, 0, -2, 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("front", "wrist", "state", "corner"),
    [
        ("obs/agentview_rgb", "obs/eye_in_hand_rgb", {"obs/ee_states": 6}, 0),
        ("observation.images.image", "observation.images.image2", {"observation.state": 8}, -1),
        ("image", "wrist_image", {"state": 8}, -1),
    ],
)
def test_it_observes_as_each_data_set_does(states, front, wrist, state, corner):
    step = played(Closing(wrist, front))[0].observations[0]
    seen = take(KeyMap([front, wrist], state).match(as_columns(step), "LIBERO", ""), step)

    assert (seen[front][corner, corner, 0], seen[wrist][corner, corner, 0]) == (1, 2)
    assert seen[next(iter(state))][:4] == pytest.approx([0, 1, 2, 3.2])


def test_initial_states_cannot_run_code(states, tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    torch.save(Writes(), states)
    task = find_task("libero/goal/0")
    sys.modules["libero.libero.benchmark"].LOADING["weights_only"] = False  # As in hf-libero.
    with pytest.raises(DataError, match="more than arrays"):
        task.make()
    assert not (tmp_path / "written").exists()
