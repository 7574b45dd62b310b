"""Success in a simulator: at each validation, and for `etude eval --env`."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from etude.data.problems import counted
from etude.families.policy.agent import ChunkAgent, PolicyAgent, agent_of
from etude.families.policy.config import PolicyEvaluation, PolicySpec
from etude.families.policy.heads.config import RegressionConfig
from etude.families.policy.interface import ChunkPolicy
from etude.families.policy.model import Policy
from etude.report.evaluation import Evaluation, Figure
from etude.report.intervals import wilson
from etude.sim.config import RolloutConfig, SimConfig
from etude.sim.env import Episode
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import Task, find_tasks
from etude.sim.videos import side_by_side
from etude.storage.media import Video

log = logging.getLogger(__name__)

EPISODES = 50
"""Of each task, unless more or fewer are asked for."""
_VIDEOS = 4


def play(agent: ChunkAgent, env: str, simulators: Simulators, video: bool) -> list[Episode]:
    """Task by task, and without their observations."""
    tasks = simulators.tasks
    agent.check_tasks(tasks, f"The policy cannot do all of {env}.")
    played = rollout(simulators, agent, videos=_VIDEOS * video)
    episodes = [replace(episode, observations=[]) for episode in played]
    return sorted(episodes, key=lambda episode: (episode.index % len(tasks), episode.number))


def validate(policy: Policy, config: RolloutConfig) -> dict[str, Video | float]:
    """`score` chooses best/: the benchmark's own, else any success rate, else the return."""
    assert config.env
    simulators = Simulators(find_tasks(config.env), config.count, "validation", config)
    episodes = play(PolicyAgent(policy), config.env, simulators, video=True)
    scores, video = {f.key: f.value for f in overall(episodes)}, _video(episodes)
    score = next(scores[key] for key in ("score", "success_rate", "return") if key in scores)
    # Between equal rates, the quicker policy wins.
    scores["score"] = score - 1e-7 * scores["episode_length"]
    return {**scores, **({"rollouts": video} if video else {})}


def simulate(policy: ChunkPolicy, options: PolicyEvaluation) -> Evaluation:
    env, count = options.env, options.count or EPISODES
    assert env
    simulators = Simulators(find_tasks(env), count, "scoring", options, options.seed)
    agent = agent_of(policy)
    episodes = play(agent, env, simulators, bool(options.video))
    if options.video and (video := _video(episodes)):
        video.save(options.video)
    elif options.video:
        log.warning(f"{env} draws no images on this machine, so there is no video.")

    figures, names = overall(episodes), _names(simulators.tasks)
    rates = {name: _success(episodes[n * count :][:count], "") for n, name in enumerate(names)}
    tasks = {
        task: {"success_rate": rate.value, "success_interval": rate.interval, "episodes": count}
        for task, rate in rates.items()
    }
    details = {"episodes": len(episodes), "tasks": tasks}
    if any(episode.success is not None for episode in episodes):
        details["success_interval"] = _success(episodes, "").interval
        figures.append(
            Figure("tasks_solved", "Tasks solved", sum(r.value > 0 for r in rates.values()))
        )
        if len(rates) > 1:
            figures += [replace(r, label=t, baseline_for="tasks_solved") for t, r in rates.items()]
    else:
        log.warning(f"{env} never reports `success` or `is_success`, so only returns count.")
        unknown = {"success_rate": None, "success_interval": None}
        details |= unknown | {"tasks": {task: entry | unknown for task, entry in tasks.items()}}
    method = (
        f"{counted(len(episodes), 'episode')} of {env}{cut_short(options)}, on layouts that no "
        f"recording or validation uses, executing {counted(agent.execute or 0, 'action')} of each "
        "chunk. Intervals are Wilson's, at 95%."
    )
    return Evaluation(method, figures, details)


def cut_short(config: SimConfig) -> str:
    """A rate under another time limit is not the benchmark's, so its method says so."""
    return f", cut at {counted(config.max_steps, 'step')}" if config.max_steps else ""


def check_environment(spec: PolicySpec, env: str, config: SimConfig) -> None:
    """Let an untrained stand-in take one step, so that a mismatch shows before training does."""
    stand_in = replace(spec, network=RegressionConfig(), skills=None, text_encoder=None)
    tasks = find_tasks(env)
    if not spec.text_encoder:
        PolicyAgent(Policy(stand_in)).check_tasks(tasks, f"The policy cannot do all of {env}.")
    agent = PolicyAgent(Policy(replace(stand_in, tasks=("",))).eval())
    list(
        rollout(
            Simulators(tasks[:1], 1, "validation", replace(config, workers=0)), agent, max_steps=1
        )
    )


def _names(tasks: Sequence[Task]) -> list[str]:
    """Their instructions, unless a suite gives one instruction in several scenes."""
    instructions = [task.instruction for task in tasks]
    return [task.name for task in tasks] if len(set(instructions)) < len(tasks) else instructions


def overall(episodes: Sequence[Episode]) -> list[Figure]:
    figures = []
    if any(episode.success is not None for episode in episodes):
        figures.append(_success(episodes, "success_rate"))
    for key, label in episodes[0].task.metrics.items():
        best = [max(outcome.metrics[key] for outcome in e.outcomes) for e in episodes]
        figures.append(Figure(key, label, float(np.mean(best))))
    returns = [sum(outcome.reward for outcome in episode.outcomes) for episode in episodes]
    return [
        *figures,
        Figure("return", "Return", float(np.mean(returns))),
        Figure("episode_length", "Steps", float(np.mean([len(e.outcomes) for e in episodes]))),
    ]


def _success(episodes: Sequence[Episode], key: str) -> Figure:
    won = sum(bool(episode.success) for episode in episodes)
    return Figure(key, "Success rate", won / len(episodes), interval=wilson(won, len(episodes)))


def _video(episodes: Sequence[Episode]) -> Video | None:
    if not (shown := sorted((e for e in episodes if e.frames), key=lambda e: e.index)):
        return None
    frames = side_by_side([e.frames for e in shown], [e.success for e in shown])
    caption = "The first rollouts. Each ends framed in green if it succeeded, and red if not."
    if len({episode.task.instruction for episode in shown}) > 1:
        caption += f" From the left: {'; '.join(episode.task.instruction for episode in shown)}"
    return Video(frames, shown[0].fps / shown[0].frame_skip, caption)
