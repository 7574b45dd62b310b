"""openpi's own client drives push through `etude serve`, beside the same policy in this process.

python benchmarks/serve_push.py POLICY... [--count 100]

It needs `pip install --no-deps openpi-client`. Episodes take turns on four connections.
"""

import argparse
import subprocess
import sys
import time

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import etude
from etude.sim.rollouts import Rollouts
from etude.sim.tasks import find_tasks


class Remote:
    """A player that knows of the policy only what the server's greeting says."""

    def __init__(self, url):
        self.clients = [WebsocketClientPolicy(url) for _ in range(4)]
        self.facts, self.cameras, self.seconds = self.clients[0].get_server_metadata(), {}, []

    def plan(self, attempts):
        return [self.ask(attempt) for attempt in attempts]

    def ask(self, attempt):
        steps = attempt.observations[-self.facts["history"] :]
        keys = [*self.facts["cameras"], *self.facts["state"]]
        request = {key: np.stack([step[key] for step in steps]) for key in keys}
        began = time.perf_counter()
        reply = self.clients[attempt.number % len(self.clients)].infer(request)
        self.seconds.append(time.perf_counter() - began)
        return reply["actions"][: self.facts["execute"]]


def play(player, count):
    """The episodes of `etude eval --env push`."""
    return list(
        Rollouts(tasks=find_tasks("push"), player=player, count=count, purpose="scoring").play()
    )


def compare(model, count):
    command = [sys.executable, "-m", "etude", "serve", model, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            remote = Remote(server.stdout.readline().split()[-1])
            served = play(remote, count)
        finally:
            server.terminate()
    local = play(etude.load(model, "cpu").as_player(), count)
    alike = sum(
        (one.success, len(one.actions)) == (other.success, len(other.actions))
        for one, other in zip(served, local, strict=True)
    )
    print(
        f"{model}: {sum(one.success for one in served)} of {count} succeed through the server, and "
        f"{sum(one.success for one in local)} in process. {alike} end alike, at the same step. "
        f"A request takes {1000 * np.median(remote.seconds):.1f} ms."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    for model in options.models:
        compare(model, options.count)
