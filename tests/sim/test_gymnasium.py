"""Environments of users' own, which only this process has registered."""

import json
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest

import etude
from etude.sim.config import SimConfig
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from tests.families.policy.reach import record_reach, train


class Arm(gymnasium.Env):
    """Like gym-aloha, it declares actions of ±1 but takes any, and needs small seeds."""

    action_space = gymnasium.spaces.Box(-1, 1, (3,))

    def __init__(self, obs_type="joints", gain=1, loud=False):
        keys = {"joints": ["joints"], "all": ["joints", "target"]}[obs_type]
        self.observation_space = gymnasium.spaces.Dict(
            {key: gymnasium.spaces.Box(0, 1000, (2,)) for key in keys}
        )
        self.gain = -gain if loud else gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        np.random.RandomState(seed)
        self.values = {"joints": np.float32([420, 580]), "target": np.float32([570, 450])}
        return self.step(np.zeros(3))[0], {}

    def step(self, action):
        observation = {key: self.values[key].copy() for key in self.observation_space}
        return observation, self.gain * float(action[0]), False, False, {}


gymnasium.register("Arm-v0", Arm, max_episode_steps=1)
ALL = ["--env", "Arm-v0", "--count", 1, "--env-args", "obs_type", "all"]
RENAME = ["--env-rename", "joints", "hand", "target", "mark"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("arm")
    rollouts = {"env": "Arm-v0", "count": 1, "env_args": {"obs_type": "all"}}
    rollouts["env_rename"] = {"joints": "hand", "target": "mark"}
    data = record_reach(root / "data", ["Go to it."], count=4)
    return train(data, root / "run", "policy-mlp", steps=2, rollouts=rollouts)


def test_arguments_and_names_reach_it_and_actions_are_not_clipped(run, cli):
    result = cli("eval", run, *ALL, "gain", "2e0", "loud", "false", *RENAME, "--json")
    action = etude.load(run).act({"hand": [420, 580], "mark": [570, 450]})

    assert action[0] > 400
    assert json.loads(result.out)["return"] == pytest.approx(2 * action[0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (ALL, "give --env-rename NAME hand"),
        ([*ALL, "--env-rename", "joint", "hand"], "Did you mean joints?"),
        ([*ALL, "speed", 2], "unexpected keyword argument 'speed'"),
        (["--env", "push", "--env-args", "speed", 2], "Gymnasium id"),
        (RENAME, "together with --env"),
    ],
)
def test_a_mistake_is_explained(run, cli, flags, message):
    result = cli("eval", run, *flags)

    assert result.code == 2
    assert message in result.err


def test_noise_stays_within_the_space_but_does_not_pull_an_action_into_it():
    class Constant:
        cameras, history = {}, 1

        def reset(self, episodes):
            pass

        def act(self, episodes):
            return [np.float32([[3, 0, -3]])] * len(episodes)

    simulators = Simulators(find_tasks("Arm-v0"), 40, "recording", SimConfig(workers=0), noise=1)
    actions = np.concatenate([episode.actions for episode in rollout(simulators, Constant())])

    assert (actions[:, 0].max(), actions[:, 2].min(), np.abs(actions[:, 1]).max()) == (3, -3, 1)


def test_an_environment_that_cannot_be_copied_is_explained():
    lock = threading.Lock()
    gymnasium.register("Locked-v0", lambda: lock and Arm())
    simulators = Simulators(find_tasks("Locked-v0"), 1, "scoring", SimConfig(workers=1))
    with pytest.raises(etude.EtudeError, match="no workers"):
        next(rollout(simulators, Expert()))


SCRIPT = """
import os, sys, gymnasium, numpy as np
from etude.sim.config import SimConfig
from etude.sim.push import PushEnv
from etude.sim.push_expert import push_expert
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from dataclasses import replace

print("The script runs.")
os.has_cuda = True
del os.fork

class Own(PushEnv):
    def reset(self, **options):
        observation, info = super().reset(**options)
        self.inherited = np.float32(hasattr(os, "has_cuda"))
        if not self.inherited:
            print("Simulators print.")
        return observation | {"inherited": self.inherited}, info

gymnasium.register("Own-v0", Own, max_episode_steps=9, disable_env_checker=True)
tasks = [replace(find_tasks("Own-v0")[0], expert=lambda: push_expert)]
here, there = (
    list(rollout(Simulators(tasks, 5, "scoring", config, noise=1), Expert(), record=True))
    for config in (SimConfig(workers=0), SimConfig(workers=2, parallel=3))
)
np.testing.assert_array_equal([e.actions for e in here], [e.actions for e in there])
print(here[0].observations[0]["inherited"], there[0].observations[0]["inherited"])
"""


def test_workers_inherit_nothing_and_do_not_run_the_script_again(tmp_path):
    """The script has no `__main__` guard, and defines the environment itself."""
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)

    assert done.stdout.splitlines() == ["The script runs.", "1.0 0.0"], done.stderr
    assert done.stderr.count("Simulators print.") == 5
