"""The transformer of IRIS (Micheli et al. 2023), which predicts a frame one token at a time.

Its sequence is a run of blocks, each a frame's tokens in reading order and then its action.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from einops import pack, rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from etude.families.tokenizer.model import Tokenizer
from etude.families.world.actions import ActionEmbedding
from etude.families.world.clips import Clips
from etude.families.world.config import PROMPT, WorldSpec
from etude.families.world.dynamics.base import Memory, Sample
from etude.families.world.dynamics.config import AutoregressiveConfig
from etude.families.world.dynamics.tokens import TokenDynamics
from etude.families.world.heads import Heads, head
from etude.nn.sampling import Sampler
from etude.nn.transformer import KeyValueCache, Transformer, initialize_like_gpt
from etude.report.evaluation import Figure

_CONDITIONS = {
    "": "all earlier tokens true",
    "_frame": "earlier frames true",
    "_imagined": "only the prompt true",
}


class Autoregressive(TokenDynamics):
    def __init__(self, config: AutoregressiveConfig, spec: WorldSpec, tokenizer: Tokenizer) -> None:
        super().__init__(spec, tokenizer)
        width, vocabulary = config.width, tokenizer.vocabulary
        self.context, self.summary_width = config.context, width
        self.block = self.noise_width = len(spec.cameras) * math.prod(tokenizer.grid) + 1
        self.embed_token = nn.Embedding(vocabulary, width)
        self.actions = ActionEmbedding(spec.actions, spec.stride, width)
        self.position = nn.Embedding(self.context * self.block, width)
        self.dropout = nn.Dropout(config.dropout)
        self.transformer = Transformer(width, config.layers, config.attention_heads, config.dropout)
        self.head = head(width, width, vocabulary)

    @property
    def layers(self) -> nn.ModuleList:  # type: ignore[override]
        return self.transformer.layers

    def initialize(self, heads: Heads) -> None:
        initialize_like_gpt(self)
        initialize_like_gpt(heads)

    def forward(self, tokens: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Predict every token from the true ones before it.

        Returns:
            The logits of all tokens but the very first, (batch, tokens − 1, vocabulary), and the
            summary of each step, (batch, time, width).
        """
        hidden = self.read(self.interleave(tokens, self.actions(actions)))
        blocks = hidden.unflatten(1, (-1, self.block))
        # What follows a frame's last token is an action, which is given, not predicted.
        predicting = torch.cat([blocks[:, :, :-2], blocks[:, :, -1:]], dim=2).flatten(1, 2)
        return self.head(predicting[:, :-1]), blocks[:, :, -1]

    def interleave(self, tokens: Tensor, actions: Tensor) -> Tensor:
        """Tokens, and embedded actions (batch, time, width), to (batch, time × block, width)."""
        blocks, _ = pack([self.embed_token(tokens), actions], "batch time * width")
        return rearrange(blocks, "batch time slot width -> batch (time slot) width")

    def read(self, inputs: Tensor, cache: KeyValueCache | None = None) -> Tensor:
        count = inputs.shape[1]
        at = self.position(cache.positions(count)) if cache else self.position.weight[:count]
        return self.transformer(self.dropout(inputs + at), cache)

    def remembered(self, count: int) -> Sequence[int]:
        return range(count)[1 - self.context :]

    def begin(self, tokens: Tensor, actions: Tensor) -> Memory:
        """The cache holds all but the latest token, which goes in with the next action."""
        # Each frame is kept with the embedded action that led to it.
        leading, fits = F.pad(self.actions(actions), (0, 0, 1, 0)), slice(1 - self.context, None)
        cache = self._filled(tokens[:, fits], leading[:, fits], self.context)
        recent = torch.arange(-(self.context // 2), 0).clamp_min(-tokens.shape[1])
        return {"cache": cache, "tokens": tokens[:, recent], "leading": leading[:, recent]}

    def advance(
        self, memory: Memory, actions: Tensor, sample: Sample, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        cache, tokens, leading = memory["cache"], memory["tokens"], memory["leading"]
        # Positions are absolute, so a full cache cannot just drop its oldest frame. It is filled
        # anew from the latest half of the context, which keeps velocities and occluded objects.
        if len(full := np.flatnonzero(cache.lengths + 2 == self.context * self.block)):
            cache[full] = self._filled(tokens[full], leading[full], tokens.shape[1])

        embedded, last = self.actions(actions[:, None]), self.embed_token(tokens.flatten(1)[:, -1:])
        summary = self.read(torch.cat([last, embedded], dim=1), cache)[:, -1]
        chosen = [sample(self.head(summary), noise[:, 0])]
        for index in range(1, self.block - 1):
            hidden = self.read(self.embed_token(chosen[-1][:, None]), cache)
            chosen.append(sample(self.head(hidden[:, 0]), noise[:, index]))

        frame = torch.stack(chosen, dim=1).view_as(tokens[:, -1])
        memory["tokens"] = torch.cat([tokens[:, 1:], frame[:, None]], dim=1)
        memory["leading"] = torch.cat([leading[:, 1:], embedded], dim=1)
        return self.tokenizer.quantizer.codes(frame), summary

    def _filled(self, tokens: Tensor, leading: Tensor, frames: int) -> KeyValueCache:
        """A new cache that can hold so many frames."""
        cache = self.transformer.new_cache(len(tokens), frames * self.block)
        inputs = self.interleave(tokens, leading.roll(-1, dims=1))[:, :-2]
        if inputs.shape[1]:
            self.read(inputs, cache)
        return cache

    def greedy(self, tokens: Tensor, actions: Tensor) -> Tensor:
        """The likeliest tokens after p true frames, given actions from the first of those on."""
        between, frames = tokens.shape[1] - 1, []
        memory = self.begin(tokens, actions[:, :between])
        for action in actions[:, between:].unbind(dim=1):
            self.advance(memory, action, Sampler(), torch.zeros(len(tokens), self.block))
            frames.append(memory["tokens"][:, -1])
        return torch.stack(frames, dim=1)

    def window(self, unroll: int, lengths: Sequence[int]) -> tuple[int, range]:
        # Without padding, ends and successes would only ever be seen in the last position.
        return self.context, range(1 if self.spec.trained_heads else min(self.context, *lengths))

    def counts(self, clips: Clips, heads: Heads) -> dict[str, Tensor]:
        clips = clips.during(0, self.context)
        return {k: v.sum() for k, v in ({"tokens": _scored(clips)} | heads.known(clips)).items()}

    def losses(
        self, clips: Clips, heads: Heads, unroll: int, corruption: float
    ) -> dict[str, Tensor]:
        """The tokens' and the heads', each to be averaged over its own valid labels."""
        clips = clips.during(0, self.context)
        seen, targets = clips.tokens, clips.tokens.flatten(1)[:, 1:]
        if corruption:  # Each clip at a rate of its own. The targets stay clean.
            rate = corruption * torch.rand(len(seen), 1, 1, 1, 1, device=seen.device)
            replaced = torch.rand(seen.shape, device=seen.device) < rate
            seen = torch.randint_like(seen, self.tokenizer.vocabulary).where(replaced, seen)
        logits, summary = self(seen, clips.actions)
        nll = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        losses = {"tokens": nll.view_as(targets) * _scored(clips)} | heads.losses(summary, clips)
        return {name: values.sum(dim=1) for name, values in losses.items()}

    def figures(self, batches: Iterable[Clips]) -> list[Figure]:
        """Over the frames after the prompt. Comparable only under the same tokenizer."""
        parts = [self._scores(clips) for clips in batches]
        scores = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        mean = {key: values.mean().item() for key, values in scores.items()}
        uniform = math.log(self.tokenizer.vocabulary)
        figures = [
            Figure("cross_entropy", f"Cross-entropy, {_CONDITIONS['']}", mean["nll"], "nats"),
            Figure("cross_entropy_uniform", "Guessing", uniform, "nats", "cross_entropy"),
        ]
        for name, condition in _CONDITIONS.items():
            key, changed = f"token_accuracy{name}", scores[name][scores["last"] == 0].mean().item()
            copying = mean["prompt" if name == "_imagined" else "last"]
            figures += [
                Figure(key, f"Token accuracy, {condition}", mean[name]),
                Figure(f"{key}_repeat_last", "Repeating the last true frame", copying, "", key),
                Figure(f"changed_{key}", f"On changed tokens, {condition}", changed),
            ]
        return figures

    def _scores(self, clips: Clips) -> dict[str, Tensor]:
        """For each token of each frame after the prompt, (batch, horizon, tokens)."""
        views = (self.tokenizer.to_tokens(frames / 255) for frames in clips.frames)
        tokens, actions = torch.stack([*views], dim=2), clips.actions

        def teacher_forced(frame: int) -> Tensor:
            seen = slice(max(0, frame + 1 - self.context), frame + 1)
            return self(tokens[:, seen], actions[:, seen])[0][:, 1 - self.block :]

        frames, true = range(PROMPT, tokens.shape[1]), tokens[:, PROMPT:].flatten(2)
        logits = torch.stack([teacher_forced(frame) for frame in frames], dim=1)
        predicted = {
            "": logits.argmax(dim=-1),
            "_frame": torch.cat([self.greedy(tokens[:, :n], actions[:, :n]) for n in frames], 1),
            "_imagined": self.greedy(tokens[:, :PROMPT], actions[:, :-1]),
            "last": tokens[:, PROMPT - 1 : -1],
            "prompt": tokens[:, PROMPT - 1 : PROMPT],
        }
        nll = F.cross_entropy(logits.movedim(-1, 1), true, reduction="none")
        return {key: (each.flatten(2) == true).float() for key, each in predicted.items()} | {
            "nll": nll
        }


def _scored(clips: Clips) -> Tensor:
    """Which tokens after the very first are not padding, bool (batch, tokens − 1)."""
    return clips.real.repeat_interleave(clips.tokens[0, 0].numel(), dim=1)[:, 1:]
