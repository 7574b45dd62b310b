"""Reasons not to trust a ranking, each as a sentence with its remedy."""

from collections.abc import Iterator, Sequence

import numpy as np

from etude.data.corpus import Corpus
from etude.errors import DataError
from etude.families.tokenizer.config import ImageMetrics
from etude.families.world.labels import Labels
from etude.families.world.metrics import evaluate
from etude.families.world.model import WorldModel
from etude.sim.env import Episode

_CLIPS = 64
_LEAST_GAIN = 0.5
"""In dB. A model that ignores its actions comes within a few tenths of both baselines."""
_LEAST_AUC = 0.7
_SHORTEST_END = 10
_MOST_OUT_OF_RANGE = 0.05
_MOST_ACTION_GAP = 0.5


def world_warnings(model: WorldModel, corpus: Corpus, length: int) -> Iterator[str]:
    """`corpus` is data that the model was not trained on, and `length` an episode's steps."""
    failures, successes = model.judge.outcomes.tolist() if model.judge else _outcomes(model, corpus)
    if not failures:
        yield (
            "The world model's data has no failures, so it may imagine success whatever a policy "
            "does. Add some, as from `etude collect episodes --policy`."
        )
    if not successes:
        yield (
            "The world model's data has no successes, so it has not learned what one looks like. "
            "Label them with --labels or --success-reward."
        )

    try:
        scores = evaluate(model, corpus, ImageMetrics(), _CLIPS).to_dict()
    except DataError as error:
        yield f"The world model could not be checked against its baselines. {error}"
        return
    horizon, longest = (scores.get(f"faithful_horizon{name}") or 0 for name in ("", "_longest"))
    steps = horizon * model.spec.stride
    # A model that is right to the end of the recordings cannot show any more.
    if steps < (length / 2 if horizon == longest else length):
        late = f" --last {steps // 2} ranks only the task's end." * (steps >= _SHORTEST_END)
        yield (
            f"Imagined frames stay faithful for {steps} steps, but episodes take {length}. "
            f"Train the world model for longer, on more episodes or from another preset.{late}"
        )
    for key, baseline in (
        ("psnr_repeat_last", "repeating the last frame"),
        ("psnr_shuffled_actions", "its own guess from another clip's actions"),
    ):
        if not scores["psnr"] - scores[key] >= _LEAST_GAIN:
            yield (
                f"The world model does not clearly beat {baseline}: {scores['psnr']:.1f} dB "
                f"against {scores[key]:.1f}. Train it for longer, or on more varied actions."
            )
    if scores.get("judge_auc", 1) < _LEAST_AUC:
        yield (
            f"The world model tells a true success from a failure {scores['judge_auc']:.0%} of the "
            "time, where guessing gives 50%. Train it for longer, or on more of both."
        )
    if not model.judge and scores.get("success_f1", 1) <= scores.get("success_f1_baseline", 0):
        yield "The world model's success head does not beat always saying so. Train it for longer."


def policy_warnings(folder: str, episodes: Sequence[Episode], gap: float) -> Iterator[str]:
    """`gap` is its `action_gap`."""
    if gap > _MOST_ACTION_GAP:
        yield (
            f"{folder} does not act on imagined frames as it does on the true ones: its actions "
            f"differ {gap:.0%} as much as for unrelated frames. Train the world model for longer, "
            "or at the size of the policy's images."
        )
    share = np.mean([step.metrics["out_of_range"] for e in episodes for step in e.outcomes])
    if share > _MOST_OUT_OF_RANGE:
        yield (
            f"{share:.0%} of the actions of {folder} lie outside the range that the world model "
            "has seen. Add that policy's own episodes to its data."
        )


def _outcomes(model: WorldModel, corpus: Corpus) -> tuple[int, int]:
    """A model with only a success head has no record of its data, so these episodes stand in."""
    labels = (Labels(data, "success", model.spec.success, lenient=True) for data in corpus.datasets)
    known = (
        episode for each in labels for episode in each.episodes() if np.isfinite(episode).any()
    )
    outcomes = [bool((episode > 0).any()) for episode in known]
    return outcomes.count(False), outcomes.count(True)
