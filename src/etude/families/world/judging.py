"""Deciding, for a run, what counts as success and whether a judge is trained."""

from pathlib import Path

from etude.data.corpus import Corpus
from etude.data.formats import open_dataset
from etude.data.split import Split
from etude.errors import ConfigError, DataError, RunError
from etude.families.world.config import JudgeSpec, SuccessSpec, WorldConfig, WorldSpec
from etude.families.world.labels import has_label, pays_only_for_success
from etude.families.world.marks import read_marks
from etude.storage.models import StoredModel

NO_FILE = "none"


def success_and_judge(
    config: WorldConfig, split: Split, checkpoint: StoredModel | None
) -> tuple[SuccessSpec, JudgeSpec | None]:
    """`split` is at the model's rate."""
    marks, train = _marks(config, split.train.fps), split.train.datasets
    if checkpoint:  # The files of --labels may be gone by now.
        begun = checkpoint.spec(WorldSpec)
        if config.labels and marks != begun.success.marks:
            raise RunError(
                f"{config.out} holds a run with other --labels. Restore the old ones to resume "
                "it, or choose a new --out."
            )
        return begun.success, begun.judge

    success = SuccessSpec(marks=marks, reward=config.success_reward)
    if success.reward is not None and not any(has_label(data, "reward") for data in train):
        raise DataError(
            f"--success-reward needs rewards, but {train[0].source} has none. If they have "
            "another name, give --read.rename KEY reward."
        )
    is_known = any(has_label(data, "success", success) for data in train)
    if not is_known and (config.judge or "success" in config.heads):
        is_known = pays_only_for_success(train)
        success = SuccessSpec(reward=1.0 if is_known else None)
    if not (config.judge and is_known):
        return success, None
    return success, JudgeSpec(state=_state_widths(split))


def _marks(config: WorldConfig, fps: float | None) -> dict[str, dict[str, bool]]:
    sources = (*config.data, *config.val_data)
    if config.labels and len(config.labels) not in (len(config.data), len(sources)):
        raise ConfigError(
            f"--labels has {len(config.labels)} files for {len(sources)} data sets. Give one for "
            f"each, or `{NO_FILE}` for one that needs none."
        )
    marks = {}
    for number, file in enumerate(config.labels):
        if file != NO_FILE:
            # Opened anew, since the file may mark episodes that --pick leaves out.
            whole = open_dataset(sources[number], config.settings_of(number)[0])
            [dataset] = Corpus([whole]).at_rate(fps).datasets
            marks[dataset.fingerprint] = read_marks(Path(file), [e.id for e in dataset])
    return marks


def _state_widths(split: Split) -> dict[str, int]:
    for dataset in split.train.datasets:
        if dataset.state_keys and all(key in dataset[0] for key in dataset.state_keys):
            return dataset.state_widths
    return {}
