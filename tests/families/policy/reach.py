"""A task that a tiny policy learns in seconds: move a hand to a place that depends on a mark.

Actions are target positions in millimetres, far from zero, with a third dimension that is constant.
"""

import gymnasium
import numpy as np

import etude
from etude.data.recording import Recording, write_lerobot

CENTRE, SPEED = 500.0, 15.0
GOALS = {
    "Go to it.": lambda mark: mark,
    "Go opposite.": lambda mark: 2 * CENTRE - mark,
    "Go beyond.": lambda mark: mark + 250,
}
STATE = ["hand", "mark"]


class Reach(gymnasium.Env):
    def __init__(self, task="Go to it.", reports=True):
        self.goal, self.reports = GOALS[task], reports
        self.action_space = gymnasium.spaces.Box(0, 2000, (3,), np.float32)
        place = gymnasium.spaces.Box(0, 2000, (2,), np.float32)
        self.observation_space = gymnasium.spaces.Dict({"hand": place, "mark": place})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.mark = self.np_random.uniform(400, 600, (2, 2)).astype(np.float32)
        return {"hand": self.hand.copy(), "mark": self.mark.copy()}, {}

    def step(self, action):
        self.hand = np.float32(action[:2])
        apart = float(np.abs(self.hand - self.goal(self.mark)).max())
        info = {"is_success": apart < 25} if self.reports else {}
        return {"hand": self.hand.copy(), "mark": self.mark.copy()}, -apart, False, False, info

    def expert(self):
        return np.float32(
            [*(self.hand + (self.goal(self.mark) - self.hand).clip(-SPEED, SPEED)), 7]
        )


for name, options in {"Reach-v0": {}, "Silent-v0": {"reports": False}}.items():
    if name not in gymnasium.registry:
        gymnasium.register(name, Reach, max_episode_steps=24, kwargs=options)


def record_reach(folder, tasks, count=40, steps=16):
    def episode(task, number):
        env, rows = Reach(task), []
        observation, _ = env.reset(seed=number)
        for _ in range(steps):
            rows.append(observation | {"action": env.expert()})
            observation, *_ = env.step(rows[-1]["action"])
        return Recording(task, {key: np.array([row[key] for row in rows]) for key in rows[0]})

    episodes = (episode(task, number) for number in range(count) for task in tasks)
    write_lerobot(folder, episodes, fps=10, robot_type="reach")
    return folder


def train(data, out, preset="policy-skills-tiny", **changes):
    plain = {"data": [str(data)], "out": str(out), "device": "cpu", "tracking.tensorboard": False}
    quick = {"read.state": STATE, "eval_every": 0, "microbatch_size": None}
    if preset == "policy-skills-tiny":
        quick |= {"lr": 0.01, "batch_size": 64, "network.dropout": 0}
    if preset == "policy-skills-tiny" and not {"init", "skills"} & {*changes}:
        quick |= {"parent.eval_every": 0, "parent.microbatch_size": None, "parent.batch_size": 64}
        if "parent.quantizer" not in changes:
            quick |= {"parent.quantizer.levels": [15, 15, 15]}
    return etude.train_preset(preset, **plain | quick | changes).folder


def success(policy, task, episodes=20):
    won = 0
    for number in range(episodes):
        env = Reach(task)
        observation, _ = env.reset(seed=1000 + number)
        policy.reset()
        for _ in range(40):
            observation, *_, info = env.step(policy.act(observation, task))
            if info["is_success"]:
                won += 1
                break
    return won / episodes
