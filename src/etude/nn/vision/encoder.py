"""What every image encoder offers."""

from torch import Tensor, nn


class ImageEncoder(nn.Module):
    """From pixels, 0 to 1, (batch, 3, height, width), to features, (batch, tokens, width)."""

    width: int
    tokens: int = 1

    def fit(self, pixels: Tensor) -> None:
        """Take statistics from some training images, shaped as for `forward`."""

    def foreground(self, images: Tensor) -> Tensor:
        """What to augment and then encode of (batch, height, width, 3) images, from 0 to 255."""
        return images

    def load_pretrained(self) -> None:
        """Fetch its starting weights, if any. A stored model holds them itself."""

    def blocks(self) -> list[nn.Module]:
        """The units for sharding, compiling and activation checkpointing."""
        return [self]
