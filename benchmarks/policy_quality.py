"""Success on fresh layouts: the skill policy beside plain behaviour cloning on the same data.

python benchmarks/policy_quality.py BENCHMARK... --out FOLDER [--pusht PATH] [--g1 PATH]

The same command again resumes. `ml45-test` goes on from the runs of `ml45-train`.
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
SHOWN = "success_rate success_interval coverage tasks_solved action_error action_error_baseline"


@dataclass(frozen=True)
class Benchmark:
    env: str | None
    recorded: int
    """Episodes of each task to record. 0 takes the path of the option with its name."""
    scored: int
    flags: str = ""
    skills_flags: str = ""
    mlp_flags: str = ""
    after: str | None = None


BENCHMARKS = {
    "push": Benchmark("push", 500, 200, "--steps 1000"),
    "mt10": Benchmark("metaworld/mt10", 50, 20, "--pick.successes"),
    "ml45-train": Benchmark(
        "metaworld/ml45-train",
        100,
        10,
        # Long chunks blur the moment at which a grasp begins. The noise is for ml45-test's sake.
        f"--pick.successes {PRESENT} --steps 12000 --batch-size 256 --network.width 192 "
        "--eval-every 4000 --acting.execute 2 --augment.place-noise 0.5",
        "--parent.chunk.length 4 --parent.steps 800 --network.components 1",
        "--chunk.length 4",
    ),
    "ml45-test": Benchmark(
        "metaworld/ml45-test",
        8,
        30,
        f"--pick.successes --pick.per-task 5 {PRESENT}",
        after="ml45-train",
    ),
    "pusht": Benchmark(
        "pusht",
        0,
        100,
        "--cameras none --read.state agent_pos keypoint --senses.differences 96 "
        "--augment.state-noise 0.02 --steps 2500 --batch-size 256 --acting.execute 8 "
        "--eval-every 2500",
    ),
    "g1": Benchmark(None, 0, 0),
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
    data = getattr(options, name, None) or options.out / "data" / name
    if benchmark.recorded and not data.exists():
        recording = ["--env", benchmark.env, "--count", benchmark.recorded, "--out", data]
        etude("collect", "episodes", *recording)
    preset = ["policy-skills" if kind == "skills" else "policy-mlp"]
    if benchmark.after:
        preset = ["policy-fewshot", "--init", options.out / f"{benchmark.after}-{kind}"]
    own = benchmark.skills_flags if kind == "skills" else benchmark.mlp_flags
    flags = f"{benchmark.flags} {own} --threads 1".split()
    _, minutes = etude("train", *preset, "--data", data, "--out", run, *flags)
    scoring = ["--env", benchmark.env, "--count", benchmark.scored] if benchmark.env else []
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
    parser.add_argument("--only", choices=["skills", "mlp"])
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    for name in options.benchmarks:
        for kind in [options.only] if options.only else ["skills", "mlp"]:
            print(name, kind, json.dumps(measure(name, kind, options)), flush=True)


if __name__ == "__main__":
    main()
