"""What all trained models have in common."""

from itertools import chain
from typing import Any, ClassVar

import torch
from torch import nn

from etude.storage.models import StoredModel, tensors_digest
from etude.storage.settings import Settings, to_plain


class Model(nn.Module):
    """A network with its preprocessing. `spec` and the state dict are all that is stored."""

    kind: ClassVar[str]
    spec: Settings
    """The architecture, and the shapes that came from the data."""
    source: StoredModel
    """The folder that it was loaded from."""

    @property
    def device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    @property
    def fps(self) -> float | None:
        """The step rate that the model expects, if time matters to it and the data had one."""
        return None

    @property
    def fingerprint(self) -> str:
        """Equal for any two models that a child could be given in place of each other."""
        return tensors_digest(self.state_dict())

    @property
    def digest_as_parent(self) -> str:
        """What a child's run records of it. Training the child must not change this."""
        return tensors_digest(self.state_dict())

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "spec": to_plain(self.spec)}
