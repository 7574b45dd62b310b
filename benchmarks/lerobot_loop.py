"""etude and the real LeRobot, each running the other's policy. Too heavy for the test suite.

In LeRobot's own environment, with etude and plugins/lerobot_policy_etude installed:

    python benchmarks/lerobot_loop.py FOLDER

It trains a policy on `push`, commanded by target positions as an arm is. `lerobot-rollout` then
drives a robot class that is backed by that simulator, and records the episodes. Last, checkpoints
of LeRobot's ACT and Diffusion give their actions through etude and through LeRobot.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies import (
    get_policy_class,
    make_policy_config,
    make_pre_post_processors,
    prepare_observation_for_inference,
)
from lerobot.robots import Robot, RobotConfig
from lerobot.rollout.strategies import core
from lerobot.scripts import lerobot_rollout

import etude
from etude.cli.main import main as command
from etude.data.recording import Recording, write_lerobot
from etude.sim.push import CAMERA, FPS, MAX_STEPS, SPEED, STATE, PushEnv
from etude.sim.push_expert import push_expert
from etude.workflows.policies import open_policy

JOINTS = ["x.pos", "y.pos"]
SPEED_UP = 3
"""The loop runs this much faster than the simulator's own time."""


class Targets(PushEnv):
    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.action_space = gymnasium.spaces.Box(-1, 2, (2,), np.float32)

    def step(self, action):
        return super().step(((action - [self.pusher.real, self.pusher.imag]) / SPEED).clip(-1, 1))


gymnasium.register("PushTargets-v0", Targets, max_episode_steps=MAX_STEPS)


@RobotConfig.register_subclass("push")
@dataclass
class PushRobotConfig(RobotConfig):
    pass


class PushRobot(Robot):
    """Its joints come in the reverse of the data's order."""

    config_class, name = PushRobotConfig, "push"
    is_connected = is_calibrated = False
    action_features = dict.fromkeys(JOINTS[::-1], float)
    observation_features = action_features | {"top": (64, 64, 3)}
    successes = []  # noqa: RUF012

    def connect(self, calibrate=True):
        self.env, self.is_connected, self.steps = Targets(), True, MAX_STEPS
        self.seen, _ = self.env.reset(seed=0)

    def lay_out(self):
        """What a person does between episodes."""
        self.seen, self.steps = self.env.reset(seed=len(self.successes))[0], 0
        self.successes.append(False)

    def get_observation(self):
        return dict(zip(JOINTS, self.seen[STATE].tolist(), strict=True)) | {
            "top": self.seen[CAMERA]
        }

    def send_action(self, action):
        if self.steps < MAX_STEPS and not self.successes[-1]:
            self.seen, *_, info = self.env.step(np.float32([action[name] for name in JOINTS]))
            self.successes[-1], self.steps = bool(info["success"]), self.steps + 1
        return action

    def disconnect(self):
        self.is_connected = False

    calibrate = configure = lambda self: None


def demonstrate(folder, count):
    def episode(seed):
        env, rng, rows = Targets(), np.random.default_rng(seed), []
        seen, done = env.reset(seed=10_000 + seed)[0], False
        while not done and len(rows) < MAX_STEPS:
            velocity = (push_expert(seen) + rng.normal(0, 0.3, 2)).clip(-1, 1)
            target = np.float32(seen[STATE] + SPEED * velocity)
            rows.append({CAMERA: seen[CAMERA], STATE: seen[STATE], "action": target})
            seen, _, done, *_ = env.step(target)
        return Recording("", {key: np.array([row[key] for row in rows]) for key in rows[0]})

    write_lerobot(folder, map(episode, range(count)), fps=FPS, robot_type="push")
    info = json.loads((folder / "meta/info.json").read_text())
    for key in (STATE, "action"):
        info["features"][key]["names"] = JOINTS
    (folder / "meta/info.json").write_text(json.dumps(info))


