"""What the tokenizer needs of an autoencoder."""

from torch import Tensor, nn


class Network(nn.Module):
    """Images are floats from 0 to 1, (batch, height, width, 3), and are not clamped."""

    def encode(self, images: Tensor) -> Tensor:
        """To latents, (batch, rows, columns, channels)."""
        raise NotImplementedError

    def decode(self, codes: Tensor) -> Tensor:
        return self.paint(self.features(codes))

    def features(self, codes: Tensor) -> Tensor:
        """Decode as far as the input of the last layer."""
        raise NotImplementedError

    def paint(self, features: Tensor) -> Tensor:
        """The last layer."""
        raise NotImplementedError

    def last_gradient(self, features: Tensor, gradient: Tensor) -> Tensor:
        """The gradient of the last layer's weight, given that of the images.

        Autograd cannot be asked for it, since the weight may be sharded.
        """
        raise NotImplementedError

    def planes(self, images: Tensor) -> Tensor:
        """(batch, 3, height, width), in the range that the pixel and adversarial losses use."""
        return images.movedim(-1, 1)

    def decoding(self) -> list[nn.Module]:
        """The parts on which no token depends."""
        raise NotImplementedError

    def blocks(self) -> list[nn.Module]:
        raise NotImplementedError
