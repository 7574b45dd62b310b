"""From a data set's episodes to its scene, and to paths of one length."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from etude.data.corpus import Corpus
from etude.data.episode import Dataset, Episode
from etude.data.files.paths import walk
from etude.data.formats import trajectories as layout
from etude.data.mixture import Mixture
from etude.data.problems import counted
from etude.data.survey import numbers_of
from etude.errors import DataError
from etude.families.planner.config import PathConfig
from etude.families.planner.scenes.files import load_scene
from etude.families.planner.scenes.spec import Scene
from etude.families.planner.splines import evenly_spaced, interpolate, velocities_of
from etude.storage.checksums import digest
from etude.storage.config_files import read_yaml
from etude.storage.home import expanded

REFERENCE_SCENES = {
    "EnvSimple2D": "simple2d",
    "EnvDense2D": "dense2d",
    "EnvNarrowPassageDense2D": "narrow2d",
    "EnvSpheres3D": "panda-spheres",
}


def scene_of(source: str | Path) -> Scene | None:
    """The scene that some data says it was planned in."""
    path = expanded(source)
    folder = path if path.is_dir() else path.parent
    if (folder / layout.SCENE).is_file():
        return load_scene(folder / layout.SCENE)
    first = next((file for file in walk(path) if file.name == layout.REFERENCE_FILE), None)
    if first and (metadata := first.with_name("metadata.yaml")).is_file():
        return reference_scene(str(read_yaml(metadata).get("env_id")))
    return None


def reference_scene(name: str) -> Scene | None:
    """From the reference's name for it, such as `EnvDense2D-RobotPointMass`."""
    known = REFERENCE_SCENES.get(name.partition("-")[0])
    return load_scene(known) if known else None


def states_of(episode: Episode, dataset: Dataset, scene: Scene) -> np.ndarray:
    """Float32 (time, dof), or (time, 2 × dof) where the data has velocities too."""
    keys = dataset.state_keys or episode.keys()
    if len(keys) > 1 and not dataset.state_keys:
        raise DataError(
            f"{dataset.source} holds {', '.join(keys)}. Name the joint positions with --read.state."
        )
    states = np.concatenate([numbers_of(episode, key) for key in keys], axis=1).astype(np.float32)
    named = episode["positions"].shape[1:] if "velocities" in keys and "positions" in keys else None
    if states.shape[1] not in (scene.dof, 2 * scene.dof) or named not in (None, (scene.dof,)):
        raise DataError(
            f"{dataset.source} has {counted(states.shape[1], 'number')} a step, in "
            f"{' and '.join(keys)}, but the robot of {scene.name} has "
            f"{counted(scene.dof, 'joint')}. Check --scene, or choose the positions with "
            "--read.state."
        )
    if len(states) < 2 or not np.isfinite(states).all():
        raise DataError(
            f"Episode {episode.id} of {dataset.source} needs two or more steps, all finite. Leave "
            "it out with --pick.exclude."
        )
    return states


def paths_of(dataset: Dataset, scene: Scene, config: PathConfig) -> Tensor:
    """All episodes, (n, steps, channels).

    For splines they are positions at equal distances. Otherwise they keep their timing.
    """
    episodes = [states_of(episode, dataset, scene) for episode in dataset]
    by_length: dict[int, list[int]] = {}
    for number, states in enumerate(episodes):
        by_length.setdefault(len(states), []).append(number)
    groups = (np.stack([episodes[n] for n in numbers]) for numbers in by_length.values())
    paths = torch.cat([_resampled(torch.from_numpy(group), scene.dof, config) for group in groups])
    return paths[np.argsort(np.concatenate(list(by_length.values())))]


def _resampled(states: Tensor, dof: int, config: PathConfig) -> Tensor:
    if config.form == "spline":
        return evenly_spaced(states[..., :dof], config.horizon)
    places = torch.linspace(0, states.shape[1] - 1, config.horizon).expand(len(states), -1)
    positions = interpolate(states[..., :dof], places)
    if config.form == "positions":
        return positions
    if states.shape[1:] != (config.horizon, 2 * dof):
        return torch.cat([positions, velocities_of(positions)], dim=2)
    states[:, [0, -1], dof:] = 0  # At rest, as they will be when planning.
    return states


def examples_of(corpus: Corpus, scene: Scene, config: PathConfig) -> Mixture:
    # A list hands out a ready tensor, which is several times quicker than slicing one.
    parts = [list(paths_of(dataset, scene, config)) for dataset in corpus.datasets]
    return Mixture(parts, corpus.weights)


def problem_names(dataset: Dataset, otherwise: list[str]) -> list[str]:
    """For each episode, a digest of its start and goal, in either order."""
    names = list(otherwise)
    for number, episode in enumerate(dataset):
        with suppress(DataError):  # Reported when it is read for training, if it is picked.
            keys = [key for key in dataset.state_keys if key != "velocities"]
            if keys and len(episode):
                ends = np.hstack([numbers_of(episode, key)[[0, -1]] for key in keys])
                names[number] = digest(sorted((ends.astype(float).round(3) + 0.0).tolist()))
    return names


def ends_of(datasets: Sequence[Dataset], scene: Scene) -> Tensor:
    """Each distinct start and goal, (n, 2, dof), in the order of the data."""
    found: dict[bytes, np.ndarray] = {}
    for dataset in datasets:
        for episode in dataset:
            ends = states_of(episode, dataset, scene)[[0, -1], : scene.dof]
            found.setdefault((ends.round(3) + 0.0).tobytes(), ends)
    return torch.from_numpy(np.stack(list(found.values())))
