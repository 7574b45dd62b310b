"""Success before and after, from the same starts, and whether the gain is more than chance."""

import logging
from collections.abc import Sequence

import numpy as np

from etude.data.corpus import Corpus
from etude.data.problems import counted
from etude.families.policy.agent import PolicyAgent
from etude.families.policy.config import PolicyEvaluation
from etude.families.policy.model import Policy
from etude.families.policy.offline.metrics import evaluate
from etude.families.policy.rollouts import cut_short, play
from etude.report.evaluation import Evaluation, Figure
from etude.report.intervals import paired, wilson
from etude.sim.config import RolloutConfig
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks

log = logging.getLogger(__name__)

UNMEASURED = (
    "No real success rate was measured, so nothing here shows a gain on the robot. Try both "
    "policies there before you replace the first."
)


def in_simulator(before: Policy, after: Policy, env: str, config: RolloutConfig) -> Evaluation:
    log.info("Scoring it in simulation, before and after")
    simulators = Simulators(find_tasks(env), config.count, "scoring", config)
    old, new = (
        [bool(episode.success) for episode in play(PolicyAgent(policy), env, simulators, False)]
        for policy in (before, after)
    )
    method = (
        f"Before and after, the same {counted(len(new), 'episode')} of {env}{cut_short(config)}, "
        "on layouts that no recording or validation uses. Intervals are at 95%."
    )
    return compared("success_rate", "Success rate", old, new, method)


def on_successes(before: Policy, after: Policy, held_out: Corpus) -> Evaluation:
    old, new = (
        evaluate(policy, held_out.at_rate(policy.fps), PolicyEvaluation()).to_dict()["action_error"]
        for policy in (before, after)
    )
    figures = [
        Figure("success_error", "Action error on successes", new),
        Figure("success_error_before", "Before", old, baseline_for="success_error"),
    ]
    method = (
        "The error on held-out successes shows whether it still acts as they did. It favours the "
        "policy that made them."
    )
    return Evaluation(method, figures)


def compared(
    key: str, label: str, before: Sequence[bool], after: Sequence[bool], method: str
) -> Evaluation:
    """The outcomes are in pairs, one for each start."""
    old, new, (low, high) = float(np.mean(before)), float(np.mean(after)), paired(before, after)
    figures = [
        Figure(key, label, new, interval=wilson(sum(after), len(after))),
        Figure(f"{key}_before", "Before", old, "", key, interval=wilson(sum(before), len(before))),
        Figure(f"{key}_gain", "Gain", new - old, "", key, interval=(low, high)),
    ]
    change = f"the {label.lower()} went from {old:.0%} to {new:.0%}"
    warnings = []
    if new <= old:
        warnings.append(f"There is no gain: {change}. Keep the first policy.")
    elif low <= 0:
        warnings.append(
            f"There is no clear gain: {change}, which chance could give in "
            f"{counted(len(after), 'episode')}."
        )
    return Evaluation(method, figures, {"warnings": warnings})
