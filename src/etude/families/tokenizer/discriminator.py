"""The PatchGAN discriminator (Isola et al. 2017)."""

from torch import Tensor, nn

from etude.families.tokenizer.spec import DiscriminatorConfig


class Discriminator(nn.Module):
    """Scores how real each region of (batch, 3, height, width) looks, as (batch, 1, y, x)."""

    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        inputs = config.width
        layers: list[nn.Module] = [nn.Conv2d(3, inputs, 4, 2, padding=1), nn.LeakyReLU(0.2)]
        for depth in range(1, config.layers + 1):
            width, stride = config.width * min(2**depth, 8), 2 if depth < config.layers else 1
            layers += [
                nn.Conv2d(inputs, width, 4, stride, padding=1, bias=False),
                nn.BatchNorm2d(width) if config.norm == "batch" else nn.GroupNorm(1, width),
                nn.LeakyReLU(0.2),
            ]
            inputs = width
        self.main = nn.Sequential(*layers, nn.Conv2d(inputs, 1, 4, padding=1))
        for layer in self.main:
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, 0, 0.02)
            elif isinstance(layer, nn.BatchNorm2d | nn.GroupNorm):
                nn.init.normal_(layer.weight, 1, 0.02)

    def forward(self, images: Tensor) -> Tensor:
        return self.main(images).float()
