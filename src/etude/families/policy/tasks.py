"""Telling a policy which task to do: by number, or by embedded text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import torch
from torch import Tensor, nn

from etude.errors import DataError, suggest
from etude.families.policy.config import PolicySpec
from etude.families.policy.text import embed_texts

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
        self.forgotten, self.ignore_prompts = {*map(plain_name, spec.forgotten)}, False
        if self.encoder:
            self.register_buffer("texts", torch.zeros(len(self.names), spec.text_width))
            self.project = nn.Linear(spec.text_width, width)
        else:
            self.table = nn.Embedding(len(self.names), width)

    @contextmanager
    def ignoring_prompts(self, ignore: bool) -> Iterator[None]:
        before, self.ignore_prompts = self.ignore_prompts, self.ignore_prompts or ignore
        try:
            yield
        finally:
            self.ignore_prompts = before

    def fit(self, known: Sequence[str] = ()) -> None:
        """Embed the texts, but for those that it will `inherit`."""
        inherited = {*map(plain_name, known)}
        new = [number for name, number in self.numbers.items() if name not in inherited]
        if self.encoder and new:
            self.texts[new] = embed_texts(self.encoder, [self.names[number] for number in new])

    def inherit(self, known: Sequence[str], weights: dict[str, Tensor]) -> None:
        """Reorder the rows in a policy's weights from its tasks, `known`, to these."""
        key, rows = "tasks.texts" if self.encoder else "tasks.table.weight", map(plain_name, known)
        old = dict(zip(rows, weights[key], strict=True))
        new = self.texts.cpu() if self.encoder else weights[key].mean(0).expand(len(self.names), -1)
        weights[key] = torch.stack([old.get(name, new[row]) for name, row in self.numbers.items()])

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
        if len(self.names) == 1 and (self.ignore_prompts or not prompt or not self.names[0]):
            return 0
        if prompt is not None and plain_name(prompt) in self.forgotten:
            raise DataError(
                f"The policy was fine-tuned without {prompt!r:.80}, and no longer does it. Use the "
                "one that it started from, or train again with that task's data in --data too."
            )
        if len(self.names) == 1:
            raise DataError(
                f"The policy knows only {self.names[0]!r:.200}, not {prompt!r:.80}. If they mean "
                "the same, add --ignore-prompts, or set `policy.tasks.ignore_prompts = True`."
            )
        hint = suggest(prompt or "", self.names) if self.names else ""
        hint = hint if len(hint) < 400 else f"It knows {len(self.names)}, like {self.names[0]!r}."
        if prompt is None:
            raise DataError(f"Give a `prompt`, to say which task to do. {hint}".strip())
        raise DataError(f"The `prompt` {prompt!r:.80} is no task that the policy knows. {hint}")

    def _vector(self, prompt: str | None) -> Tensor:
        name = plain_name(prompt or "")
        if prompt is None or len(self.names) == 1 or name in self.numbers or name in self.forgotten:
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
