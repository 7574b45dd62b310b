"""QueST's policies, for LIBERO and for MetaWorld."""

import logging
from collections.abc import Mapping

import torch
from torch import Tensor

from etude.errors import RunError
from etude.families.policy.config import (
    CLIP,
    ActingConfig,
    CameraSpec,
    PolicyImport,
    PolicySpec,
    SensesConfig,
)
from etude.families.policy.heads.config import TransformerPriorConfig
from etude.families.policy.model import Policy
from etude.families.skills import importers as skills
from etude.families.skills.config import SkillsSpec
from etude.families.skills.importers import LAYER_NAMES, renamed, setting
from etude.nn.vision.config import ResNetConfig
from etude.storage.external import ExternalCheckpoint, count_of

log = logging.getLogger(__name__)

_USUAL_ORDER = ("agentview_rgb", "eye_in_hand_rgb", "joint_states", "ee_pos", "gripper_states")
_METAWORLD = """
assembly basketball bin-picking box-close button-press-topdown button-press-topdown-wall
button-press button-press-wall coffee-button coffee-pull coffee-push dial-turn disassemble
door-close door-lock door-open door-unlock drawer-close drawer-open faucet-close faucet-open hammer
hand-insert handle-press-side handle-press handle-pull handle-pull-side peg-insert-side lever-pull
peg-unplug-side pick-out-of-hole pick-place pick-place-wall plate-slide-back-side plate-slide-back
plate-slide-side plate-slide reach reach-wall push-back push push-wall shelf-place soccer stick-pull
stick-push sweep-into sweep window-close window-open
"""
"""In the order of QueST's table of tasks, which is not quite alphabetical."""
_PRIOR = {
    r"tok_emb": "embed_token",
    r"decoder\.layers": "transformer.layers",
    r"lnf": "transformer.norm",
    r"head": "output",
    **LAYER_NAMES,
}
_CAMERA = {
    r"resnet18_base": "stem",
    r"projection_layer\.projection": "project",
    **{f"block_{number + 1}": f"stages.{number}" for number in range(4)},
}


def recognises(checkpoint: ExternalCheckpoint) -> bool:
    # The first stage saves a prior too, which is still untrained.
    is_trained = not isinstance(stage := checkpoint.embedded.get("stage"), int) or stage > 0
    return is_trained and "policy_prior.tok_emb.weight" in checkpoint.tensors


def convert(checkpoint: ExternalCheckpoint, options: PolicyImport) -> Policy:
    parent = skills.convert(checkpoint, options)
    with skills.explained(checkpoint):
        model = Policy(_spec(checkpoint, parent.spec, options))
    parts = {
        "skills": parent.state_dict(),
        "network": renamed(checkpoint.under("policy_prior."), _PRIOR),
        "network.embed": checkpoint.under("obs_proj."),
        f"tasks.{'project' if model.tasks.encoder else 'table'}": checkpoint.under("task_encoder."),
    }
    for number, key in enumerate(model.spec.cameras):
        theirs = checkpoint.under(f"image_encoders.{key.removeprefix('obs/')}.")
        # Its spatial softmax has a convolution, which it skips at this width.
        used = {name: tensor for name, tensor in theirs.items() if "spatial_softmax" not in name}
        parts[f"senses.cameras.{number}"] = renamed(used, _CAMERA)
    for number, key in enumerate(model.spec.state):
        prefix = f"lowdim_encoders.{key.removeprefix('obs/')}.projection.0."
        parts[f"senses.embeddings.{number}"] = checkpoint.under(prefix)

    weights = {f"{part}.{name}": t for part, named in parts.items() for name, t in named.items()}
    model.demonstrated.fit([torch.tensor([[-1], [1]]).expand(2, parent.spec.chunk.width).numpy()])
    unused = ("senses.normalizer.", "senses.differences.", "demonstrated.", "tasks.texts")
    weights |= {name: t for name, t in model.state_dict().items() if name.startswith(unused)}
    return skills.filled(model, weights, checkpoint)


def _spec(checkpoint: ExternalCheckpoint, parent: SkillsSpec, options: PolicyImport) -> PolicySpec:
    theirs, task = checkpoint.tensors, checkpoint.tensors["task_encoder.weight"]
    heads = options.heads or setting(checkpoint, "n_head", None)
    if heads is None:
        log.info("Weights do not show the attention heads. Taking QueST's 6; --heads changes it.")
    network = TransformerPriorConfig(
        width=theirs["policy_prior.tok_emb.weight"].shape[1],
        layers=count_of(theirs, "policy_prior.decoder.layers."),
        dropout=setting(checkpoint, "embd_pdrop", 0.1),
        components=0,
        attention_heads=heads or 6,
    )
    state = {
        f"obs/{name}": theirs[f"lowdim_encoders.{name}.projection.0.weight"]
        for name in _inputs(checkpoint, "lowdim_encoders.", "lowdim")
    }
    size = options.size or (128, 128)
    cameras = _inputs(checkpoint, "image_encoders.", "rgb")
    senses = SensesConfig(
        history=setting(checkpoint, "frame_stack", 1),
        motion=False,
        encoder=ResNetConfig(),
        image_size=max(size),
        differences=0,
        state_embedding=max(map(len, state.values()), default=0),
    )
    acting = ActingConfig(
        execute=setting(checkpoint, "action_horizon", 8),
        temperature=setting(checkpoint, "temperature", 1.0),
        top_k=setting(checkpoint, "beam_size", 5),
    )
    by_text = "task_encoder.bias" in theirs
    return PolicySpec(
        network=network,
        senses=senses,
        acting=acting,
        chunk=parent.chunk,
        skills=parent,
        cameras={f"obs/{name}": CameraSpec(size=size, source=size) for name in cameras},
        state={key: weight.shape[1] for key, weight in state.items()},
        tasks=() if by_text else _numbered_tasks(len(task)),
        text_encoder=CLIP if by_text else None,
        text_width=task.shape[1] if by_text else 0,
    )


def _numbered_tasks(count: int) -> tuple[str, ...]:
    names = tuple(f"{name}-v3" for name in _METAWORLD.split())
    return names if count == len(names) else tuple(map(str, range(count)))


def _inputs(checkpoint: ExternalCheckpoint, prefix: str, group: str) -> list[str]:
    """In the order of the configuration, else in the usual one, else in that of the weights."""
    theirs: Mapping[str, Tensor] = checkpoint.under(prefix)
    names = list(dict.fromkeys(name.split(".")[0] for name in theirs))
    listed = list(setting(checkpoint, f"{group}_order", None) or setting(checkpoint, group, ()))
    if listed and sorted(listed) != sorted(names):
        raise RunError(f"{checkpoint.path} has weights for {names}, but its config lists {listed}.")
    usual = [name for name in _USUAL_ORDER if name in names]
    return listed or (usual if len(usual) == len(names) else names)
