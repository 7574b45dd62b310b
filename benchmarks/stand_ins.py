"""What it takes to train any preset with no network: made-up data, and random pretrained parts.

Random weights cost as much to run as trained ones, so they serve for timing and for tests.
"""

from functools import cache
from pathlib import Path

from etude import collect_episodes
from etude.data.split import open_split
from etude.engine.randomness import reseed
from etude.families.elevation.config import UNTRAINED, ViewsConfig
from etude.families.elevation.rendering.collect import write_views
from etude.families.family import Origin
from etude.families.planner.collect import collect_trajectories
from etude.nn.perceptual import Lpips
from etude.storage import models
from etude.storage.settings import override
from etude.workflows.presets import family_of, parent_config, resolve

_VIT_B = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 518}


@cache
def data_for(preset, root: Path, amount=1):
    """A folder under `root` of the kind of data that a preset reads. `amount` multiplies it."""
    kind = family_of(resolve(preset)).kind
    names = {"planner": "trajectories", "elevation": "views", "world": "clips"}
    folder = root / names.get(kind, "episodes")
    if folder.exists():
        return folder
    if kind == "planner":
        collect_trajectories("simple2d", folder, 12 * amount, processes=1)
    elif kind == "elevation":
        write_views(ViewsConfig(out=folder, count=96 * amount, size=64 if amount == 1 else 224))
    elif kind == "world" and amount == 1:  # Its evaluation imagines every episode to the end.
        collect_episodes("push", folder, count=8, max_steps=14)
    else:
        collect_episodes("push", folder, count=8 * amount)
    return folder


def offline_config(preset, data, root: Path, **changes):
    """The preset on some data, with stand-ins under `root` for all that it would download."""
    config = override(resolve(preset), {"data": [str(data)]} | changes)
    if hasattr(config, "perceptual") and config.perceptual.kind == "lpips":
        config = override(config, {"perceptual.trunk": str(_lpips(root))})
    if getattr(config, "text_encoder", None):
        config = override(config, {"text_encoder": str(_clip(root))})
    if hasattr(config, "backbone") and config.backbone.name != UNTRAINED:
        config = override(config, {"backbone.name": str(_dinov2(root))})
    return config


def job_of(config, device="cpu"):
    """The recipe and the examples of a config, over an untrained parent."""
    family = family_of(config)
    split, parent = open_split(config, family.uses), None
    reseed(config.seed, "weights")
    if family.parent and config.uses_parent:
        stage = parent_config(config)
        recipe = family_of(stage).job(stage, split, Origin()).recipe
        parent = recipe.export()[0].eval().requires_grad_(False).to(device)
    return family.job(config, split, Origin(parent=parent))


@cache
def _lpips(root):
    weights = {name: value.abs() / 20 for name, value in Lpips().state_dict().items()}
    models.write_tensors(root / "lpips.safetensors", weights)
    return root / "lpips.safetensors"


@cache
def _dinov2(root):
    import transformers

    config = transformers.Dinov2WithRegistersConfig(**_VIT_B, patch_size=14)
    transformers.Dinov2WithRegistersModel(config).save_pretrained(root / "dinov2")
    return root / "dinov2"


@cache
def _clip(root):
    """Small but for its output, since it runs once for each task and is no part of a policy."""
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(root / "clip")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "vocab_size": 1}
    config = transformers.CLIPTextConfig(**sizes, bos_token_id=0, eos_token_id=0, pad_token_id=0)
    transformers.CLIPTextModelWithProjection(config).save_pretrained(root / "clip")
    return root / "clip"
