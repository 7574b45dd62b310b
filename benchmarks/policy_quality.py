"""Success on fresh layouts: the skill policy beside plain behaviour cloning on the same data.

python benchmarks/policy_quality.py BENCHMARK... --out FOLDER [--pusht PATH] [--only skills|mlp]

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


@dataclass(frozen=True)
class Benchmark:
    env: str
    recorded: int
    """Episodes of each task to record. 0 takes --pusht."""
    scored: int
    flags: str = ""
    skills_flags: str = ""
    mlp_flags: str = ""
    after: str | None = None


BENCHMARKS = {
    "push": Benchmark("push", 1000, 200),
    "mt10": Benchmark("metaworld/mt10", 50, 20, "--pick.successes"),
    "ml45-train": Benchmark(
        "metaworld/ml45-train",
        100,
        10,
        f"--pick.successes {PRESENT} --steps 12000 --network.width 192",
    ),
    "ml45-test": Benchmark(
        "metaworld/ml45-test",
        8,
        40,
        f"--pick.successes --pick.per-task 5 {PRESENT}",
        after="ml45-train",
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
    data = options.out / "data" / name if benchmark.recorded else options.pusht
    if benchmark.recorded and not data.exists():
        recording = ["--env", benchmark.env, "--count", benchmark.recorded, "--out", data]
        etude("collect", "episodes", *recording)
    preset = ["policy-small" if kind == "skills" else "policy-mlp"]
    if benchmark.after:
        preset = ["policy-fewshot", "--init", options.out / f"{benchmark.after}-{kind}"]
    flags = f"{benchmark.flags} {getattr(benchmark, f'{kind}_flags')} --threads 1".split()
    _, minutes = etude("train", *preset, "--data", data, "--out", run, *flags)
    if options.train_only:
        return {"cpu_minutes": round(minutes, 1)}
    scoring = ["--env", benchmark.env, "--count", benchmark.scored, "--workers", 0, "--json"]
    figures = json.loads(etude("eval", run, *scoring)[0])
    (run / "scored.json").write_text(json.dumps(figures, indent=2))
    shown = ("success_rate", "success_interval", "coverage", "episodes", "tasks_solved", "step")
    return {"cpu_minutes": round(minutes, 1)} | {k: figures[k] for k in shown if k in figures}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pusht", type=Path, help="Diffusion Policy's PushT data, as zarr")
    parser.add_argument("--only", choices=["skills", "mlp"])
    parser.add_argument("--train-only", action="store_true")
    options = parser.parse_args()
    for name in options.benchmarks:
        for kind in [options.only] if options.only else ["skills", "mlp"]:
            print(name, kind, json.dumps(measure(name, kind, options)), flush=True)


if __name__ == "__main__":
    main()
