"""A task that a tiny world model learns in seconds: turn a dial, whose colour shows how far."""

from dataclasses import replace

import gymnasium
import numpy as np

from etude.data.recording import Recording, write_lerobot
from etude.storage.settings import override
from etude.workflows.presets import resolve
from etude.workflows.training import train_config

CAMERA, STATE = "observation.images.front", "observation.state"
STEPS, SPEED, GOAL = 10, 0.15, 0.85


class Dial(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
        camera = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
        state = gymnasium.spaces.Box(0, 1, (1,), np.float32)
        self.observation_space = gymnasium.spaces.Dict({CAMERA: camera, STATE: state})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.turn = self.np_random.uniform(0.05, 0.65)
        return self.observe(), {}

    def step(self, action):
        self.turn = float(np.clip(self.turn + SPEED * action[0], 0, 1))
        won = self.turn > GOAL
        return self.observe(), float(won), won, False, {"success": won}

    def observe(self):
        return {CAMERA: self.render(), STATE: np.float32([self.turn])}

    def render(self):
        picture = np.full((16, 16, 3), 128, np.uint8)
        picture[:8] = 80 + 96 * self.turn, 176 - 96 * self.turn, 128
        return picture


if "Dial-v0" not in gymnasium.registry:
    gymnasium.register("Dial-v0", Dial, max_episode_steps=STEPS)


def fumbling(turn, rng):
    return np.clip(rng.normal(0.2, 0.7), -1, 1)


def record(folder, actor=fumbling, count=40, outcome="next.success", fps=10, rename=None):
    """`outcome` is the key, if any, that says whether each step succeeded."""
    rng = np.random.default_rng(0)

    def episode(number):
        env, rows, won = Dial(), [], False
        observation, _ = env.reset(seed=number)
        while len(rows) < STEPS and not won:
            row = observation | {"action": np.float32([actor(env.turn, rng)])}
            observation, reward, won, *_ = env.step(row["action"])
            rows.append(
                row | ({outcome: won if "success" in outcome else reward} if outcome else {})
            )
        columns = {(rename or {}).get(k, k): np.array([row[k] for row in rows]) for k in rows[0]}
        return Recording("", columns)

    write_lerobot(folder, map(episode, range(count)), fps=fps, robot_type="dial")
    return folder


def train(preset, data, out, **changes):
    quick = {"microbatch_size": None, "eval_every": 0, "device": "cpu", "network.dropout": 0}
    quick |= {"tracking.tensorboard": False, "lr": 0.01}
    if preset.startswith("world"):
        quick |= {"parent.size": 16, "parent.colour_jitter": 0, "parent.eval_every": 0}
        quick |= {"parent.microbatch_size": None, "parent.steps": 2}
    else:
        quick |= {"network.architecture": "mlp", "chunk.length": 2, "acting.execute": 2}
        quick |= {"augment.colour": 0, "val_fraction": 0, "chunk.relative_to": None}
    config = override(resolve(preset), quick | changes)
    return train_config(replace(config, data=(str(data),), out=out)).folder
