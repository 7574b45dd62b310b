import numpy as np
import pytest
import torch

from etude.nn.image_quality import psnr, squared_error, ssim


def test_psnr_is_in_decibels_and_stays_finite():
    black = torch.zeros(2, 4, 4, 3)
    other = torch.stack([black[0] + 0.1, black[0]])
    assert psnr(squared_error(black, other)).tolist() == pytest.approx([20, 60])


def test_ssim_agrees_with_its_definition_on_one_window():
    rng = np.random.default_rng(0)
    x = rng.random((11, 11, 3))
    y = 0.7 * x + 0.2 * rng.random(x.shape)
    offsets = np.arange(-5, 6)
    weights = np.exp(-(offsets[:, None] ** 2 + offsets**2) / 4.5)

    def mean(values):
        return np.average(values, axis=(0, 1), weights=weights)

    dx, dy = x - mean(x), y - mean(y)
    above = (2 * mean(x) * mean(y) + 1e-4) * (2 * mean(dx * dy) + 9e-4)
    below = (mean(x) ** 2 + mean(y) ** 2 + 1e-4) * (mean(dx**2) + mean(dy**2) + 9e-4)

    found = ssim(torch.tensor(x[None]).float(), torch.tensor(y[None]).float())
    assert found.item() == pytest.approx((above / below).mean(), abs=1e-4)
