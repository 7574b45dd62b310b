"""Telling a policy which task to do: by number, or by embedded text."""

import logging
from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor, nn

from etude.errors import DataError, suggest
from etude.families.policy.config import PolicySpec
from etude.families.policy.text import embed_texts

log = logging.getLogger(__name__)

_LONGEST_PROMPT = 2000


def plain_name(task: str) -> str:
    """Without case, spacing or a full stop, none of which changes the task."""
    return " ".join(task.casefold().split()).removesuffix(".")


class Tasks(nn.Module):
    """The vectors of known texts are stored, so that only a new text needs the encoder."""

    texts: Tensor

    def __init__(self, spec: PolicySpec, width: int) -> None:
        super().__init__()
        self.names, self.encoder = spec.tasks, spec.text_encoder
        self.numbers = {plain_name(name): number for number, name in enumerate(self.names)}
        if self.encoder:
            self.register_buffer("texts", torch.zeros(len(self.names), spec.text_width))
            self.project = nn.Linear(spec.text_width, width)
        else:
            self.table = nn.Embedding(len(self.names), width)

    def fit(self, known: int = 0) -> None:
        """Embed the texts, but for the first so many."""
        if self.encoder and self.names[known:]:
            self.texts[known:] = embed_texts(self.encoder, self.names[known:])

    def forward(self, task: Tensor) -> Tensor:
        """The `task` of `Inputs` to (batch, width)."""
        if not self.encoder:
            return self.table(task)
        return self.project(task if task.is_floating_point() else self.texts[task])

    def inputs(self, prompts: Sequence[str | None]) -> Tensor:
        """The `task` of `Inputs`, on the CPU."""
        if not self.encoder:
            return torch.tensor([self.number(prompt) for prompt in prompts])
        return torch.stack([self._vector(prompt) for prompt in prompts])

    def number(self, prompt: str | None) -> int:
        if prompt is not None and plain_name(prompt) in self.numbers:
            return self.numbers[plain_name(prompt)]
        if len(self.names) == 1:
            if prompt and self.names[0]:
                _warn_of_only_task(self.names[0])
            return 0
        hint = suggest(prompt or "", self.names) if self.names else ""
        hint = hint if len(hint) < 400 else f"It knows {len(self.names)}, like {self.names[0]!r}."
        if prompt is None:
            raise DataError(f"Give a `prompt`, to say which task to do. {hint}".strip())
        raise DataError(f"The `prompt` {prompt!r:.80} is no task that the policy knows. {hint}")

    def _vector(self, prompt: str | None) -> Tensor:
        if prompt is None or plain_name(prompt) in self.numbers:
            return self.texts[self.number(prompt)].cpu()
        vector = _embedded(self.encoder, prompt[:_LONGEST_PROMPT])
        if len(vector) != self.texts.shape[1]:
            raise DataError(
                f"{self.encoder} makes {len(vector)} numbers of a `prompt`, but the policy takes "
                f"{self.texts.shape[1]}. Correct text_encoder in its config.json."
            )
        return vector


@lru_cache(maxsize=256)
def _embedded(encoder: str, prompt: str) -> Tensor:
    return embed_texts(encoder, [prompt])[0]


@cache
def _warn_of_only_task(task: str) -> None:
    log.warning(f"The policy was given another task, but knows only {task!r}, and does that.")