def roll_out(policy, folder, episodes):
    flags = {
        "policy.path": policy,
        "policy.fps": FPS,
        "robot.type": "push",
        "strategy.type": "episodic",
        "fps": FPS * SPEED_UP,
        "device": "cpu",
        "play_sounds": "false",
        "dataset.repo_id": "local/rollout_push",
        "dataset.root": folder,
        "dataset.push_to_hub": "false",
        "dataset.fps": FPS * SPEED_UP,
        "dataset.single_task": "Push.",
        "dataset.num_episodes": episodes,
        "dataset.episode_time_s": 1.1 * MAX_STEPS / FPS / SPEED_UP,
        "dataset.reset_time_s": 0,
        "dataset.rgb_encoder.vcodec": "h264",
        "strategy.reset_to_initial_position": "false",
    }
    sys.argv = ["lerobot-rollout", *(f"--{name}={value}" for name, value in flags.items())]
    core.start_episode = PushRobot.lay_out
    lerobot_rollout.main()
    return PushRobot.successes


def difference(kind, folder, **settings):
    """The largest between the actions of a random checkpoint, here and in `select_action`."""
    shapes = {CAMERA: ("VISUAL", (3, 64, 64)), STATE: ("STATE", (2,)), "action": ("ACTION", (2,))}
    features = {k: PolicyFeature(FeatureType(t), shape) for k, (t, shape) in shapes.items()}
    outputs = {"action": features.pop("action")}
    config = make_policy_config(
        kind,
        input_features=features,
        output_features=outputs,
        device="cpu",
        pretrained_backbone_weights=None,
        **settings,
    )
    numbers = {"mean": 0.4, "std": 0.2, "min": -0.5, "max": 0.9}
    stats = {
        key: {
            name: torch.full((3, 1, 1) if key == CAMERA else (2,), n) for name, n in numbers.items()
        }
        for key in shapes
    }
    theirs = get_policy_class(kind)(config).eval()
    before, after = make_pre_post_processors(config, dataset_stats=stats)
    for part in (theirs, before, after):
        part.save_pretrained(folder)

    ours, env, steps, apart = open_policy(folder, "cpu"), PushEnv(), [], []
    seen, _ = env.reset(seed=0)
    for tick in range(3 * config.n_action_steps):
        steps.append({key: seen[key] for key in features})
        if tick % config.n_action_steps == 0:
            chunk = ours.infer(steps[-config.n_obs_steps :], None, np.random.default_rng(0)).actions
            torch.manual_seed(int(np.random.default_rng(0).integers(2**31)))
        with torch.inference_mode():
            batch = before(prepare_observation_for_inference(dict(steps[-1]), torch.device("cpu")))
            action = after(theirs.select_action(batch))[0].numpy()
        apart.append(np.abs(action - chunk[tick % config.n_action_steps]).max())
        seen = env.step(action.clip(-1, 1))[0]
    print(etude.evaluate(folder, env="push", count=1).method)
    return max(apart)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--steps", type=int, default=3000)
    args = parser.parse_args()
    out = args.out
    if not (out / "data").exists():
        demonstrate(out / "data", 400)
    run = etude.train_preset("policy-small", data=out / "data", out=out / "run", steps=args.steps)
    scored = etude.evaluate(run.folder, env="PushTargets-v0", count=200).to_dict()
    assert command(["export", str(run.folder), "--lerobot", str(out / "exported")]) == 0
    successes = roll_out(out / "exported", out / "recorded", args.episodes)
    print(f"etude eval: {scored['success_rate']:.1%} of 200")
    print(f"lerobot-rollout: {np.mean(successes):.1%} of {len(successes)}")
    print(f"Recorded: {len(etude.open_dataset(out / 'recorded'))} episodes")
    act = difference("act", out / "act", dim_model=64, chunk_size=20, n_action_steps=10)
    diffusion = difference(
        "diffusion", out / "diffusion", down_dims=(32, 64), num_inference_steps=3
    )
    print(f"Largest difference in actions: ACT {act:.1e}, Diffusion {diffusion:.1e}")


if __name__ == "__main__":
    main()
