"""A policy as one ONNX file, which is written only if it acts as the policy does."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from etude.errors import ConfigError, RunError
from etude.families.policy.deploy.onnx_inputs import (
    BATCH,
    NOISE,
    TASK,
    add_front,
    draw_noise,
    network_inputs,
)
from etude.families.policy.deploy.probes import made_up_observations
from etude.families.policy.deploy.state_keys import state_parts
from etude.families.policy.model import Policy
from etude.families.policy.observation_encoder import Inputs
from etude.storage import versions
from etude.storage.atomic import staged
from etude.storage.quoting import shareable
from etude.storage.settings import to_plain

FORMAT_VERSION = 1
METADATA = "etude"
ACTIONS = "actions"

_OPSET = 20
_PROBES = 32
_TOLERANCE = 1e-3
"""As a share of each dimension's demonstrated range."""
_TIES = 1
"""Probes that may differ, since rounding can tip a choice between two tokens or components."""


@dataclass(frozen=True)
class Exported:
    inputs: dict[str, str]
    """The type and shape of each."""
    probes: int
    agreeing: int
    largest_difference: float
    """Among those that agree, in the data's units."""


def export_onnx(policy: Policy, path: Path) -> Exported:
    """Write a graph from a batch of observations to chunks, `actions`, drawn as by the policy."""
    if not policy.spec.tasks:
        raise ConfigError(
            "The policy knows no task by name, and the file would hold no text encoder. Teach it "
            "yours with `etude train policy-fewshot --init`, or use `etude serve`."
        )
    if taken := {TASK, ACTIONS} & _keys(policy):
        raise ConfigError(
            f"The policy reads a key called {taken.pop()}, a name that the file needs for itself. "
            "Train it with --read.rename, or use `etude serve`."
        )
    policy = copy.deepcopy(policy).cpu().eval()
    model = _network_graph(policy)
    add_front(model, policy.spec)
    facts = {versions.KEY: FORMAT_VERSION} | shareable(to_plain(policy.interface))
    onnx.helper.set_model_props(model, {METADATA: json.dumps(facts)})
    checked = compare(policy, model.SerializeToString())
    if policy.samples:
        draw_noise(model, policy.network.noise_size)
    onnx.checker.check_model(model)
    with staged(path) as draft:
        draft.write_bytes(model.SerializeToString())
    return checked


def compare(policy: Policy, content: bytes) -> Exported:
    """Run a graph beside a policy on made-up observations and noise. Refuse it if they differ."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    spec, low, high = policy.spec, policy.demonstrated.low, policy.demonstrated.high
    allowed = (_TOLERANCE * (high - low) + 1e-6 * (1 + high.abs())).cpu().numpy()
    differences = []
    # The graph was traced at one batch size, and must hold at others.
    for size in (1, _PROBES - 1):
        probes, tasks = made_up_observations(policy, size), np.arange(size) % len(spec.tasks)
        given = probes | ({TASK: tasks} if len(spec.tasks) > 1 else {})
        if policy.samples:
            rngs = map(np.random.default_rng, range(size))
            given[NOISE] = np.stack([r.random(policy.network.noise_size, np.float32) for r in rngs])
        [chunks] = session.run([ACTIONS], given)
        for row, task in enumerate(tasks):
            probe = {key: part[row] for key, part in probes.items()}
            own, _ = policy.infer([probe], spec.tasks[task], np.random.default_rng(row))
            differences.append(np.abs(chunks[row] - own))
    agreeing = [difference for difference in differences if (difference <= allowed).all()]
    if len(agreeing) < _PROBES - _TIES:
        raise RunError(
            f"The exported graph gives other actions than the policy for {_PROBES - len(agreeing)} "
            f"of {_PROBES} observations, by up to {np.max(differences):.3g}, so it was not "
            "written. Upgrade onnxruntime and onnxscript, or use `etude serve`."
        )
    inputs = {
        each.name: f"{each.type[7:-1]} ({', '.join(map(str, each.shape))})"
        for each in session.get_inputs()
        if each.name != NOISE
    }
    return Exported(inputs, _PROBES, len(agreeing), float(np.max(agreeing)))


class _Network(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(
        self, frames: list[Tensor], state: Tensor, task: Tensor, noise: Tensor | None = None
    ) -> Tensor:
        policy, batch = self.policy, task.shape[0]
        if not policy.spec.state:
            state = torch.zeros(batch, policy.spec.senses.history, 0)
        noise = torch.zeros(batch, policy.network.noise_size) if noise is None else noise
        return policy(Inputs(frames, state, task), noise)


def _network_graph(policy: Policy) -> onnx.ModelProto:
    spec = policy.spec
    leading = (5, spec.senses.history)  # A batch of 1 would be taken for a constant.
    frames = [torch.zeros(*leading, *c.size, 3, dtype=torch.uint8) for c in spec.cameras.values()]
    state = torch.zeros(*leading, sum(spec.state.values()) or 1)
    noise = [torch.zeros(leading[0], policy.network.noise_size)] * policy.samples
    batched = {0: torch.export.Dim(BATCH)}
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _Network(policy).eval(),
            (frames, state, torch.zeros(leading[0], dtype=torch.int64), *noise),
            input_names=network_inputs(spec) + [NOISE] * len(noise),
            output_names=[ACTIONS],
            dynamic_shapes=([batched] * len(frames), *[batched] * (2 + len(noise))),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # These hold tracebacks, with the paths of the machine that exported.
    for part in (graph, *graph.node, *graph.output, *graph.initializer):
        del part.metadata_props[:]
    del graph.value_info[:]
    _avoid_names(graph, {TASK, *_keys(policy)})
    return model


def _keys(policy: Policy) -> set[str]:
    spec = policy.spec
    return {*spec.cameras, *(name for key in spec.state for name, _ in state_parts(key))}


def _avoid_names(graph: onnx.GraphProto, taken: set[str]) -> None:
    """The user's keys become inputs, and may be words that the graph already uses."""
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [f"network/{name}" if name in taken else name for name in names]
    for weight in graph.initializer:
        weight.name = f"network/{weight.name}" if weight.name in taken else weight.name


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of libraries that are not in use, and of its own deprecations."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
