"""Policies on fresh layouts in simulators, and on held-out episodes of real arms.

python benchmarks/policy_quality.py BENCHMARK... --out FOLDER [--pusht P] [--g1 P] [--cr5 P]

The same command again resumes. `ml45-test` goes on from the runs of `ml45-train`.

Scoring uses the layouts of `eval --seed 0`, and the episodes that `--val-fraction 0.1` holds out.
`policy-small` was tuned on 64 other PushT layouts, on 26 other ALOHA layouts, and on the further
real episodes that `--val-fraction 0.25` holds out.
"""

import argparse
import json
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# MetaWorld's state repeats the step before. A policy can lean on that and ignore the objects.
PRESENT = "--read.state observation.state[0:18] observation.state[36:39]"
SHOWN = (
    "success_rate success_interval score coverage held tasks_solved action_error "
    "action_error_baseline action_error_blind action_error_executed "
    "action_error_executed_baseline starts_from_rest"
)
SMALL = {"small": "policy-small"}
SKILLS_AND_MLP = {"skills": "policy-skills", "mlp": "policy-mlp"}


@dataclass(frozen=True)
class Benchmark:
    runs: dict[str, str]
    """The preset and the flags of each. {out} is the folder of --out."""
    flags: str = ""
    """For all of them."""
    env: str | None = None
    scored: int = 0
    recorded: int = 0
    """Episodes of each task to record. 0 takes the option named by the benchmark's first word."""
    cameras: str = ""
    """Flags for that recording."""
    seed: int = 0


BENCHMARKS = {
    "pusht": Benchmark(
        {f"seed-{seed}": f"policy-small --seed {seed}" for seed in (0, 1)},
        "--read.state agent_pos",
        "pusht",
        scored=100,
    ),
    "pusht-proxy": Benchmark(
        {"seed-1": "policy-small --seed 1 --validation.metric action_error"},
        "--read.state agent_pos --rollouts.env pusht --rollouts.count 24 --rollouts.workers 0",
        "pusht",
        scored=100,
    ),
    "pusht-heads": Benchmark(
        {
            head: f"policy-small --network.architecture {head}"
            for head in ("mixture", "dense", "mlp")
        },
        "--read.state agent_pos --steps 1200 --eval-every 0",
        "pusht",
        scored=100,
        seed=1,
    ),
    "cr5": Benchmark(SMALL),
    "g1": Benchmark(SMALL),
    "aloha": Benchmark(SMALL, "", "aloha/transfer-cube", scored=100, recorded=50),
    "mt10": Benchmark(
        SMALL | SKILLS_AND_MLP, "--pick.successes", "metaworld/mt10", scored=20, recorded=50
    ),
    "mt10-pixels": Benchmark(
        SMALL,
        "--pick.successes --read.state observation.state[0:4]",
        "metaworld/mt10",
        scored=10,
        recorded=50,
        cameras="--cameras corner4 behindGripper --size 96",
    ),
    "push": Benchmark(SKILLS_AND_MLP, "--steps 1000", "push", scored=200, recorded=500),
    "ml45-train": Benchmark(
        # Long chunks blur the moment at which a grasp begins. The noise is for ml45-test's sake.
        {
            "skills": "policy-skills --parent.chunk.length 4 --parent.steps 800 "
            "--network.components 1",
            "mlp": "policy-mlp --chunk.length 4",
        },
        f"--pick.successes {PRESENT} --steps 12000 --batch-size 256 --network.width 192 "
        "--eval-every 4000 --acting.execute 2 --augment.place-noise 0.5",
        "metaworld/ml45-train",
        scored=10,
        recorded=100,
    ),
    "ml45-test": Benchmark(
        {run: f"policy-fewshot --init {{out}}/ml45-train-{run}" for run in SKILLS_AND_MLP},
        f"--pick.successes --pick.per-task 5 {PRESENT}",
        "metaworld/ml45-test",
        scored=30,
        recorded=8,
    ),
    "pusht-keypoints": Benchmark(
        SKILLS_AND_MLP,
        "--cameras none --read.state agent_pos keypoint --senses.differences 96 "
        "--augment.state-noise 0.02 --steps 2500 --batch-size 256 --acting.execute 8 "
        "--eval-every 2500",
        "pusht",
        scored=100,
    ),
}


def etude(*arguments):
    """Run a command on one thread. Returns its output, and its minutes of CPU time."""

    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    command = [sys.executable, "-m", "etude", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return output, (spent() - before) / 60


def measure(name, kind, options):
    benchmark, run = BENCHMARKS[name], options.out / f"{name}-{kind}"
    data = getattr(options, name.split("-")[0], None) or options.out / "data" / name
    if benchmark.recorded and not data.exists():
        recording = ["--env", benchmark.env, "--count", benchmark.recorded, "--out", data]
        etude("collect", "episodes", *recording, *benchmark.cameras.split())
    words = f"{benchmark.runs[kind]} {benchmark.flags} --threads 1 --workers 0".split()
    flags = [word.format(out=options.out) for word in words]
    _, minutes = etude("train", *flags, "--data", data, "--out", run)
    rollouts = ["--env", benchmark.env, "--count", benchmark.scored, "--seed", benchmark.seed]
    scoring = rollouts if benchmark.env else []
    if options.train_only:
        return {"cpu_minutes": round(minutes, 1)}
    figures = json.loads(etude("eval", run, *scoring, "--workers", 0, "--json")[0])
    (run / "scored.json").write_text(json.dumps(figures, indent=2))
    return {"cpu_minutes": round(minutes, 1)} | {
        k: figures[k] for k in SHOWN.split() if k in figures
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pusht", type=Path, help="Diffusion Policy's PushT data, as zarr")
    parser.add_argument("--g1", type=Path, help="The G1 recording, as a LeRobot data set")
    parser.add_argument("--cr5", type=Path, help="The CR5 recording, as a LeRobot data set")
    parser.add_argument("--only", help="Just the runs of this name, such as small")
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    for name in options.benchmarks:
        for kind in BENCHMARKS[name].runs:
            if options.only in (None, kind):
                print(name, kind, json.dumps(measure(name, kind, options)), flush=True)


if __name__ == "__main__":
    main()
