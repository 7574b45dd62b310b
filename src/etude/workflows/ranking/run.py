"""Ranking policies: check everything, play each one, and write what came of it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from etude.data.corpus import Corpus
from etude.engine.checkpoints.record import FACTS
from etude.errors import ConfigError, DataError
from etude.families.policy.agent import ChunkAgent, agent_of
from etude.families.policy.model import Policy
from etude.families.policy.rollouts import check_environment
from etude.families.world.env import WorldModelEnv
from etude.families.world.model import WorldModel
from etude.families.world.starts import RecordedStart, recorded_starts, simulated_starts
from etude.nn.sampling import Sampler
from etude.report.page import write_ranking, write_report
from etude.report.ranking import FOLDER, Ranked, Ranking, Rate, check_folder
from etude.sim.env import BatchEnv, Episode
from etude.sim.keys import KeyMap
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from etude.storage.home import expanded
from etude.storage.media import Picture, Video
from etude.storage.remote import shown
from etude.storage.settings import override, to_plain
from etude.workflows.evaluation import evaluation_data
from etude.workflows.loading import load_as
from etude.workflows.policies import open_policy
from etude.workflows.ranking.candidates import check_policy, find_policies
from etude.workflows.ranking.config import RankConfig
from etude.workflows.ranking.replay import (
    action_gap,
    success_by_wrong_actions,
    task_length,
)
from etude.workflows.ranking.trust import policy_warnings, world_warnings
from etude.workflows.ranking.videos import stills_of, video_of

log = logging.getLogger(__name__)

_REPLAYED = 16
"""Held-out episodes along which each policy is checked."""


def rank(
    policies: Sequence[str | Path] | str | Path, *, world: str | Path, **flags: Any
) -> Ranking:
    """`etude rank`, with its flags as keywords: `env="push", same_starts=True`."""
    config = override(RankConfig(world=str(world)), to_plain(flags))
    if not (names := [policies] if isinstance(policies, str | Path) else policies):
        raise ConfigError("Name the policies first: etude rank POLICY... --world MODEL")
    model = open_world(config.world, config.device)
    run = _run_of(model.source.folder)
    out = expanded(config.out or (run or Path()) / FOLDER)
    check_folder(out)
    folders = find_policies([str(name) for name in names])
    opened = partial(
        evaluation_data, model, config.data, config.held_out, rename=config.read.rename
    )
    corpus, warnings = opened(), []
    try:
        unseen = opened(include_trained=False) if config.data else corpus
    except DataError:
        unseen = corpus
        warnings.append("The world model was trained on all of --data, so nothing can check it.")
    tasks = find_tasks(config.env) if config.env else []
    simulators = Simulators(tasks, config.count, "scoring", config, config.seed)
    recorded = _recorded_starts(model, corpus, config)
    replayed = recorded_starts(unseen, model.spec, _REPLAYED, config.last)
    flip, sampler = corpus.datasets[0].flip, Sampler(temperature=config.temperature)
    starts = simulated_starts(simulators, model.spec, flip) if config.same_starts else recorded
    imagination = WorldModelEnv(model, starts, sampler, config.seed, flip)
    longest = max(len(episode) for dataset in corpus.datasets for episode in dataset)
    steps = (
        config.steps
        or 2 * (config.last or 0)
        or (int(model.judge.longest) if model.judge else longest)
    )

    # Each policy is opened twice, so that only one is in memory.
    for folder in folders:
        policy = open_policy(folder, config.device)
        check_policy(agent_of(policy), folder, imagination, corpus.datasets[0])
        if config.env and isinstance(policy, Policy):
            check_environment(policy.spec, config.env, config)

    ranked, videos, lengths = [], [], list[int]()
    for number, folder in enumerate(folders, 1):
        log.info(f"Rolling out {folder} ({number} of {len(folders)})")
        policy = open_policy(folder, config.device)
        real = _play(simulators, agent_of(policy), config.steps, config) if tasks else []
        agent = agent_of(policy, batch_invariant=False)
        imagined = _play(imagination, agent, steps, config)
        gap = action_gap(imagination, replayed, agent)
        warnings += policy_warnings(shown(str(folder)), imagined, gap)
        lengths += [len(e.outcomes) * imagination.stride for e in imagined if e.success]
        rows = {"Real": real, "Imagined": imagined}
        videos.append({label: [e for e in row if e.frames] for label, row in rows.items()})
        ranked.append(Ranked(shown(str(folder)), _rate(imagined), _rate(real) if real else None))

    log.info("Checking the world model against its baselines")
    # A model that has smeared may call success at once, so the recordings have a say too.
    length = max(min(task_length(replayed), steps), int(np.median(lengths or [0])))
    warnings = [*world_warnings(model, unseen, length), *warnings]
    if config.last and (share := success_by_wrong_actions(imagination, recorded, steps)) > 0.5:
        warnings.append(f"{share:.0%} of the starts succeed with the wrong actions. Raise --last.")

    method = _method(len(starts), steps, model, config)
    ranking = Ranking(out, str(model.source.folder), method, ranked, warnings)
    ranking = ranking.write(_media(ranking, videos, config))
    write_ranking(out)
    if run and out.resolve() == (run / FOLDER).resolve():
        write_report(run)
    return ranking


def open_world(world: str | Path, device: str) -> WorldModel:
    model = load_as(WorldModel, world, device)
    if not (model.spec.judge or "success" in model.spec.trained_heads):
        raise ConfigError(
            f"{model.source.folder} has not learned what success looks like. Train a world model "
            "on data that labels successes, or with --labels FILE.csv or --success-reward. "
            f"--init {world} keeps what this one has learned."
        )
    return model


def _run_of(model: Path) -> Path | None:
    return model.parent if (model.parent / FACTS).is_file() else None


def _recorded_starts(model: WorldModel, corpus: Corpus, config: RankConfig) -> list[RecordedStart]:
    # `etude eval` takes an only camera whatever its name. A ranking must not rest on that.
    for dataset in corpus.datasets:
        cameras = {key: dataset[0][key] for key in dataset.cameras}
        remedy = "If it has another name there, give --read.rename NAME {key}."
        KeyMap(model.spec.cameras, {}).match(cameras, dataset.source, remedy)
    most = 1 if config.same_starts else config.count
    starts = recorded_starts(corpus, model.spec, most, config.last)
    if len(starts) < config.count and not config.same_starts:
        log.info(f"There are {len(starts)} episodes to start from. --data can name more.")
    return starts


def _play(env: BatchEnv, agent: ChunkAgent, steps: int | None, config: RankConfig) -> list[Episode]:
    episodes = []
    for episode in rollout(env, agent, max_steps=steps, videos=config.clips):
        if episode.success is None:
            raise DataError(f"{config.env} never reports `success`. Leave out --env.")
        episodes.append(replace(episode, observations=[]))
    return sorted(episodes, key=lambda episode: episode.index)


def _rate(episodes: Sequence[Episode]) -> Rate:
    return Rate(sum(bool(episode.success) for episode in episodes), len(episodes))


def _method(episodes: int, steps: int, model: WorldModel, config: RankConfig) -> str:
    source = "the data's first frames" if config.data else "held-out first frames"
    if config.last:
        source = (
            f"{config.last:,} steps before recorded episodes end. That ranks only the task's end"
        )
    if config.same_starts:
        source = f"the first frames of the same episodes that it played in {config.env}"
    played = f" It also played {config.count:,} of each task of {config.env}."
    step = f" The world model is from step {model.source.step:,}." if model.source.step else ""
    return (
        f"Each policy acted in {episodes:,} imagined episodes of up to {steps:,} "
        f"steps, from {source}.{played * bool(config.env and not config.same_starts)}{step} "
        "Intervals are Wilson's, at 95%, and leave out the model's own errors."
    )


def _media(
    ranking: Ranking, videos: Sequence[dict[str, list[Episode]]], config: RankConfig
) -> Iterator[tuple[int | None, Video | Picture]]:
    """Each policy's video, and then stills of the winner's first episode."""
    filled = [{label: row for label, row in rows.items() if row} for rows in videos]
    for index, rows in enumerate(filled):
        if rows:
            yield index, video_of(rows)
    if rows := filled[ranking.order[0]]:
        comparable = rows if config.same_starts else {"Imagined": rows["Imagined"]}
        yield None, stills_of({label: row[0] for label, row in comparable.items()})
