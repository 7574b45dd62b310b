"""How well success imagined by `etude rank` agrees with real success.

python benchmarks/rank_agreement.py push --out runs/agreement

Ten policies play the same 100 layouts, in the simulator and in each of three world models. Two of
those differ in their seed, and the third learns from shuffled actions. Five policies lend episodes
to the world models' data, and five, from other runs, lend none. The same command again resumes.

The layouts are those of `eval --seed 0`. world-small was tuned on push's data, with eight of its
policies on 64 layouts of `--seed 7`. The checkpoints for plate-slide were picked, to span 50
points, on 16 layouts of `--seed 7`.
"""

import argparse
import contextlib
import io
import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

import etude
from etude.cli.main import main as command
from etude.data.recording import Recording, write_lerobot
from etude.report.ranking import mmrv, pearson
from etude.sim.config import SimConfig
from etude.sim.push import LAYOUT
from etude.sim.rollout import Expert, rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from etude.storage.atomic import staged, write_json
from etude.workflows.collecting import columns_of

EPISODES = 100
QUIETLY = "--threads 1 --eval-every 0 --tracking.no-tensorboard"
POLICY = f"--val-fraction 0 --checkpoints.keep-last None {QUIETLY}"
Run = tuple[str, tuple[int, ...]]
"""A policy's flags, and the steps of its checkpoints that are ranked."""


@dataclass(frozen=True)
class Setting:
    env: str
    steps: int
    """The time limit."""
    layout: str
    """The key whose first value tells layouts apart."""
    demonstrations: int
    """Recorded once with the expert's usual noise, and once with `noise`."""
    noise: float
    recorded: Run
    unseen: dict[str, Run]
    world: str
    """A preset and its flags."""
    cameras: tuple[str, ...] = ()
    reading: str = ""
    """Flags for the policies and the world models alike."""


SMALL = "--batch-size 64 --lr 3e-3 --network.width 128 --save-every 100"
ONE = f"{SMALL} --senses.history 1 --augment.state-noise 0"
TWO = f"{SMALL} --senses.history 2 --augment.state-noise 0.1"
SKILLS = "--parent.chunk.length 8 --parent.steps 600"
BRIEFLY = "policy-small --steps 200 --save-every 10"
SETTINGS = {
    "push": Setting(
        "push",
        steps=100,
        layout=LAYOUT,
        demonstrations=200,
        noise=0.7,
        recorded=(f"policy-skills --steps 800 {SKILLS} {ONE}", (100, 200, 300, 400, 800)),
        unseen={
            "mlp": (f"policy-mlp --chunk.length 8 --steps 400 --seed 1 {TWO}", (100, 400)),
            "10-demos": (f"policy-skills --steps 400 --seed 2 --pick.per-task 10 {ONE}", (400,)),
            "30-demos": (f"policy-skills --steps 400 --seed 3 --pick.per-task 30 {TWO}", (400,)),
            "60-demos": (f"policy-skills --steps 400 --seed 4 --pick.per-task 60 {ONE}", (400,)),
        },
        world="world-small",
    ),
    "plate-slide": Setting(
        "metaworld/plate-slide",
        steps=80,
        layout="observation.state",
        demonstrations=80,
        noise=1,
        recorded=(BRIEFLY, (10, 20, 40, 60, 200)),
        unseen={
            "1-demo": (f"{BRIEFLY} --seed 1 --pick.per-task 1", (200,)),
            "2-demos": (f"{BRIEFLY} --seed 2 --pick.per-task 2", (200,)),
            "10-demos": (f"{BRIEFLY} --seed 3 --pick.per-task 10", (10, 30, 100)),
        },
        world="world-latent",
        cameras=("behindGripper",),
        reading="--read.state observation.state[0:4]",
    ),
}
WORLDS = {"seed-0": 0, "seed-1": 1, "shuffled": 0}


