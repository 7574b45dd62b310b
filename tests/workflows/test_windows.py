"""The main job without Unix's modules and functions, and with spawned workers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import etude
from etude.sim.push import PushEnv

SCRIPT = """
import json, sys
from etude.cli.main import main
for command in json.loads(sys.argv[1]):
    assert main(command) == 0, command
"""


def test_it_trains_resumes_evaluates_and_serves(cli, push_data, tmp_path):
    client = pytest.importorskip("openpi_client.websocket_client_policy").WebsocketClientPolicy
    run, straight = str(tmp_path / "run"), tmp_path / "straight"
    train = ["train", "policy-tiny", "--data", str(push_data), "--steps", "2"]
    train += ["--device", "cpu", "--val-fraction", "0", "--out"]
    commands = [
        [*train, run, "--stop-after", "1"],
        [*train, run, "--workers", "1"],
        ["eval", run, "--data", str(push_data), "--include-trained", "--json"],
        ["serve", run, "--port", "0", "--device", "cpu"],
    ]
    path = os.pathsep.join([str(Path(__file__).parent / "like_windows"), *sys.path])
    variables = os.environ | {"PYTHONPATH": path, "ETUDE_CACHE": str(tmp_path / "cache")}
    arguments = [sys.executable, "-u", "-c", SCRIPT, json.dumps(commands)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            printed = ""
            while "ws://" not in (line := process.stdout.readline()):
                assert line, printed
                printed += line
            observation = PushEnv().reset(seed=0)[0]
            served = client(line[line.index("ws://") :].split(",")[0]).infer(observation)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()

    assert cli(*train, straight).code == 0
    assert weights(run) == weights(straight)
    assert "Resuming from step 1" in (tmp_path / "run/log.txt").read_text()
    assert '"action_error"' in printed
    np.testing.assert_array_equal(served["actions"][0], etude.load(straight).act(observation))


def weights(run):
    return Path(run, "model/model.safetensors").read_bytes()
