"""An `etude.Controller` behind LeRobot's policy interface."""

from pathlib import Path
from typing import Any, NoReturn

import torch
from lerobot.configs.parser import parse_arg
from lerobot.policies import PreTrainedPolicy
from torch import Tensor

import etude
from lerobot_policy_etude.configuration_etude import TRAINING, EtudeConfig

_LEROBOT_FPS = 30


class EtudePolicy(PreTrainedPolicy):
    config_class = EtudeConfig
    name = "etude"

    def __init__(self, config: EtudeConfig, **_: Any) -> None:
        super().__init__(config)
        self.controller = etude.Controller(
            Path(config.pretrained_path) / "etude",
            fps=config.fps or float(parse_arg("fps") or _LEROBOT_FPS),
            background=config.background,
            check_state=config.check_state,
            device=config.device,
        )

    @classmethod
    def from_pretrained(cls, path: str | Path, *, config: Any = None, **_: Any) -> "EtudePolicy":
        """etude reads its own weights."""
        return cls(config or EtudeConfig.from_pretrained(path))

    def reset(self) -> None:
        self.controller.reset()

    def select_action(self, batch: dict[str, Any], **_: Any) -> Tensor:
        [state], interface = batch["observation.state"].tolist(), self.controller.interface
        observation: dict[str, Any] = dict.fromkeys(interface.state, state)
        if sorted(interface.joints) == sorted(interface.action_names) and len(state) == len(
            interface.joints
        ):
            observation = dict(zip(interface.action_names, state, strict=True))
        for key in self.config.image_features.keys() & batch.keys():
            observation[key] = (255 * batch[key][0]).round().byte().permute(1, 2, 0).cpu().numpy()
        task = "" if self.config.ignore_prompts else batch.get("task") or ""
        observation["prompt"] = (task if isinstance(task, str) else task[0]) or None
        return torch.from_numpy(self.controller.step(observation))[None]

    def predict_action_chunk(self, batch: dict[str, Any], **_: Any) -> NoReturn:
        raise NotImplementedError("Use --inference.type=sync. etude infers in its own thread.")

    def forward(self, batch: dict[str, Any]) -> NoReturn:
        raise NotImplementedError(TRAINING)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(TRAINING)
