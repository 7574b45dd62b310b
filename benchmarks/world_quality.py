"""Train world-small on each data set, and score its last weights on the held-out episodes.

The last weights, and not best/, since the held-out episodes have no part in choosing them.
`push` stands for a new recording of the built-in task.

python benchmarks/world_quality.py push DATA... --out runs/quality
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path


def etude(*arguments):
    command = [sys.executable, "-m", "etude", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def minutes(run):
    logs = (path.read_text().splitlines() for path in run.rglob("metrics.jsonl"))
    return sum(json.loads(lines[-1])["time/seconds"] for lines in logs) / 60


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options, flags = parser.parse_known_args()
    for data in options.data:
        run = options.out / data.name
        if str(data) == "push" and not (data := options.out / "push-data").exists():
            etude(
                "collect",
                "episodes",
                "--env",
                "push",
                "--out",
                data,
                "--count",
                500,
                "--noise",
                0.7,
            )
        etude("train", "world-small", "--data", data, "--out", run, *flags)
        etude("dream", run / "model", "--steps", 50, "--out", run / "dream.mp4")
        figures = json.loads(etude("eval", run / "model", "--json"))
        print(f"{run.name}: {minutes(run):.1f} minutes. {figures['method']}")
        for measure in ("psnr", "psnr_moving"):
            own = figures[measure]
            print(
                f"  {measure} {own:.2f} dB: {own - figures[f'{measure}_repeat_last']:+.2f} over "
                f"repeating, {own - figures[f'{measure}_shuffled_actions']:+.2f} over shuffled "
                f"actions; the tokenizer alone {figures[f'{measure}_tokenizer']:.2f}"
            )
