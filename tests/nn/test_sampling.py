import pytest
import torch

from etude.nn.sampling import Sampler

SHARES = torch.tensor([0.1, 0.6, 0.0, 0.3])


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(temperature=1), SHARES),
        (Sampler(temperature=0.5), SHARES**2),
        (Sampler(temperature=1, top_k=2), SHARES * (SHARES > 0.2)),
        (Sampler(temperature=1, top_k=9), SHARES),
        (Sampler(temperature=0), SHARES == 0.6),
        (Sampler(temperature=1e-60), SHARES == 0.6),
    ],
)
def test_classes_come_up_as_often_as_they_should(sampler, weights):
    chosen = sampler(SHARES.log().expand(1000, 4), torch.arange(1000) / 1000)
    shares = chosen.bincount(minlength=4) / 1000
    torch.testing.assert_close(shares, weights / weights.sum(), atol=0.002, rtol=0)
