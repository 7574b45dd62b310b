"""Images between the user's arrays and the networks' tensors."""

import numpy as np
import torch
from torch import Tensor


def to_floats(images: np.ndarray, device: torch.device) -> Tensor:
    """Uint8 to floats from 0 to 1."""
    return torch.from_numpy(images.copy()).to(device) / 255


def to_uint8(images: Tensor) -> np.ndarray:
    return (images.clamp(0, 1) * 255).round().byte().cpu().numpy()
