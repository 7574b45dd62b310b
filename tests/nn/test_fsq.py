import pytest
import torch

from etude.nn.fsq import FSQ


@pytest.mark.parametrize("levels", [(2,), (8, 5, 5, 5), (15,) * 16])
def test_tokens_and_codes_are_two_forms_of_one_thing(levels):
    fsq = FSQ(levels)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(fsq.vocabulary, (500,), generator=generator)
    tokens[:2] = torch.tensor([0, fsq.vocabulary - 1])
    codes = fsq(3 * torch.randn(500, len(levels), generator=generator))

    assert torch.equal(fsq.tokens(fsq.codes(tokens)), tokens)
    assert fsq.codes(tokens[:2]).tolist() == [[-1] * len(levels), [1] * len(levels)]
    torch.testing.assert_close(fsq.codes(fsq.tokens(codes)), codes)


def test_gradients_pass_through_the_rounding():
    latents = torch.linspace(-2, 2, 9)[:, None].requires_grad_()
    FSQ([3])(latents).sum().backward()
    torch.testing.assert_close(latents.grad, 1 - latents.detach().tanh() ** 2)
