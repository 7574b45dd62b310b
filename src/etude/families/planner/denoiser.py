"""The network with its levels of noise, and the way between its numbers and joint positions."""

import torch
from torch import Tensor, nn

from etude.data.normalizer import Normalizer
from etude.families.planner.bspline import eased
from etude.families.planner.config import PlannerSpec
from etude.families.planner.diffusion import Schedule, pin
from etude.families.planner.mlp import WaveMlp
from etude.families.planner.splines import spline_of, velocities_of
from etude.families.planner.unet import TemporalUnet


class Denoiser(nn.Module):
    """A trajectory here is normalised, in the spec's form, and on the network's device.

    Control points, waypoints and states are in the joints' units, and on the CPU.
    """

    network: WaveMlp | TemporalUnet

    def __init__(self, spec: PlannerSpec) -> None:
        super().__init__()
        self.form, self.predicts, self.dof = spec.path.form, spec.diffusion.predicts, spec.scene.dof
        self.spline = spline_of(spec.path.control_points, spec.path.horizon)
        self.fitting = self.spline.fitting(eased(spec.path.horizon))
        channels = self.dof * (2 if self.form == "states" else 1)
        self.normalizer = Normalizer(channels, "range")
        self.schedule, self.passes = Schedule(spec.diffusion), spec.diffusion.passes
        if spec.network.architecture == "unet":
            self.network = TemporalUnet(spec.network, channels)
        else:
            places = self.spline.places
            places = places if self.form == "spline" else self.spline.basis @ places
            self.network = WaveMlp(spec.network, places, channels, self.schedule)

    def forward(self, noisy: Tensor, level: int) -> Tensor:
        """The clean trajectories that the network sees in noisy ones with clean ends."""
        levels = torch.full((len(noisy),), level, device=noisy.device)
        output = self.network(noisy, levels)
        if self.predicts == "clean":
            return output
        # At the highest levels this magnifies the network's errors a hundredfold and more.
        return self.schedule.remove_noise(noisy, output, levels).clamp(-1, 1)

    def from_points(self, points: Tensor) -> Tensor:
        values = points if self.form == "spline" else self.spline.waypoints(points)
        if self.form == "states":
            values = torch.cat([values, velocities_of(values)], dim=2)
        return self.normalizer(values.to(self.normalizer.center.device))

    def to_points(self, trajectories: Tensor, ends: Tensor) -> Tensor:
        positions = pin(self.restore(trajectories)[..., : self.dof], ends)
        return positions if self.form == "spline" else self.fitting @ positions

    def restore(self, trajectories: Tensor) -> Tensor:
        # Control points lie outside the range of the paths that they shape.
        return self.normalizer.restore(trajectories, clip=self.form != "spline").cpu()

    def states(self, restored: Tensor) -> Tensor:
        """Each waypoint's position and velocity, (n, horizon, 2 × dof). Differentiable."""
        if self.form == "states":
            return restored
        positions = self.spline.waypoints(restored) if self.form == "spline" else restored
        return torch.cat([positions, velocities_of(positions)], dim=2)
