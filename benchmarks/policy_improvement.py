"""Real success before and after each way of improving a policy, beside filtered cloning.

python benchmarks/policy_improvement.py ROW... --out FOLDER

The same command again resumes. The two seeds of a row share the first policy, its attempts and the
world model. Each seed is scored on 200 layouts of its own, those of `eval --seed 100` and `101`.
The method was chosen on `push`, with this first policy and these attempts, on the layouts of
`--seed 7` and on 600 others. MetaWorld's task and demonstrations were chosen on `--seed 7` too.
"""

import argparse
import json
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import etude
from etude.data.recording import Recording, write_lerobot
from etude.errors import EtudeError

ATTEMPTS, SCORED, SCORING_SEED = 200, 200, 100
WORLD_STEPS = 2000
# MetaWorld's state repeats the step before. A policy can lean on that and ignore the objects.
PRESENT = ("observation.state[0:18]", "observation.state[36:39]")


@dataclass
class Setting:
    """A task, a first policy and its attempts. Whatever is in the folder already is kept."""

    folder: Path
    env: str
    demonstrated: int
    state: tuple[str, ...] = ()
    val_fraction: float = 0
    round: int = 600
    """The attempts in each round of practice in the simulator."""
    patience: int | None = None
    """The steps after which such an attempt has failed. Scoring has the task's own limit."""

    @cached_property
    def demonstrations(self) -> Path:
        return self.record("demonstrations", self.demonstrated)

    @cached_property
    def first(self) -> Path:
        flags = {"val_fraction": self.val_fraction, "read": {"state": self.state}}
        return self.train("first", "policy-small", data=self.demonstrations, **flags)

    @cached_property
    def data(self) -> list[Path]:
        return [self.demonstrations, self.attempts(ATTEMPTS, seed=1)]

    def attempts(self, count: int, seed: int) -> Path:
        return self.record(f"attempts-{seed}", count, seed=seed, policy=self.first)

    def record(self, name: str, count: int, **flags) -> Path:
        if not (self.folder / name).exists():
            etude.collect_episodes(self.env, self.folder / name, count=count, workers=0, **flags)
        return self.folder / name

    def train(self, name: str, preset: str, **flags) -> Path:
        if not (self.folder / name / "report.html").exists():
            began = time.process_time()
            etude.train_preset(preset, out=self.folder / name, log_every=500, **flags)
            print(f"{name}: {(time.process_time() - began) / 60:.1f} CPU minutes")
        return self.folder / name

    def success(self, run: Path, seed: int) -> float:
        stored = self.folder / f"{run.name}-scored-{seed}.json"
        if not stored.exists():
            flags = {"count": SCORED, "seed": SCORING_SEED + seed, "workers": 0}
            stored.write_text(json.dumps(etude.evaluate(run, env=self.env, **flags).to_dict()))
        return json.loads(stored.read_text())["success_rate"]


def improve(setting: Setting, seed: int) -> Path:
    flags = {"init": setting.first, "data": setting.data, "seed": seed}
    return setting.train(f"improve-{seed}", "policy-improve", **flags)


def in_simulator(setting: Setting, seed: int) -> Path:
    flags = {"init": setting.first, "env": setting.env, "seed": seed, "episodes": setting.round}
    # One episode, since the script scores it.
    flags["rollouts"] = {"count": 1, "workers": 0, "max_steps": setting.patience}
    return setting.train(f"env-{seed}", "policy-rl", **flags)


def in_imagination(setting: Setting, seed: int) -> Path:
    world = setting.train("world", "world-small", data=setting.data, steps=WORLD_STEPS)
    flags = {"init": setting.first, "world": world, "seed": seed}
    if seed:
        flags["validator"] = setting.folder / "world-0/validator"
    return setting.train(f"world-{seed}", "policy-rl", **flags)


def in_shuffled_world(setting: Setting, seed: int) -> Path:
    data = with_shuffled_actions(setting)
    world = setting.train("shuffled-world", "world-small", data=data, steps=WORLD_STEPS)
    flags = {"init": setting.first, "world": world, "seed": seed}
    return setting.train(f"shuffled-{seed}", "policy-rl", **flags)


def with_shuffled_actions(setting: Setting) -> Path:
    """The same episodes, with every action drawn from anywhere in them."""
    if not (folder := setting.folder / "shuffled").exists():
        episodes = [episode for data in setting.data for episode in etude.open_dataset(data)]
        actions, rng = np.concatenate([e.actions for e in episodes]), np.random.default_rng(0)

        def shuffled(episode) -> Recording:
            keys = (key for key in episode.columns if key.startswith(("observation.", "next.")))
            columns = {key: episode[key][:] for key in keys}
            return Recording(episode.task, columns | {"action": rng.choice(actions, len(episode))})

        write_lerobot(folder, map(shuffled, episodes), fps=10, robot_type=setting.env)
    return folder


def filtered(setting: Setting, seed: int, more: int = 0) -> Path:
    """As `policy-small` trains, encoder included, and for more steps than any route takes."""
    data = setting.data + ([setting.attempts(more, len(setting.data))] if more else [])
    flags = {"init": setting.first, "data": data, "seed": seed, "steps": 1500, "val_fraction": 0}
    name = f"filtered-{ATTEMPTS + more}-{seed}"
    return setting.train(name, "policy-small", pick={"successes": True}, **flags)


SETTINGS = {
    "push": {"env": "push", "demonstrated": 25},
    "good": {"env": "push", "demonstrated": 400, "val_fraction": 0.1},
    "metaworld": {
        "env": "metaworld/push",
        "demonstrated": 10,
        "state": PRESENT,
        "round": 300,
        "patience": 100,
    },
}
ROUTES = {
    "improve": improve,
    "env": in_simulator,
    "world": in_imagination,
    "shuffled": in_shuffled_world,
    "filtered-200": filtered,
    "filtered-3600": lambda setting, seed: filtered(setting, seed, more=3400),
}
ROWS = [f"push/{route}" for route in ROUTES]
ROWS += ["good/improve", "good/env", "good/world", "metaworld/env"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"SETTING/ROUTE: {' '.join(ROWS)}")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    arguments = parser.parse_args()
    table = ["| Row | Before | After | Gain |", "|---|---|---|---|"]
    for row in arguments.rows:
        name, route = row.split("/")
        setting, seeds = Setting(arguments.out / name, **SETTINGS[name]), arguments.seeds
        try:
            after = [setting.success(ROUTES[route](setting, seed), seed) for seed in seeds]
        except EtudeError as refusal:
            table.append(f"| {row} | | Refused: {' '.join(str(refusal).split())} | |")
            continue
        before = [setting.success(setting.first, seed) for seed in seeds]
        cells = (", ".join(f"{rate:.1%}" for rate in rates) for rates in (before, after))
        gain = 100 * (np.mean(after) - np.mean(before))
        table.append(f"| {row} | {' | '.join(cells)} | {gain:+.1f} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
