"""The adversarial losses of VQGAN (Esser et al. 2021), and when they apply."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.tokenizer.config import AdversarialConfig
from etude.families.tokenizer.network import Network


class Timetable(nn.Module):
    """Saved with the run, so that extending the budget does not move what was a share of it."""

    steps: Tensor

    def __init__(self, config: AdversarialConfig, budget: int) -> None:
        super().__init__()
        times = (config.start, config.warmup, config.ramp)
        steps = [round(time * budget if time < 1 else time) for time in times]
        self.register_buffer("steps", torch.tensor(steps))

    @property
    def first_step(self) -> int:
        """Of the discriminator's own training."""
        start, warmup, _ = self._steps
        return max(0, start - warmup)

    def strength(self, step: int) -> float:
        """The share of the adversarial weight that is in force."""
        start, _, ramp = self._steps
        return min(max(step + 1 - start, 0) / max(ramp, 1), 1)

    @cached_property
    def _steps(self) -> list[int]:
        # Read once, after any checkpoint has been loaded, so that no step waits for the device.
        return self.steps.tolist()


def discriminator_loss(real: Tensor, fake: Tensor, config: AdversarialConfig) -> Tensor:
    """From the scores of real and of reconstructed images, to (batch,)."""
    if config.loss == "hinge":
        terms = F.relu(1 - real) + F.relu(1 + fake)
    else:
        terms = F.softplus(-real) + F.softplus(fake)
    return terms.flatten(1).mean(dim=1) / 2


def balance(
    network: Network, features: Tensor, images: Tensor, reconstruction: Tensor, adversarial: Tensor
) -> Tensor:
    """The factor that gives two losses gradients of equal size at the last layer (eq. 7).

    Args:
        features: The input of that layer.
        images: Its output, from which both losses were computed.
    """
    # Gradients of about 1 for each pixel, where a mean's would underflow in fp16.
    scale = images.numel()
    norms = []
    with torch.autocast(images.device.type, enabled=False):
        for loss in (reconstruction, adversarial):
            (gradient,) = torch.autograd.grad(loss.mean() * scale, images, retain_graph=True)
            norms.append(network.last_gradient(features.detach().float(), gradient / scale).norm())
    return (norms[0] / (norms[1] + 1e-4)).nan_to_num(0, 0).clamp(0, 1e4)
