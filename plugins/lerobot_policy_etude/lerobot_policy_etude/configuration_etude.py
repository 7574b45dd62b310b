"""The config.json that `etude export --lerobot` writes."""

from dataclasses import dataclass
from typing import NoReturn

from lerobot.configs import PreTrainedConfig

TRAINING = "Train an etude policy with `etude train`."


@PreTrainedConfig.register_subclass("etude")
@dataclass
class EtudeConfig(PreTrainedConfig):
    # LeRobot puts the robot's state and action in this order.
    action_feature_names: list[str] | None = None
    # The loop's rate, which LeRobot does not tell a policy. By default that of --fps.
    fps: float | None = None
    # Do the policy's only task, however --task words it.
    ignore_prompts: bool = False
    # As for etude.Controller.
    background: bool = True
    check_state: bool = True

    # The controller keeps the history and the chunks itself.
    observation_delta_indices = action_delta_indices = reward_delta_indices = property(
        lambda _: None
    )

    def validate_features(self) -> None:
        """The controller checks the first observation."""

    def get_optimizer_preset(self) -> NoReturn:
        raise NotImplementedError(TRAINING)

    def get_scheduler_preset(self) -> None:
        return None
