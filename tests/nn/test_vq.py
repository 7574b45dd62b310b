import pytest
import torch

from etude.nn.vq import VQ, MovingCodebook


def clusters(count=8, each=50):
    torch.manual_seed(0)
    centres = 5 * torch.randn(count, 3)
    return (centres[:, None] + 0.01 * torch.randn(count, each, 3)).flatten(0, 1)


@pytest.mark.parametrize("normalize", [False, True])
def test_each_latent_takes_the_nearest_code_even_under_autocast(normalize):
    vq, latents = VQ(300, 4, normalize), torch.randn(5, 70, 4, requires_grad=True)
    torch.nn.init.normal_(vq.codebook.weight)
    with torch.autocast("cpu", torch.bfloat16):
        assignment = vq.assign(latents)

    table = vq.codes(torch.arange(300))
    distances = (assignment.latents[..., None, :] - table).square().sum(dim=-1)
    assert torch.equal(assignment.tokens, distances.argmin(dim=-1))
    assert torch.equal(vq.tokens(table), torch.arange(300))
    assert torch.allclose(table.norm(dim=-1), torch.ones(300)) == normalize


def test_gradients_pass_straight_through():
    vq, latents = VQ(8, 3), torch.randn(5, 3, requires_grad=True)
    vq(latents).sum().backward()
    assert latents.grad.eq(1).all()
    assert vq.codebook.weight.grad is None


def test_starting_from_data_uses_every_code_despite_a_plain_background():
    vq, latents = VQ(16, 3), torch.cat([clusters(), torch.ones(5000, 3)])
    vq.fit(latents)
    assert len(vq.assign(latents).tokens.unique()) == 16


@pytest.mark.parametrize(("revive_below", "finds_them_all"), [(0, False), (0.1, True)])
def test_revival_brings_stranded_codes_back(revive_below, finds_them_all):
    vq, latents = VQ(8, 3), clusters()
    moving = MovingCodebook(vq, decay=0.5, revive_below=revive_below)
    vq.codebook.weight[1:] += 100
    for _ in range(60):
        moving.update(vq, moving.sums(vq.assign(latents)))

    assert ((vq(latents) - latents).norm(dim=1).max() < 0.1) == finds_them_all
    if not revive_below:
        torch.testing.assert_close(vq.codebook.weight[0], latents.mean(dim=0))
