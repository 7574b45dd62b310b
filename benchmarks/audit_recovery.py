"""How much of the success that spoiled demonstrations cost comes back without the flagged ones.

python benchmarks/audit_recovery.py --out FOLDER [--seeds 3]

A fifth of the demonstrations of a MetaWorld task get one fault each, at the middle strength, going
round those that touch states or actions. `policy-mlp` then learns from the state alone: on the
clean recording, on the spoiled one, and on the spoiled one without what `etude inspect` flags.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
from faults import FAULTS, Demo, Planter

import etude
from etude.data.recording import Recording, write_lerobot

SPOILERS = ("units", "calibration", "stuck", "saturated", "spike", "never_moves", "too_long")
SPOILERS += ("too_short", "idle_start", "idle_end")
ENV, STATE = "metaworld/pick-place-v3", "observation.state"
READ = {"state": [f"{STATE}[0:18]", f"{STATE}[36:39]"]}  # The rest repeats the step before.
DEMONSTRATIONS, ROLLOUTS, STEPS = 50, 40, 500


def write(folder, demos, task):
    columns = ({STATE: d.state.astype("f4"), "action": d.action.astype("f4")} for d in demos)
    write_lerobot(folder, (Recording(task, c) for c in columns), fps=80, robot_type="sawyer")


def spoil(demos, spoilers, seed):
    """The demonstrations, and the ids of those that were spoiled."""
    states, actions = [demo.state for demo in demos], [demo.action for demo in demos]
    planter, demos = Planter(states, actions, [(1, 1), (2, 2)], False, seed), list(demos)
    chosen = planter.random.permutation(len(demos))[: len(demos) // 5].tolist()
    for index, fault in zip(chosen, cycle(spoilers)):
        demos[index] = getattr(planter, fault)(demos[index], FAULTS[fault][1][1])
    return demos, set(map(str, chosen))


def success(data, run, seed, exclude=()):
    flags = {"steps": STEPS, "eval_every": STEPS, "val_fraction": 0, "threads": 1, "seed": seed}
    etude.train_preset(
        "policy-mlp", data=data, out=run, read=READ, pick={"exclude": exclude}, **flags
    )
    return etude.evaluate(run, env=ENV, count=ROLLOUTS, workers=0).to_dict()["success_rate"]


def measure(out, seed, spoilers):
    if not (out / "recorded").exists():
        etude.collect_episodes(ENV, out / "recorded", count=DEMONSTRATIONS, seed=seed, workers=0)
    recorded = etude.open_dataset(out / "recorded")
    clean = [Demo(e[STATE][:], e.actions, {}) for e in recorded]
    spoiled, planted = spoil(clean, spoilers, seed)
    name = f"{len(spoilers)}-faults"
    for folder, demos in (("clean", clean), (name, spoiled)):
        if not (out / folder).exists():
            write(out / folder, demos, recorded[0].task)
    flagged = etude.inspect(out / name, read=READ).flagged_episodes.keys()
    rates = [
        success(out / "clean", out / "runs/clean", seed),
        success(out / name, out / f"runs/{name}", seed),
        success(out / name, out / f"runs/{name}-audited", seed, sorted(flagged)),
    ]
    print(
        f"seed {seed}: flagged {len(flagged & planted)} of {len(planted)} spoiled and "
        f"{len(flagged - planted)} others; clean, spoiled, audited: {rates}",
        flush=True,
    )
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without-units", action="store_true", help="Leave out the worst fault")
    options = parser.parse_args()
    spoilers = SPOILERS[options.without_units :]
    rates = [measure(options.out / str(seed), seed, spoilers) for seed in range(options.seeds)]
    clean, spoiled, audited = np.mean(rates, axis=0)
    print(
        f"Success is {clean:.1%} clean, {spoiled:.1%} spoiled and {audited:.1%} audited: "
        f"{(audited - spoiled) / (clean - spoiled):.0%} of the loss is recovered."
    )


if __name__ == "__main__":
    main()
