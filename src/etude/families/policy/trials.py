"""Success in a simulator: at each validation, and for `etude eval --env`."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from etude.data.problems import counted
from etude.errors import ConfigError, DataError
from etude.families.policy.config import PolicyEvaluation, PolicySpec
from etude.families.policy.model import Policy
from etude.report.evaluation import Evaluation, Figure
from etude.report.intervals import wilson
from etude.sim.config import PaceConfig, RolloutConfig
from etude.sim.films import side_by_side
from etude.sim.rollouts import Attempt, Purpose, Rollouts
from etude.sim.tasks import Task, find_tasks
from etude.storage.media import Video

log = logging.getLogger(__name__)

EPISODES = 50
"""Of each task, unless more or fewer are asked for."""
_FILMED = 4


@dataclass(frozen=True)
class Played:
    """What is kept of an episode."""

    task: str
    success: bool | None
    steps: int
    reward: float
    coverage: float | None
    """At its best."""

    @classmethod
    def of(cls, attempt: Attempt, name: str) -> "Played":
        outcomes = attempt.outcomes
        coverage = max((o.coverage for o in outcomes if o.coverage is not None), default=None)
        reward = sum(outcome.reward for outcome in outcomes)
        return cls(name, attempt.success, len(outcomes), reward, coverage)


def play(
    policy: Policy, env: str, count: int, purpose: Purpose, pace: PaceConfig, seed: int, film: bool
) -> tuple[list[Played], Video | None]:
    tasks = find_tasks(env)
    _check_tasks(policy, tasks, env)
    rollouts = Rollouts(
        tasks=tasks,
        player=policy.as_player(),
        count=count,
        purpose=purpose,
        seed=seed,
        filmed=_FILMED * film,
        pace=pace,
    )
    played, filmed, names = {}, [], _names(tasks)
    for attempt in rollouts.play():
        index = tasks.index(attempt.task)
        played[index, attempt.number] = Played.of(attempt, names[index])
        filmed += [attempt] * bool(attempt.frames)
    return [played[key] for key in sorted(played)], _video(filmed) if filmed else None


def validate(policy: Policy, config: RolloutConfig) -> dict[str, Video | float]:
    """`score` chooses best/: any coverage, else any success rate, else the return."""
    assert config.env
    played, video = play(policy, config.env, config.count, "validation", config, 0, film=True)
    scores = {figure.key: figure.value for figure in _overall(played)}
    score = next(scores[key] for key in ("coverage", "success_rate", "return") if key in scores)
    # Between equal rates, the quicker policy wins.
    scores["score"] = score - 1e-7 * scores["episode_length"]
    return {**scores, **({"rollouts": video} if video else {})}


def trial(policy: Policy, options: PolicyEvaluation) -> Evaluation:
    assert options.env
    count = options.count or EPISODES
    film = bool(options.video)
    played, video = play(policy, options.env, count, "scoring", options, options.seed, film)
    if options.video and video:
        video.save(options.video)
    elif options.video:
        log.warning(f"{options.env} draws no pictures on this machine, so there is no video.")

    figures = _overall(played)
    by_task = {
        one.task: [each for each in played if each.task == one.task] for one in played[::count]
    }
    rates = {task: _success(episodes, "") for task, episodes in by_task.items()}
    tasks = {
        task: {"success_rate": rate.value, "success_interval": rate.interval, "episodes": count}
        for task, rate in rates.items()
    }
    details = {"episodes": len(played), "tasks": tasks}
    if any(one.success is not None for one in played):
        details["success_interval"] = _success(played, "").interval
        figures.append(
            Figure("tasks_solved", "Tasks solved", sum(r.value > 0 for r in rates.values()))
        )
        if len(rates) > 1:
            figures += [replace(r, label=t, baseline_for="tasks_solved") for t, r in rates.items()]
    else:
        log.warning(
            f"{options.env} never reports `success` or `is_success`, so only returns count."
        )
        unknown = {"success_rate": None, "success_interval": None}
        details |= unknown | {"tasks": {task: entry | unknown for task, entry in tasks.items()}}
    method = (
        f"{counted(len(played), 'episode')} of {options.env}, on layouts that no recording or "
        f"validation uses, executing {counted(policy.execute, 'action')} of each chunk. "
        "Intervals are Wilson's, at 95%."
    )
    return Evaluation(method, figures, details)


def check_environment(spec: PolicySpec, env: str) -> None:
    """Let an untrained stand-in take one look, so that a mismatch shows before training does."""
    stand_in = replace(spec, skills=None, text_encoder=None)
    tasks = find_tasks(env)
    if not spec.text_encoder:
        _check_tasks(Policy(stand_in), tasks, env)
    player = Policy(replace(stand_in, tasks=("",))).eval().as_player()
    # In a worker, since a process that has drawn with EGL cannot be forked afterwards.
    pace = PaceConfig(workers=1 if spec.cameras and tasks[0].adapter else 0)
    rollouts = Rollouts(
        tasks=tasks[:1], player=player, purpose="validation", pace=pace, count=1, step_limit=1
    )
    with closing(rollouts.play()) as attempts:
        next(attempts)


def _check_tasks(policy: Policy, tasks: Sequence[Task], env: str) -> None:
    try:
        policy.tasks.inputs([policy.tasks.prompt_in(task) for task in tasks])
    except DataError as error:
        raise ConfigError(f"The policy cannot do all of {env}. {error}") from None


def _names(tasks: Sequence[Task]) -> list[str]:
    """Their instructions, unless a suite gives one instruction in several scenes."""
    instructions = [task.instruction for task in tasks]
    is_ambiguous = len(set(instructions)) < len(tasks)
    return [task.gymnasium_id for task in tasks] if is_ambiguous else instructions


def _overall(played: Sequence[Played]) -> list[Figure]:
    figures = []
    if any(one.success is not None for one in played):
        figures.append(_success(played, "success_rate"))
    if coverages := [one.coverage for one in played if one.coverage is not None]:
        figures.append(Figure("coverage", "Best coverage", float(np.mean(coverages))))
    return [
        *figures,
        Figure("return", "Return", float(np.mean([one.reward for one in played]))),
        Figure("episode_length", "Steps", float(np.mean([one.steps for one in played]))),
    ]


def _success(played: Sequence[Played], key: str) -> Figure:
    won = sum(bool(one.success) for one in played)
    return Figure(key, "Success rate", won / len(played), interval=wilson(won, len(played)))


def _video(attempts: Sequence[Attempt]) -> Video:
    frames = side_by_side([a.frames for a in attempts], [a.success for a in attempts])
    caption = "The first rollouts. Each ends framed in green if it succeeded, and red if not."
    if len({attempt.task.instruction for attempt in attempts}) > 1:
        caption += f" From the left: {'; '.join(attempt.task.instruction for attempt in attempts)}"
    return Video(frames, attempts[0].fps / attempts[0].steps_per_frame, caption)
