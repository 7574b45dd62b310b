import numpy as np
import pytest
import torch

from etude.nn.transformer import Transformer


@pytest.fixture
def transformer():
    torch.manual_seed(0)
    return Transformer(16, layers=2, heads=4, dropout=0.1).eval().requires_grad_(False)


@pytest.mark.parametrize("pieces", [[9], [1] * 9, [4, 1, 2, 2]])
def test_cached_and_uncached_outputs_agree(transformer, pieces):
    hidden, cache = torch.randn(3, 9, 16), transformer.new_cache(3, 9)
    outputs = [transformer(piece, cache) for piece in hidden.split(pieces, dim=1)]
    torch.testing.assert_close(torch.cat(outputs, dim=1), transformer(hidden))


@pytest.mark.parametrize("count", [1, 2])
def test_a_replaced_row_continues_at_its_own_length(transformer, count):
    long, short, following = torch.randn(3, 6, 16), torch.randn(1, 2, 16), torch.randn(3, 4, 16)
    cache, fresh = transformer.new_cache(3, 10), transformer.new_cache(1, 2)
    transformer(long, cache)
    transformer(short, fresh)
    cache[np.array([1])] = fresh

    outputs = torch.cat([transformer(piece, cache) for piece in following.split(count, 1)], dim=1)
    for row, before in enumerate([long[0], short[0], long[2]]):
        alone = transformer(torch.cat([before, following[row]])[None])
        torch.testing.assert_close(outputs[row], alone[0, -4:])


def test_a_later_input_changes_no_earlier_output(transformer):
    hidden = torch.randn(1, 8, 16)
    changed = hidden.clone()
    changed[:, 5] = torch.randn(16)
    differs = (transformer(hidden) != transformer(changed)).any(dim=2)
    assert differs[0].tolist() == [False] * 5 + [True] * 3


def test_a_full_cache_is_refused(transformer):
    with pytest.raises(ValueError, match="do not fit"):
        transformer(torch.randn(1, 4, 16), transformer.new_cache(1, 3))
