"""Held-out PSNR and SSIM of the CPU presets, from real `etude train` and `etude eval` commands.

    python benchmarks/tokenizer_quality.py DATA OUT [RUN...]

DATA holds pusht_human, g1_real_small_v30 and webdataset_sample. Each run takes minutes, on one
thread, and leaves its pictures in OUT/RUN/report.html. The G1 runs fetch ResNet-18 from the hub.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

PUSHT = "--data {0}/pusht_human"
G1 = "--data {0}/g1_real_small_v30"
MIXTURE = G1 + " {0}/webdataset_sample/sample.tgz --weights 0.9 0.1"
PLAIN = " --adversarial.weight 0"
RUNS = {
    "small": "tokenizer-small " + PUSHT,
    "compact": "tokenizer-compact " + PUSHT,
    "g1-plain": "tokenizer-gan " + G1 + PLAIN,
    "g1-gan": "tokenizer-gan " + G1,
    "mixture-plain": "tokenizer-gan " + MIXTURE + PLAIN,
    "mixture-gan": "tokenizer-gan " + MIXTURE,
}
SHOWN = (
    "psnr",
    "psnr_mean_image",
    "ssim",
    "resnet18",
    "bits_per_image",
    "code_usage",
    "perplexity",
)


def etude(*arguments) -> str:
    command = [sys.executable, "-m", "etude", *map(str, arguments), "--device", "cpu"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.check_output(command, env=one_thread, text=True)


def children_seconds() -> float:
    return os.times().children_user + os.times().children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    arguments = parser.parse_args()

    for name in arguments.runs:
        run, before = arguments.out / name, children_seconds()
        flags = [word.format(arguments.data) for word in RUNS[name].split()]
        etude("train", *flags, "--out", run, "--threads", 1)
        minutes = (children_seconds() - before) / 60
        more = ["--perceptual", "resnet18"] * ("gan" in flags[0])
        # The last weights: best/ is chosen on held-out images, and may predate the discriminator.
        figures = json.loads(etude("eval", run / "model", "--json", *more))
        shown = "  ".join(f"{key} {figures[key]:.4g}" for key in SHOWN if key in figures)
        print(f"{name}: {minutes:.1f} CPU-minutes  {shown}", flush=True)


if __name__ == "__main__":
    main()
