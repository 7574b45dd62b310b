"""What latency costs a policy in closed loop, and what the controller costs a tick.

    python benchmarks/controller.py RUN --env push

`act` waits for each chunk, with the simulator paused. `no history` gives it one step, as
openpi's clients do. `waiting` is a loop that holds the robot
until each chunk comes. The jump is how far the first action of a new chunk lies from the one that
the old chunk had for that tick, and the step is the mean change between any two actions.
Blending was chosen on seeds from 10,000; figures are from 0.
"""

import argparse
import logging
import time

import numpy as np

import etude
from etude.sim.keys import as_columns, take
from etude.sim.tasks import find_task


class Plain:
    """Executes `execute` actions of each chunk, after holding for `latency` ticks."""

    alarm = False

    def __init__(self, policy, latency, history=None):
        self.history = history or policy.interface.history
        self.policy, self.latency, self.interface = policy, latency, policy.interface
        self.jumps = []

    def reset(self, seed):
        self.rng, self.steps, self.queue, self.chunk = np.random.default_rng(seed), [], [], None

    def step(self, observation):
        self.steps = [*self.steps, observation][-self.history :]
        if not self.queue:
            old, execute = self.chunk, self.interface.execute
            self.chunk = self.policy.infer(self.steps, None, self.rng).actions
            if old is not None:
                self.jumps.append(np.linalg.norm(self.chunk[0] - old[execute]))
                self.queue = [old[execute - 1] * self.interface.is_position] * self.latency
            self.queue += list(self.chunk[:execute])
        return self.queue.pop(0)


class Watched(etude.Controller):
    def __init__(self, policy, latency):
        super().__init__(policy, background=False, latency=latency)
        self.jumps, self.idle_ticks = [], []

    def step(self, observation):
        before, request, began = self._queue.actions, self._request, time.perf_counter()
        due, action = self._due, super().step(observation)
        if self._due != due and len(before):
            self.jumps.append(np.linalg.norm(action - before[0]))
        elif self._due == due and self._request is request:
            self.idle_ticks.append(time.perf_counter() - began)
        return action


def episodes(driver, task, seeds):
    """Each one's success, score and the share of its length at which the alarm rang."""
    interface = driver.interface
    env = task.make({key: shape[:2] for key, shape in interface.cameras.items()})
    for seed in seeds:
        state, _ = env.reset(seed=seed)
        driver.reset(seed)
        success, score, alarms, actions, done = False, 0.0, [], [], False
        while not done:
            seen = getattr(env, "images", dict)() | state if interface.cameras else state
            sources = interface.keys.match(as_columns(seen), task.name, "", task.aliases, seen)
            actions.append(driver.step(take(sources, seen)))
            state, _, terminated, truncated, info = env.step(actions[-1])
            success, done = success or info["success"], terminated or truncated
            score = max(score, info.get("score", success))
            alarms.append(driver.alarm)
        yield (
            success,
            score,
            1 - np.mean(alarms),
            np.linalg.norm(np.diff(actions, axis=0), axis=1).mean(),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--env", default="push")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--latency", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["act", "no history", "waiting", "controller"])
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    policy, task = etude.load(args.model, "cpu"), find_task(args.env)
    drivers = {
        "act": Plain(policy, 0),
        "no history": Plain(policy, 0, history=1),
        "waiting": Plain(policy, args.latency),
        "controller": Watched(policy, args.latency),
    }
    for name in args.only:
        driver = drivers[name]
        seeds = range(args.first_seed, args.first_seed + args.episodes)
        success, score, rang, step = map(np.array, zip(*episodes(driver, task, seeds), strict=True))
        jump = np.mean(driver.jumps)
        figures = f"score {score.mean():.3f}  jump {jump:.3g}  step {step.mean():.3g}"
        print(f"{name:11} success {success.mean():.1%}  {figures}", flush=True)
    if driver is not drivers["controller"]:
        return
    print(f"A tick without inference: {1000 * np.median(driver.idle_ticks):.2f} ms")
    print(
        f"The alarm rang before the last third of {(rang[~success] < 2 / 3).sum()} of "
        f"{(~success).sum()} failures, and in {(rang[success] < 1).sum()} of "
        f"{success.sum()} successes."
    )


if __name__ == "__main__":
    main()
