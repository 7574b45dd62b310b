"""What a world model predicts besides frames: state, reward, success and the end of an episode."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.data.cached import state_of
from etude.data.episode import Dataset
from etude.data.normalizer import Normalizer
from etude.families.inputs import state_keys_in
from etude.families.world.clips import Clips
from etude.families.world.config import Head, WorldSpec
from etude.families.world.labels import Labels, label_of

_CLASSES = {"reward_sign": 3, "success": 2, "end": 2}
_STATE_NOISE = 0.05
"""In standard deviations. A head that could trust the last state would only add up its errors;
this one learns to correct them from the image."""


def head(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


class Heads(nn.Module):
    """Each reads the network's summary of a frame and its actions, (..., inputs).

    The state head also reads the last state. Frames never depend on it, so `imagine` needs none.
    """

    def __init__(self, spec: WorldSpec, inputs: int) -> None:
        super().__init__()
        self.trained, self.widths = spec.trained_heads, spec.state
        state_width = sum(spec.state.values())
        outputs = _CLASSES | {"reward": 1, "state": state_width}
        self.networks = nn.ModuleDict(
            {
                name: head(inputs + state_width * (name == "state"), spec.network.width, size)
                for name, size in outputs.items()
                if name in spec.heads
            }
        )
        if "state" in spec.heads:
            self.state = Normalizer(state_width)
        if "reward" in spec.heads:
            self.reward = Normalizer(1)

    def fit(self, datasets: Sequence[Dataset]) -> None:
        if "state" in self.trained:
            keyed = [(dataset, state_keys_in(dataset, self.widths)) for dataset in datasets]
            self.state.fit(state_of(e, keys) for dataset, keys in keyed for e in dataset)
        if "reward" in self.trained:
            self.reward.fit(_known_rewards(datasets))

    def forward(self, summary: Tensor, state: Tensor | None) -> dict[str, Tensor]:
        """The next state and the reward in the data's units, and the rest as probabilities."""
        predicted: dict[str, Tensor] = {}
        for name in self.trained:
            output = self._output(name, summary, state)
            if name == "state":
                predicted[name] = self.state.restore(output, clip=True)
            elif name == "reward":
                predicted[name] = self.reward.restore(output)[..., 0]
            elif name == "reward_sign":
                predicted.setdefault("reward", output.argmax(dim=-1).float() - 1)
            else:
                predicted[name] = output.softmax(dim=-1)[..., 1]
        return predicted

    def known(self, clips: Clips) -> dict[str, Tensor]:
        """Where each head has a label, bool (batch, time)."""
        labels = {name: clips.labels[label_of(name)] for name in self.trained}
        return {name: torch.atleast_3d(v).isfinite().all(dim=2) for name, v in labels.items()}

    def losses(self, summary: Tensor, clips: Clips) -> dict[str, Tensor]:
        """(batch, time), and 0 where there is no label."""
        losses: dict[str, Tensor] = {}
        known = self.known(clips)
        for name in self.trained:
            output = self._output(name, summary, clips.states.get("state"))
            label = clips.labels[label_of(name)].nan_to_num(0, 0, 0)
            if name == "state":
                loss = ((output - self.state(label)).square().mean(dim=-1) + 1e-4).sqrt()
            elif name == "reward":
                loss = (output - self.reward(label[..., None]))[..., 0].square()
            else:
                classes = label.sign() + 1 if name == "reward_sign" else label > 0
                loss = F.cross_entropy(output.mT, classes.long(), reduction="none")
            losses[name] = torch.where(known[name], loss, 0)
        return losses

    def _output(self, name: Head, summary: Tensor, state: Tensor | None) -> Tensor:
        network = self.networks[name]
        if name != "state":
            return network(summary).float()
        last = self.state(state).nan_to_num(0, 0, 0)
        if network.training:
            last = last + _STATE_NOISE * torch.randn_like(last)
        return last + network(torch.cat([summary, last], dim=-1))


def _known_rewards(datasets: Sequence[Dataset]) -> Iterable[np.ndarray]:
    for dataset in datasets:
        labels = Labels(dataset, "reward")
        for index, episode in enumerate(dataset):
            rewards = labels.compute(index, 0, len(episode))
            yield rewards[np.isfinite(rewards), None]