def run(flags, *paths):
    """Run a command in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if command([*flags.split(), *map(str, paths)]):
            raise SystemExit(2)
    return printed.getvalue()


def kept(path, measure):
    if not path.exists():
        began = time.process_time()
        write_json(path, measure() | {"cpu_minutes": (time.process_time() - began) / 60})
    return json.loads(path.read_text())


def collect(setting, out, flags, *paths):
    if not out.exists():
        limits = f"--env {setting.env} --max-steps {setting.steps} --workers 0"
        run(f"collect episodes {limits} {flags}", *paths, "--out", out)
    return out


def train_policy(setting, out, flags, steps, *paths):
    run(f"train {flags} {POLICY} {setting.reading}", *paths, "--out", out)
    return [out / f"checkpoints/step-{step:08d}" for step in steps]


def record_layouts(setting, out):
    """The expert, on the layouts that `etude eval` scores. Only first frames start a ranking."""
    if not out.exists():
        (task,), config = find_tasks(setting.env), SimConfig(max_steps=setting.steps, workers=0)
        simulators = Simulators([task], EPISODES, "scoring", config, noise=task.noise)
        cameras = {f"observation.images.{name}": task.image_size for name in setting.cameras}
        episodes = sorted(rollout(simulators, Expert(cameras), record=True), key=lambda e: e.index)
        recordings = (Recording(task.instruction, columns_of(each)) for each in episodes)
        write_lerobot(out, recordings, fps=episodes[0].fps, robot_type=setting.env)
    return out


def layouts_of(setting, *folders):
    return {e[setting.layout][0].tobytes() for data in folders for e in etude.open_dataset(data)}


def with_shuffled_actions(data, out):
    """A copy in which each step has the action of a random other one."""
    if not out.exists():
        with staged(out) as draft:
            shutil.copytree(data, draft)
            for path in draft.glob("data/*/*.parquet"):
                table = pq.read_table(path)
                actions = table["action"].take(np.random.default_rng(0).permutation(len(table)))
                place = table.column_names.index("action")
                pq.write_table(table.set_column(place, table.field(place), actions), path)
    return out


def imagine(setting, out, name, data, policies, layouts, preset):
    """`out` is this preset's own folder."""
    if name == "shuffled":
        data = [with_shuffled_actions(each, out / "shuffled-data" / each.name) for each in data]
    world = ["--data", *data, "--out", out / name]
    run(f"train {preset} {QUIETLY} {setting.reading} --seed {WORLDS[name]}", *world)
    ranking = ["--world", out / name / "model", "--data", layouts, "--count", EPISODES]
    return json.loads(run("rank", *policies, *ranking, "--steps", setting.steps, "--json"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=SETTINGS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--worlds", nargs="*", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--world", help="A preset and its flags, in place of the task's own")
    options = parser.parse_args()
    setting, out = SETTINGS[options.task], options.out / options.task
    world = options.world or setting.world
    torch.set_num_threads(1)

    expert = f"--count {setting.demonstrations}"
    expert += f" --cameras {' '.join(setting.cameras)}" if setting.cameras else ""
    shown = collect(setting, out / "data/expert", f"{expert} --seed 1")
    noisy = collect(setting, out / "data/noisy", f"{expert} --noise {setting.noise} --seed 2")
    data = [shown, noisy]
    policies = train_policy(setting, out / "recorded", *setting.recorded, "--data", shown)
    for number, policy in enumerate(policies):
        flags = f"--count 50 --seed {10 + number}"
        data.append(collect(setting, out / f"data/{policy.name}", flags, "--policy", policy))
    for name, (flags, steps) in setting.unseen.items():
        skills = ["--skills", out / "recorded/skills"] * flags.startswith("policy-skills")
        policies += train_policy(setting, out / name, flags, steps, "--data", shown, *skills)

    layouts = record_layouts(setting, out / "layouts")
    assert len(layouts_of(setting, layouts) - layouts_of(setting, *data)) == EPISODES

    def really():
        flags = f"--env {setting.env} --count {EPISODES} --max-steps {setting.steps} --workers 0"
        scores = (json.loads(run("eval", p, *flags.split(), "--json")) for p in policies)
        return {"rates": [each["success_rate"] for each in scores]}

    real = kept(out / "real.json", really)["rates"]
    (own := out / world.replace(" ", "")).mkdir(exist_ok=True)
    rankings = {
        name: kept(
            own / f"{name}.json",
            lambda n=name: imagine(setting, own, n, data, policies, layouts, world),
        )
        for name in options.worlds
    }
    if rankings:
        report(out, policies, real, rankings)


def report(out, policies, real, rankings):
    rates = {n: [p["imagined_success"] for p in r["policies"]] for n, r in rankings.items()}
    unseen = slice(len(policies) // 2, None)
    print(f"{'':42}{'real':>6}" + "".join(f"{name:>10}" for name in rates))
    for place, policy in enumerate(policies):
        cells = "".join(f"{each[place]:10.2f}" for each in rates.values())
        print(f"{policy.relative_to(out)!s:42}{real[place]:6.2f}{cells}")
    print(f"Real success spans {100 * np.ptp(real):.0f} points.")
    for name, imagined in rates.items():
        print(
            f"{name}: r {pearson(real, imagined):.3f}, MMRV {mmrv(real, imagined):.3f}, mean error "
            f"{np.abs(np.subtract(real, imagined)).mean():.3f}; r of the unseen five "
            f"{pearson(real[unseen], imagined[unseen]):.3f}; trusted {rankings[name]['trusted']}; "
            f"{rankings[name]['cpu_minutes']:.1f} CPU-minutes"
        )
    if true := [imagined for name, imagined in rates.items() if name != "shuffled"]:
        r, violation = (np.mean([f(real, each) for each in true]) for f in (pearson, mmrv))
        print(f"Mean of {len(true)} world models: r {r:.3f}, MMRV {violation:.3f}")


if __name__ == "__main__":
    main()
