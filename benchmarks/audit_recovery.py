"""How much of the success that spoiled demonstrations cost comes back without the flagged ones.

python benchmarks/audit_recovery.py --out FOLDER [--pusht PUSHT] [--seeds 3]

A fifth of the demonstrations get one fault each, at the middle strength, going round those that
touch states or actions. `policy-mlp` then learns from the state alone: on the clean recording, on
the spoiled one, and on the spoiled one without what `etude inspect` flags. The task is MetaWorld's
pick-place, or with --pusht PushT from its keypoints, whose actions are positions, as an arm's are.
"""

import argparse
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from faults import FAULTS, Demo, Planter

import etude
from etude.data.recording import Recording, write_lerobot

SPOILERS = ("units", "calibration", "stuck", "saturated", "spike", "never_moves", "too_long")
SPOILERS += ("too_short", "idle_start", "idle_end")


@dataclass(frozen=True)
class Setup:
    env: str
    figure: str
    keys: dict[str, slice]
    """Under which the state is stored."""
    state: list[str]
    joints: list[tuple[int, int]]
    positions: bool
    fps: int
    steps: int
    rollouts: int


STATE = "observation.state"
METAWORLD = Setup(
    env="metaworld/pick-place-v3",
    figure="success_rate",
    keys={STATE: slice(None)},
    state=[f"{STATE}[0:18]", f"{STATE}[36:39]"],  # The rest repeats the step before.
    joints=[(1, 1), (2, 2)],
    positions=False,
    fps=80,
    steps=500,
    rollouts=40,
)
PUSHT = Setup(
    env="pusht",
    figure="score",
    keys={"agent_pos": slice(2), "keypoint": slice(2, None)},
    state=["agent_pos", "keypoint"],
    joints=[(0, 0), (1, 1)],
    positions=True,
    fps=10,
    steps=1000,
    rollouts=60,
)


def demonstrations(out, seed, pusht):
    if pusht:
        episodes = etude.open_dataset(pusht)
        states = [np.c_[e["state"][:][:, :2], e["keypoint"][:].reshape(-1, 18)] for e in episodes]
    else:
        if not (out / "recorded").exists():
            etude.collect_episodes(METAWORLD.env, out / "recorded", count=50, seed=seed, workers=0)
        episodes = etude.open_dataset(out / "recorded")
        states = [episode[STATE][:] for episode in episodes]
    demos = [Demo(state, e.actions, {}) for state, e in zip(states, episodes, strict=True)]
    return demos, episodes[0].task


def write(folder, demos, task, setup):
    def recording(demo):
        state = {key: demo.state[:, part].astype("f4") for key, part in setup.keys.items()}
        return Recording(task, state | {"action": demo.action.astype("f4")})

    write_lerobot(folder, map(recording, demos), fps=setup.fps, robot_type=setup.env)


def spoil(demos, spoilers, seed, setup):
    """The demonstrations, and the ids of those that were spoiled."""
    states, actions = [demo.state for demo in demos], [demo.action for demo in demos]
    planter, demos = Planter(states, actions, setup.joints, setup.positions, seed), list(demos)
    chosen = planter.random.permutation(len(demos))[: len(demos) // 5].tolist()
    for index, fault in zip(chosen, cycle(spoilers)):
        demos[index] = getattr(planter, fault)(demos[index], FAULTS[fault][1][1])
    return demos, set(map(str, chosen))


def measure(out, seed, spoilers, pusht):
    setup, name = PUSHT if pusht else METAWORLD, f"{len(spoilers)}-faults"
    read = {"state": setup.state}

    def success(data, run, exclude=()):
        flags = {"steps": setup.steps, "eval_every": 0, "val_fraction": 0, "threads": 1}
        flags |= {"seed": seed, "read": read, "pick": {"exclude": exclude}}
        etude.train_preset("policy-mlp", data=out / data, out=out / "runs" / run, **flags)
        scored = etude.evaluate(out / "runs" / run, env=setup.env, count=setup.rollouts, workers=0)
        return scored.to_dict()[setup.figure]

    clean, task = demonstrations(out, seed, pusht)
    spoiled, planted = spoil(clean, spoilers, seed, setup)
    for folder, demos in (("clean", clean), (name, spoiled)):
        if not (out / folder).exists():
            write(out / folder, demos, task, setup)
    flagged = etude.inspect(out / name, read=read).flagged_episodes.keys()
    rates = [success(each, each) for each in ("clean", name)]
    rates.append(success(name, f"{name}-audited", sorted(flagged)))
    print(
        f"seed {seed}: flagged {len(flagged & planted)} of {len(planted)} spoiled and "
        f"{len(flagged - planted)} others; clean, spoiled, audited: {rates}",
        flush=True,
    )
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pusht", type=Path, help="Diffusion Policy's PushT data, as zarr")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without-units", action="store_true", help="Leave out the worst fault")
    options = parser.parse_args()
    spoilers, seeds = SPOILERS[options.without_units :], range(options.seeds)
    rates = [measure(options.out / str(seed), seed, spoilers, options.pusht) for seed in seeds]
    clean, spoiled, audited = np.mean(rates, axis=0)
    print(
        f"It scores {clean:.1%} clean, {spoiled:.1%} spoiled and {audited:.1%} audited: "
        f"{(audited - spoiled) / (clean - spoiled):.0%} of the loss is recovered."
    )


if __name__ == "__main__":
    main()
