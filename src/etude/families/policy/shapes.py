"""What a policy takes from its data and from --init: cameras, state, actions and tasks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from etude.data.episode import Dataset
from etude.data.keys import full_name
from etude.data.split import Split
from etude.errors import ConfigError, DataError, suggest
from etude.families.inputs import cameras_in, state_keys_in
from etude.families.policy.config import CameraSpec, PolicyConfig, PolicySpec
from etude.families.policy.tasks import plain_name
from etude.families.policy.text import text_width
from etude.families.skills import shapes as chunk_shapes
from etude.families.skills.config import SkillsSpec

_SHORTEST_SIDE = 8


def policy_spec(
    config: PolicyConfig, split: Split, skills: SkillsSpec | None, start: PolicySpec | None
) -> PolicySpec:
    """`skills` is None for a head without them, and while they are still to be trained."""
    fps = (start and start.fps) or (skills and skills.fps) or split.train.fps
    datasets = split.at_rate(fps).datasets
    if start:
        spec = _continued_spec(config, datasets[0], start)
    else:
        spec = _new_spec(config, datasets[0], skills)
    spec = replace(spec, fps=fps, tasks=tasks_in(datasets, spec, spec.tasks))
    check_suits(datasets, spec)
    if spec.chunk.state and list(spec.chunk.state.items()) != list(spec.state.items()):
        raise DataError(
            f"The skills are relative to the state {spec.chunk.state}, but the policy would read "
            f"{spec.state}. Give both the same --read.state."
        )
    return spec


def tasks_in(
    datasets: Iterable[Dataset], spec: PolicySpec, known: Sequence[str] = ()
) -> tuple[str, ...]:
    """The known tasks, and then the data's others in the order that they appear."""
    tasks = {plain_name(task): task for task in known}
    for task in dict.fromkeys(episode.task for dataset in datasets for episode in dataset):
        tasks.setdefault(plain_name(task), task)
    return tuple(tasks.values())


def check_suits(datasets: Sequence[Dataset], spec: PolicySpec) -> None:
    chunk_shapes.check_suits(datasets, spec.chunk)
    for dataset in datasets:
        state_keys_in(dataset, spec.state)
        cameras_in(dataset, list(spec.cameras))


def _continued_spec(config: PolicyConfig, dataset: Dataset, start: PolicySpec) -> PolicySpec:
    """Observations will come as the new data holds them."""
    if config.cameras and _chosen_cameras(config, dataset) != list(start.cameras):
        seen = ", ".join(start.cameras) or "no camera"
        raise ConfigError(f"--init sees {seen}, and that cannot change. Leave out --cameras.")
    rename = start.rename | config.settings_of(0)[0].rename
    parts = {name: getattr(config, name) for name in ("network", "senses", "acting")}
    return replace(start, flip=dataset.flip, rename=rename, **parts)


def _new_spec(config: PolicyConfig, dataset: Dataset, skills: SkillsSpec | None) -> PolicySpec:
    chunk = skills.chunk if skills else chunk_shapes.chunk_spec(config.chunking, dataset)
    cameras = {key: _camera(config, dataset, key) for key in _chosen_cameras(config, dataset)}
    if not cameras and not dataset.state_keys:
        raise DataError(
            f"The policy would see nothing of {dataset.source}. Name --cameras, or the keys of "
            "its state with --read.state. `etude inspect` lists them."
        )
    return PolicySpec(
        network=config.network,
        senses=config.senses,
        acting=config.acting,
        chunk=chunk,
        skills=skills,
        cameras=cameras,
        state=dataset.state_widths,
        tasks=(),
        text_encoder=config.text_encoder,
        text_width=text_width(config.text_encoder) if config.text_encoder else 0,
        flip=dataset.flip,
        rename=config.settings_of(0)[0].rename,
    )


def _chosen_cameras(config: PolicyConfig, dataset: Dataset) -> list[str]:
    if config.cameras in ((), ("all",), ("none",)):
        return [] if config.cameras == ("none",) else dataset.cameras
    cameras = [full_name(camera, dataset.cameras) for camera in config.cameras]
    for camera in cameras:
        if camera not in dataset.cameras:
            hint = suggest(camera, ["none", *dataset.cameras])
            raise ConfigError(f"{dataset.source} has no camera {camera!r}. {hint}")
    return cameras


def _camera(config: PolicyConfig, dataset: Dataset, key: str) -> CameraSpec:
    height, width = dataset[0][key].shape[1:3]
    factor = min(1.0, config.senses.image_size / max(height, width))
    rows, columns = (max(round(side * factor), _SHORTEST_SIDE) for side in (height, width))
    return CameraSpec(size=(rows, columns), source=(height, width))
