"""Ranking policies: check everything, play each one, and write what came of it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from etude.data.corpus import Corpus
from etude.engine.checkpoints.record import FACTS
from etude.errors import ConfigError, DataError
from etude.families.policy.model import Policy
from etude.families.policy.observations import FLIPPED_AXES
from etude.families.policy.trials import check_environment
from etude.families.world.closed_loop import ClosedLoop
from etude.families.world.model import WorldModel
from etude.families.world.starts import Start, recorded_starts, simulated_starts
from etude.nn.sampling import Sampler
from etude.report.page import write_ranking, write_report
from etude.report.ranking import FOLDER, Ranked, Ranking, Rate, check_folder
from etude.sim.rollouts import Rollouts
from etude.sim.tasks import find_tasks
from etude.storage.home import expanded
from etude.storage.media import Picture, Video
from etude.workflows.evaluation import evaluation_data
from etude.workflows.loading import load_as
from etude.workflows.ranking.candidates import PolicyAgent, find_policies
from etude.workflows.ranking.config import RankConfig
from etude.workflows.ranking.doubts import doubts_of_policy, doubts_of_world
from etude.workflows.ranking.films import FPS, Film, stills_of, video_of

log = logging.getLogger(__name__)


def rank(names: Sequence[str], config: RankConfig) -> tuple[Ranking, Path]:
    """Returns the ranking, and the folder that holds it with its videos and its page."""
    world = _open_world(config)
    run = _run_of(world.source.folder)
    out = expanded(config.out or (run or Path()) / FOLDER)
    check_folder(out)
    folders = find_policies(names)
    corpus = evaluation_data(world, config.data, config.held_out)
    if config.data and not config.held_out:
        _check_cameras(world, corpus)
    loop = _closed_loop(world, corpus, config)

    def agent_of(folder: Path) -> PolicyAgent:
        """Opened anew each time, so that only one policy is in memory."""
        policy = load_as(Policy, folder, config.device)
        return PolicyAgent(policy, world.spec, loop.starts, corpus.datasets[0].flip, config.seed)

    for folder in folders:
        agent = agent_of(folder)
        agent.check(folder, corpus.datasets[0])
        if config.env:
            check_environment(agent.policy.spec, config.env)
    log.info("Checking the world model against its baselines")
    doubts = list(doubts_of_world(world, corpus))

    ranked, films = [], []
    for number, folder in enumerate(folders, 1):
        log.info(f"Trying {folder} ({number} of {len(folders)})")
        agent = agent_of(folder)
        real, filmed = _try_really(agent.policy, config) if config.env else (None, [])
        episodes = loop.play(agent)
        doubts += doubts_of_policy(folder, episodes)
        fps = (world.fps or FPS) / world.spec.stride
        imagined = [Film(one.frames, fps, one.success) for one in episodes if one.frames]
        films.append({"Real": filmed, "Imagined": imagined})
        ranked.append(Ranked(str(folder), Rate.of([one.success for one in episodes]), real))

    ranking = Ranking(str(world.source.folder), _method(loop, world, config), ranked, doubts)
    ranking = ranking.write(out, _media(ranking, films, config))
    write_ranking(out)
    if run and out.resolve() == (run / FOLDER).resolve():
        write_report(run)
    return ranking, out


def _open_world(config: RankConfig) -> WorldModel:
    world = load_as(WorldModel, config.world, config.device)
    spec = world.spec
    if not (spec.judge or "success" in spec.trained_heads):
        raise ConfigError(
            f"{world.source.folder} has not learned what success looks like. Train a world model "
            "on data that marks successes, or with --labels FILE.csv or --success-reward. "
            f"--init {config.world} keeps what this one has learned."
        )
    return world


def _check_cameras(world: WorldModel, corpus: Corpus) -> None:
    """`etude eval` takes cameras of other names in order. A ranking must not rest on a guess."""
    for dataset in corpus.datasets:
        if missing := [key for key in world.spec.cameras if key not in dataset.cameras]:
            raise DataError(
                f"{dataset.source} has no camera {missing[0]}, only {', '.join(dataset.cameras)}. "
                "Use data of the robot that the world model was trained on."
            )


def _run_of(model: Path) -> Path | None:
    return model.parent if (model.parent / FACTS).is_file() else None


def _closed_loop(world: WorldModel, corpus: Corpus, config: RankConfig) -> ClosedLoop:
    starts = recorded_starts(corpus, world.spec, 1 if config.same_starts else config.count)
    if config.env and config.same_starts:
        live = simulated_starts(
            find_tasks(config.env), world.spec, config.count, config.seed, config
        )
        starts = [_as_read(start, corpus.datasets[0].flip) for start in live]
    elif len(starts) < config.count:
        log.info(f"There are {len(starts)} first frames to start from. --data can name more.")
    longest = max(len(episode) for dataset in corpus.datasets for episode in dataset)
    return ClosedLoop(
        model=world,
        starts=starts,
        steps=config.steps or (int(world.judge.longest) if world.judge else longest),
        sampler=Sampler(temperature=config.temperature),
        seed=config.seed,
        filmed=config.clips,
    )


def _as_read(start: Start, flip: str) -> Start:
    return replace(start, frames=[np.flip(frame, FLIPPED_AXES[flip]) for frame in start.frames])


def _try_really(policy: Policy, config: RankConfig) -> tuple[Rate, list[Film]]:
    """On the episodes that `etude eval --env` plays."""
    assert config.env
    tasks = find_tasks(config.env)
    rollouts = Rollouts(
        tasks=tasks,
        player=policy.as_player(),
        count=config.count,
        purpose="scoring",
        seed=config.seed,
        filmed=config.clips,
        step_limit=config.steps,
        pace=config,
    )
    outcomes, films = [], {}
    for attempt in rollouts.play():
        if attempt.success is None:
            raise DataError(f"{config.env} never reports `success`. Leave out --env.")
        outcomes.append(attempt.success)
        if attempt.frames:
            film = Film(attempt.frames, attempt.fps / attempt.steps_per_frame, attempt.success)
            films[attempt.number, tasks.index(attempt.task)] = film
    return Rate.of(outcomes), [films[key] for key in sorted(films)]


def _method(loop: ClosedLoop, world: WorldModel, config: RankConfig) -> str:
    source = "the data's first frames" if config.data else "held-out first frames"
    if config.same_starts:
        source = f"the first frames of the same episodes that it played in {config.env}"
    played = f" It also played {config.count:,} of each task of {config.env}."
    step = f" The world model is from step {world.source.step:,}." if world.source.step else ""
    return (
        f"Each policy acted in {len(loop.starts):,} imagined episodes of up to {loop.steps:,} "
        f"steps, from {source}.{played * bool(config.env and not config.same_starts)}{step} "
        "Intervals are Wilson's, at 95%, and leave out the model's own errors."
    )


def _media(
    ranking: Ranking, films: Sequence[dict[str, list[Film]]], config: RankConfig
) -> Iterator[tuple[int | None, Video | Picture]]:
    """Each policy's video, and then stills of the winner's first episode."""
    shown = [{label: row for label, row in rows.items() if row} for rows in films]
    for place, rows in enumerate(shown):
        if rows:
            yield place, video_of(rows)
    if rows := shown[ranking.order[0]]:
        comparable = rows if config.same_starts else {"Imagined": rows["Imagined"]}
        yield None, stills_of({label: row[0] for label, row in comparable.items()})
