"""How well a token-by-token model predicts tokens. Comparable only under the same tokenizer."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT
from etude.families.world.model import WorldModel
from etude.families.world.token_by_token import TokenByTokenMemory, TokenByTokenNetwork
from etude.report.evaluation import Figure

_CONDITIONS = {
    "": "all earlier tokens true",
    "_frame": "earlier frames true",
    "_imagined": "only the prompt true",
}


def token_figures(model: WorldModel, batches: Iterable[Clips]) -> list[Figure]:
    """Over the frames after the prompt, under each of three kinds of conditioning."""
    parts = [_scores(model, clips) for clips in batches]
    scores = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
    changed, guessing = scores["changed"] > 0, math.log(model.tokenizer.vocabulary)

    def figure(key: str, label: str, values: Tensor, unit: str = "") -> Figure:
        return Figure(key, label, values.mean().item(), unit)

    figures = [
        figure("cross_entropy", f"Cross-entropy, {_CONDITIONS['']}", scores["surprise"], "nats"),
        Figure("cross_entropy_uniform", "Guessing", guessing, "nats", "cross_entropy"),
    ]
    for name, condition in _CONDITIONS.items():
        key, hits = f"token_accuracy{name}", scores[f"hits{name}"]
        copying = scores["copy_prompt" if name == "_imagined" else "copy_last"].mean().item()
        figures += [
            figure(key, f"Token accuracy, {condition}", hits),
            Figure(f"{key}_repeat_last", "Repeating the last true frame", copying, "", key),
            figure(f"changed_{key}", f"On changed tokens, {condition}", hits[changed]),
        ]
    return figures


def _scores(model: WorldModel, clips: Clips) -> dict[str, Tensor]:
    """For each token of each frame after the prompt, (batch, horizon, tokens)."""
    network, tokenizer, actions = model.network, model.tokenizer, clips.actions
    assert isinstance(network, TokenByTokenNetwork)
    tokens = torch.cat([tokenizer.to_tokens(frames / 255) for frames in clips.frames], dim=2)

    def following(start: int, count: int) -> list[Tensor]:
        memory = TokenByTokenMemory(network, tokens[:, :start], actions[:, : start - 1])
        steps = actions[:, start - 1 : start - 1 + count].unbind(dim=1)
        return [memory.step(step, lambda logits, _: logits.argmax(dim=-1))[0] for step in steps]

    def taught(frame: int) -> Tensor:
        seen = slice(max(0, frame + 1 - network.context), frame + 1)
        return network(tokens[:, seen], actions[:, seen])[0][:, 1 - network.block :]

    frames, true = range(PROMPT, tokens.shape[1]), tokens[:, PROMPT:].flatten(2)
    logits = torch.stack([taught(frame) for frame in frames], dim=1)
    guesses = {
        "hits": logits.argmax(dim=-1),
        "hits_frame": torch.stack([following(frame, 1)[0] for frame in frames], dim=1),
        "hits_imagined": torch.stack(following(PROMPT, len(frames)), dim=1),
        "copy_last": tokens[:, PROMPT - 1 : -1],
        "copy_prompt": tokens[:, PROMPT - 1 : PROMPT],
    }
    scores = {key: (guess.flatten(2) == true).float() for key, guess in guesses.items()}
    surprise = F.cross_entropy(logits.movedim(-1, 1), true, reduction="none")
    return scores | {"changed": 1 - scores["copy_last"], "surprise": surprise}
