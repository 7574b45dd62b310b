"""The package in examples/plugin, installed, adds an action head and a family."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.recipes import assert_same_run
from tests.families.policy.reach import STATE, record_reach

PLUGIN = Path(__file__).parents[1] / "examples/plugin"
RUNS = {
    "head": "policy-mlp --network.architecture gaussian --network.min-std 0.1 --network.width 32 "
    "--acting.temperature 0.1 --chunk.length 4",
    "family": "inverse-small --width 32",
}
COMMANDS = """
import json, sys
from etude.cli.main import main
for command in json.loads(sys.argv[1]):
    assert not main(command)
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of the runs, and what `eval` printed. Each call is a new process."""
    folder = tmp_path_factory.mktemp("plugin")
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline,
        "--target",
        folder / "site",
        PLUGIN,
    ]
    subprocess.run(install, check=True)
    paths = filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def etude(*commands):
        call = [sys.executable, "-c", COMMANDS, json.dumps([each.split() for each in commands])]
        return subprocess.check_output(call, cwd=folder, env=env, text=True)

    record_reach(folder / "data", ["Go to it."], count=20)
    flags = f"--data data --read.state {' '.join(STATE)} --steps 60 --batch-size 32 --lr 0.01"
    flags += " --eval-every 0 --tracking.no-tensorboard --device cpu"
    train = {name: f"train {own} {flags} --out {name}" for name, own in RUNS.items()}
    etude(*train.values(), *(f"{command}-paused --stop-after 30" for command in train.values()))
    # The head is evaluated first, when only its config.json can have named the package.
    printed = etude(
        *(f"eval {name} --json" for name in RUNS), *(f"{each}-paused" for each in train.values())
    )
    head, end = json.JSONDecoder().raw_decode(printed)
    return folder, {"head": head, "family": json.JSONDecoder().raw_decode(printed[end:].strip())[0]}


@pytest.mark.parametrize("name", RUNS)
def test_a_paused_run_resumes_to_the_same_bits(trained, name):
    assert_same_run(trained[0] / name, trained[0] / f"{name}-paused")


def test_both_load_and_beat_their_baselines(trained):
    head, family = trained[1].values()

    assert head["action_error"] < head["action_error_baseline"]
    assert family["error"] < family["error_baseline"] / 2


def test_without_the_package_its_models_say_what_is_missing(trained, cli):
    assert "no network.architecture 'gaussian' installed" in cli("eval", trained[0] / "head").err
    assert "the package that adds" in cli("eval", trained[0] / "family").err
