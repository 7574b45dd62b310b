"""Motion Planning Diffusion's checkpoints."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from etude.data.checks import sound_episodes
from etude.data.config import PickConfig
from etude.data.formats import open_dataset
from etude.data.problems import counted
from etude.engine.distributed.tensors import load_exactly
from etude.errors import ConfigError, DataError
from etude.families.planner.config import (
    DiffusionConfig,
    NetworkConfig,
    PathConfig,
    PlannerImport,
    PlannerSpec,
)
from etude.families.planner.model import Planner
from etude.families.planner.paths import reference_scene, scene_of, states_of
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.scenes.spec import Scene
from etude.storage.config_files import read_yaml
from etude.storage.external import ExternalCheckpoint
from etude.storage.settings import from_plain

log = logging.getLogger(__name__)

_FIRST = "model.downs.0.0.blocks.0.block.0.weight"
_SCHEDULE = {
    "signal": "sqrt_alphas_cumprod",
    "noise": "sqrt_one_minus_alphas_cumprod",
    "from_clean": "posterior_mean_coef1",
    "from_noisy": "posterior_mean_coef2",
    "log_variance": "posterior_log_variance_clipped",
}
_TO_OURS = {
    r"blocks\.0\.block": "first",
    r"blocks\.1\.block": "second",
    r"final_conv\.0\.block": "end",
    r"(first|second|end)\.2": r"\1.1",
    r"final_conv\.1": "head",
    r"time_mlp\.encoder\.1": "time.0",
    r"time_mlp\.encoder\.3": "time.2",
    r"cond_mlp\.1": "time",
    r"residual_conv": "skip",
    r"(down|up)s\.(\d+)\.4\.conv": r"\1.\2.resample",
    r"(down|up)s\.(\d+)": r"\1.\2.blocks",
    r"mid_block1": "middle.blocks.0",
    r"mid_block2": "middle.blocks.1",
}


def recognises(checkpoint: ExternalCheckpoint) -> bool:
    return _FIRST in checkpoint.tensors and "betas" in checkpoint.tensors


def convert(checkpoint: ExternalCheckpoint, options: PlannerImport) -> Planner:
    # A run is data_trained_models/NAME, with args.yaml beside its checkpoints/.
    folder = checkpoint.path.absolute().parent
    run = folder.parent if folder.name == "checkpoints" else folder
    has_own = not checkpoint.config and (run / "args.yaml").is_file()
    arguments = read_yaml(run / "args.yaml") if has_own else checkpoint.config
    name = Path(str(arguments.get("dataset_subdir", run.name))).name
    data = options.data or run.parent.parent / "data_trajectories" / name
    if not options.data and not Path(data).is_dir():
        raise ConfigError(
            f"{checkpoint.path} omits the range of its training data, without which it cannot "
            "plan. Name that data, all of it, with --data."
        )
    dataset = open_dataset(data)
    sound_episodes(dataset, np.ones(len(dataset), bool), ["state"], PickConfig(), skip=False)
    scene = load_scene(options.scene) if options.scene else reference_scene(name) or scene_of(data)
    if scene is None:
        raise ConfigError(f"Nothing says where {checkpoint.path} was trained. Name its --scene.")
    if len(dataset) == 0:
        raise DataError(f"{data} holds no trajectories. Check --data.")
    episodes = [states_of(episode, dataset, scene) for episode in dataset]

    channels = checkpoint.tensors[_FIRST].shape[1]
    if channels not in (scene.dof, episodes[0].shape[1]):
        raise DataError(
            f"{checkpoint.path} takes {counted(channels, 'number')} a step, but {data} has "
            f"{episodes[0].shape[1]}, for {counted(scene.dof, 'joint')}. Check --data and --scene."
        )
    model = Planner(_spec(checkpoint.tensors, arguments, scene, len(episodes[0])))
    model.denoiser.normalizer.fit(states[:, :channels] for states in episodes)
    weights = renamed(checkpoint.tensors) | model.denoiser.normalizer.state_dict(
        prefix="normalizer."
    )
    load_exactly(model.denoiser, weights, f"{checkpoint.path} is a variant that etude lacks")
    if "predict_epsilon" not in arguments:
        log.info("Taking it to predict the noise, as the published models do. --config says more.")
    return model.eval().requires_grad_(False)


def renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """The network's weights and the schedule, by their names in a `Denoiser`."""
    ours = {f"schedule.{our}": theirs[their] for our, their in _SCHEDULE.items() if their in theirs}
    for name, value in theirs.items():
        if name.startswith("model."):
            for pattern, replacement in _TO_OURS.items():
                name = re.sub(rf"(?<=\.){pattern}(?=\.)", replacement, name)
            ours[name.replace("model", "network", 1)] = value
    return ours


def _spec(
    tensors: dict[str, Tensor], arguments: dict[str, Any], scene: Scene, horizon: int
) -> PlannerSpec:
    width, channels, _ = tensors[_FIRST].shape
    depth = len({name.split(".")[2] for name in tensors if name.startswith("model.downs.")})
    predicts_noise = str(arguments.get("predict_epsilon", True)).lower() not in ("false", "no", "0")
    diffusion = {
        "levels": len(tensors["betas"]),
        "schedule": arguments.get("variance_schedule", "exponential"),
        "predicts": "noise" if predicts_noise else "clean",
    }
    return PlannerSpec(
        scene=scene,
        path=PathConfig(
            form="positions" if channels == scene.dof else "states",
            control_points=min(PathConfig.control_points, max(horizon // 2, 4)),
            horizon=horizon,
        ),
        network=NetworkConfig(architecture="unet", width=width, depth=depth),
        diffusion=from_plain(DiffusionConfig, diffusion),
    )
