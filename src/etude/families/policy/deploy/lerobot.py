"""LeRobot's checkpoints as policies here, and etude's policies as checkpoints there."""

import logging
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from etude.engine.devices import choose_device
from etude.errors import ConfigError, MissingExtraError, RunError
from etude.families.policy.interface import Interface, Observation, Prediction
from etude.families.policy.model import Policy
from etude.storage import models
from etude.storage.atomic import staged, write_json
from etude.storage.home import expanded

log = logging.getLogger(__name__)

_BEFORE, _AFTER = "policy_preprocessor", "policy_postprocessor"
_STATE = "observation.state"


def find_checkpoint(name: str | Path) -> Path | None:
    """LeRobot's `pretrained_model`, from itself, its checkpoint or its run."""
    places = ("", "pretrained_model", "checkpoints/last/pretrained_model")
    folders = (expanded(name) / place for place in places)
    return next((folder for folder in folders if (folder / f"{_BEFORE}.json").is_file()), None)


class LeRobotPolicy:
    """Runs in LeRobot's own code, with the checkpoint's own normalisation."""

    def __init__(self, folder: Path, device: str) -> None:
        if find_spec("lerobot") is None:
            raise MissingExtraError(
                f"{folder} is a LeRobot checkpoint. Install etude in LeRobot's environment."
            )
        from lerobot.configs import PreTrainedConfig
        from lerobot.policies import get_policy_class, make_pre_post_processors

        config = PreTrainedConfig.from_pretrained(folder)
        if getattr(config, "temporal_ensemble_coeff", None) is not None:
            raise ConfigError(
                f"{folder} averages its chunks over time, and would act otherwise here. In a copy, "
                "set temporal_ensemble_coeff to null in config.json, and choose n_action_steps."
            )
        config.device = str(choose_device(device))
        if hasattr(config, "pretrained_backbone_weights"):  # The checkpoint has them.
            config.pretrained_backbone_weights = None
        self.policy = get_policy_class(config.type).from_pretrained(folder, config=config)
        on_device = {"device_processor": {"device": config.device}}
        self.before, self.after = make_pre_post_processors(
            config, str(folder), preprocessor_overrides=on_device
        )
        shapes = {key: feature.shape for key, feature in config.input_features.items()}
        self.interface = Interface(
            cameras={
                key: (shape[1], shape[2], 3) for key, shape in shapes.items() if len(shape) == 3
            },
            state={key: shape[0] for key, shape in shapes.items() if len(shape) == 1},
            history=config.n_obs_steps,
            action_width=config.action_feature.shape[0],
            execute=getattr(config, "n_action_steps", None),
        )

    @torch.inference_mode()
    def infer(
        self, steps: Sequence[Observation], prompt: str | None, rng: np.random.Generator
    ) -> Prediction:
        from lerobot.policies import prepare_observation_for_inference
        from lerobot.policies.utils import populate_queues

        policy, device = self.policy, torch.device(self.policy.config.device)
        policy.reset()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**31)))
            for step in steps:
                arrays = {key: np.array(value) for key, value in step.items()}
                batch = self.before(prepare_observation_for_inference(arrays, device, prompt))
                if _STATE in getattr(policy, "_queues", ()):  # As its `select_action` keeps them.
                    if cameras := list(self.interface.cameras):
                        batch["observation.images"] = torch.stack([batch[k] for k in cameras], -4)
                    batch.pop("action", None)
                    populate_queues(policy._queues, batch)
            chunk = self.after(policy.predict_action_chunk(batch))
        return Prediction(chunk[0].float().cpu().numpy())


def export_lerobot(policy: Policy, folder: Path) -> None:
    """A folder for `lerobot-rollout --policy.path`, which lerobot_policy_etude opens."""
    interface = policy.interface
    if folder.exists():
        raise RunError(f"{folder} exists, and nothing is overwritten. Choose a new --lerobot.")
    if len(interface.state) > 1:
        raise ConfigError(
            f"LeRobot gives one {_STATE}, and the policy reads {', '.join(interface.state)}. "
            f"Train it with --read.state {_STATE}, or use etude.Controller in a loop of your own."
        )
    if not interface.action_names or {*interface.joints} - {*interface.action_names}:
        log.warning(
            "The data's state and action do not name the same joints, so LeRobot cannot match them "
            "by name. The robot's own order must be the data's."
        )
    features = {
        key: {"type": "VISUAL", "shape": [3, *shape[:2]]}
        for key, shape in interface.cameras.items()
    }
    config = {
        "type": "etude",
        "input_features": features | {_STATE: {"type": "STATE", "shape": [len(interface.joints)]}},
        "output_features": {"action": {"type": "ACTION", "shape": [interface.action_width]}},
        "action_feature_names": interface.action_names or None,
        "push_to_hub": False,
    }
    steps = {_BEFORE: ["rename_observations_processor", "device_processor"], _AFTER: []}
    with staged(folder) as draft:
        (draft / "etude").mkdir(parents=True)
        for name in (models.DESCRIPTION, models.WEIGHTS):
            shutil.copyfile(policy.source.folder / name, draft / "etude" / name)
        write_json(draft / "config.json", config)
        for name, kinds in steps.items():
            listed = [{"registry_name": kind, "config": {}} for kind in kinds]
            write_json(draft / f"{name}.json", {"name": name, "steps": listed})
