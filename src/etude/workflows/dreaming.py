"""A video of what a world model imagines."""

from pathlib import Path
from typing import Any

from etude.families.world.config import DreamConfig
from etude.families.world.dream import dream_of_actions, dream_of_episodes, read_actions
from etude.families.world.model import WorldModel
from etude.nn.sampling import Sampler
from etude.storage.media import Video
from etude.storage.settings import override
from etude.workflows.evaluation import evaluation_data
from etude.workflows.loading import load_as


def dream(model: str | Path | WorldModel, **flags: Any) -> Video:
    """`etude dream`, with its flags as keywords. Without `out`, nothing is written."""
    config = override(DreamConfig(), flags)
    world = load_as(WorldModel, model, config.device)
    corpus = evaluation_data(world, config.data, config.held_out, rename=config.read.rename)
    sampler = Sampler(temperature=config.temperature, top_k=config.top_k)
    if config.actions:
        actions = read_actions(config.actions.expanduser(), world.spec)
        video = dream_of_actions(world, corpus, config.clips, actions, sampler, config.seed)
    else:
        video = dream_of_episodes(world, corpus, config.clips, config.steps, sampler, config.seed)
    if config.out:
        video.save(config.out.expanduser())
    return video
