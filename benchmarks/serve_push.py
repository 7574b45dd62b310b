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
from etude.families.policy.agent import PolicyAgent
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks


class Remote:
    """An agent that knows of the policy only what the server's greeting says."""

    def __init__(self, url):
        self.clients = [WebsocketClientPolicy(url) for _ in range(4)]
        self.facts, self.cameras, self.seconds = self.clients[0].get_server_metadata(), {}, []
        self.history = self.facts["history"]

    def reset(self, episodes):
        pass

    def act(self, episodes):
        return [self.ask(episode) for episode in episodes]

    def ask(self, episode):
        steps = episode.observations
        keys = [*self.facts["cameras"], *self.facts["state"]]
        request = {key: np.stack([step[key] for step in steps]) for key in keys}
        began = time.perf_counter()
        reply = self.clients[episode.number % len(self.clients)].infer(request)
        self.seconds.append(time.perf_counter() - began)
        return reply["actions"][: self.facts["execute"]]


def play(agent, count):
    """The episodes of `etude eval --env push`."""
    return list(rollout(Simulators(find_tasks("push"), count, "scoring"), agent))


def compare(model, count):
    command = [sys.executable, "-m", "etude", "serve", model, "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            remote = Remote(server.stdout.readline().split()[-1])
            served = play(remote, count)
        finally:
            server.terminate()
    local = play(PolicyAgent(etude.load(model, "cpu")), count)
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
