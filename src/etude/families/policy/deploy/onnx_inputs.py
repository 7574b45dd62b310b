"""The front of an exported graph: from a robot's own observation to the network's inputs.

It repeats `Seen.of` in ONNX's operators, down to how Pillow rounds when it resizes. ONNX's own
resizing differs by a shade here and there, which can tip a token.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from etude.data.pixels import FLIPPED_AXES
from etude.families.policy.config import CameraSpec, PolicySpec
from etude.families.policy.deploy.state_keys import state_parts

TASK = "task"
BATCH = "batch"
NOISE = "seen/noise"
_FAR = 2**62
_WEIGHT_STEPS = 2**22
"""Pillow's fixed point."""


def network_inputs(spec: PolicySpec) -> list[str]:
    """What the network's own graph must call its inputs: each camera, the state, and the task."""
    return [f"seen/{name}" for name in (*range(len(spec.cameras)), "state", "task")]


def add_front(model: onnx.ModelProto, spec: PolicySpec) -> None:
    front = _Front(spec)
    *frames, state, task = network_inputs(spec)
    for target, (key, camera) in zip(frames, spec.cameras.items(), strict=True):
        front.node("Identity", front.camera(key, camera), output=target)
    if spec.state:
        front.node("Identity", front.state(), output=state)
    front.node("Identity", front.task(), output=task)

    graph = model.graph
    nodes, noise = [*front.nodes, *graph.node], [each for each in graph.input if each.name == NOISE]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.extend([*front.inputs.values(), *noise])


def draw_noise(model: onnx.ModelProto, size: int) -> None:
    """Replace the last input, `NOISE`, by uniform numbers that the graph draws for itself."""
    graph, front = model.graph, _Nodes("noise")
    del graph.input[-1]
    batch = front.node("Shape", graph.input[0].name, end=1)
    zeros = front.node("ConstantOfShape", front.node("Concat", batch, [size], axis=0))
    front.node("RandomUniformLike", zeros, output=NOISE)
    nodes = [*front.nodes, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)


class _Nodes:
    def __init__(self, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._names = (f"{prefix}/{number}" for number in count())

    def node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Inputs are names, or constants. Returns the output's name."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, values: Any) -> str:
        return self.node("Constant", value=numpy_helper.from_array(np.array(values)))


class _Front(_Nodes):
    def __init__(self, spec: PolicySpec) -> None:
        super().__init__("front")
        self.spec, self.history = spec, spec.senses.history
        self.inputs: dict[str, onnx.ValueInfoProto] = {}

    def camera(self, key: str, camera: CameraSpec) -> str:
        """To uint8 (batch, history, height, width, 3), at the network's size."""
        frames = self._given(key, TensorProto.UINT8, [*camera.source, 3])
        for axis in FLIPPED_AXES[self.spec.flip]:
            frames = self.node("Slice", frames, [-1], [-_FAR], [axis], [-1])
        if camera.size != camera.source:
            (height, width), (rows, columns) = camera.source, camera.size
            frames = self.node("Reshape", frames, [-1, height, width, 3])
            # Along each row first, and rounded in between.
            frames = self._resized(
                self.node("Transpose", frames, perm=[2, 0, 3, 1]), width, columns
            )
            frames = self.node("Reshape", frames, [columns, -1, 3, height])
            frames = self._resized(self.node("Transpose", frames, perm=[3, 1, 0, 2]), height, rows)
            frames = self.node("Reshape", frames, [rows, -1, columns * 3])
            frames = self.node("Transpose", frames, perm=[1, 0, 2])
        return self.node("Reshape", frames, [-1, self.history, *camera.size, 3])

    def _resized(self, pixels: str, before: int, after: int) -> str:
        """Uint8 (before, ...) to (after, 1, all the rest)."""
        places, weights = _taps(before, after)
        lines = self.node("Gather", self.node("Reshape", pixels, [before, -1]), places)
        # Doubles hold these sums exactly, and multiply faster than integers do.
        lines = self.node("Cast", lines, to=TensorProto.DOUBLE)
        mixed = self.node("Add", self.node("MatMul", weights[:, None], lines), 0.5)
        return self.node("Cast", self.node("Floor", mixed), to=TensorProto.UINT8)

    def state(self) -> str:
        """To (batch, history, width)."""
        pieces = []
        for key, width in self.spec.state.items():
            parts = state_parts(key)
            for name, cut in parts:
                is_whole = parts == ((name, slice(None)),)
                piece = self._given(
                    name, TensorProto.FLOAT, [width if is_whole else f"{name} size"]
                )
                ends = [cut.start or 0], [_FAR if cut.stop is None else cut.stop]
                pieces.append(piece if is_whole else self.node("Slice", piece, *ends, [-1]))
        shape = [0, self.history, sum(self.spec.state.values())]
        return self.node("Reshape", self.node("Concat", *pieces, axis=-1), shape)

    def task(self) -> str:
        """Int64 (batch,). A policy with one task is not asked."""
        if len(self.spec.tasks) > 1:
            self.inputs[TASK] = helper.make_tensor_value_info(TASK, TensorProto.INT64, [BATCH])
            return TASK
        return self.node("Expand", [0], self.node("Shape", next(iter(self.inputs)), end=1))

    def _given(self, key: str, kind: int, shape: list[int | str]) -> str:
        steps = [self.history] * (self.history > 1)
        self.inputs.setdefault(
            key, helper.make_tensor_value_info(key, kind, [BATCH, *steps, *shape])
        )
        return key


def _taps(before: int, after: int) -> tuple[np.ndarray, np.ndarray]:
    """The antialiased bilinear filter: each new pixel's old ones and weights, (after, taps)."""
    scale = before / after
    distances = np.arange(before) + 0.5 - (np.arange(after)[:, None] + 0.5) * scale
    weights = (1 - np.abs(distances) / max(scale, 1)).clip(0)
    weights = np.floor(weights / weights.sum(axis=1, keepdims=True) * _WEIGHT_STEPS + 0.5)
    places = np.argsort(weights == 0, axis=1, kind="stable")[:, : (weights > 0).sum(axis=1).max()]
    return places, np.take_along_axis(weights, places, axis=1) / _WEIGHT_STEPS
