import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.mixture import Mixture
from etude.data.order import BlockShuffled, Shuffled, order_of
from etude.errors import ConfigError, DataError

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
seeds = st.integers(0, 2**63)
block_sizes = st.lists(st.integers(0, 30), min_size=1, max_size=20).filter(any)


@seeded
@given(st.integers(1, 3000), seeds, st.integers(0, 10**6))
def test_an_epoch_holds_each_example_once(size, seed, epoch):
    indices = Shuffled(size, seed).indices(epoch * size, size)
    assert sorted(indices) == list(range(size))


@seeded
@given(block_sizes, st.integers(1, 8), seeds, st.integers(0, 100))
def test_an_epoch_of_blocks_holds_each_example_once_and_few_blocks_at_a_time(
    sizes, window, seed, epoch
):
    total = sum(sizes)
    indices = BlockShuffled(np.array(sizes), window, seed).compute(epoch * total, total)
    assert sorted(indices) == list(range(total))

    blocks = np.searchsorted(np.cumsum(sizes), indices, side="right")
    in_use = [len({*blocks[: at + 1]} & {*blocks[at:]}) for at in range(total)]
    assert max(in_use) <= window


@pytest.mark.parametrize(
    "make",
    [
        lambda: Shuffled(1000, 3),
        lambda: BlockShuffled(np.arange(60), 4, 3),
        lambda: Mixture([range(50), range(700), range(9)], [0.3, 2, 1]).order(3),
    ],
)
def test_a_position_gives_the_same_example_however_it_is_reached(make):
    straight = make().indices(0, 20_000)
    order, generator = pickle.loads(pickle.dumps(make())), np.random.default_rng(0)
    for start, count in generator.integers(0, [19_000, 1000], (15, 2)):
        np.testing.assert_array_equal(order.indices(start, count), straight[start : start + count])


def test_the_order_of_existing_runs_never_changes():
    assert Shuffled(1000, 0).indices(998, 4).tolist() == [509, 455, 795, 8]
    assert BlockShuffled(np.full(9, 5), 2, 0).indices(43, 4).tolist() == [29, 28, 38, 39]


def test_every_example_is_as_likely_at_every_place():
    size, epochs = 10, 5000
    order = Shuffled(size, 0).indices(0, size * epochs).reshape(epochs, size)
    counts = np.stack([np.bincount(place, minlength=size) for place in order.T])
    chi_square = ((counts - epochs / size) ** 2 / (epochs / size)).sum()
    assert chi_square < 140  # It averages 90, with a deviation of 14.


def test_seeds_and_epochs_differ():
    orders = [Shuffled(100, seed).indices(start, 100) for seed in (0, 1) for start in (0, 100)]
    assert len({order.tobytes() for order in orders}) == 4


def test_a_trillion_examples_need_no_table():
    indices = order_of(range(10**12), 0).indices(5 * 10**12, 4096)
    assert len(set(indices)) == 4096
    assert np.histogram(indices, 4, (0, 10**12))[0].min() > 900


def test_blocks_are_announced_a_window_before_they_are_read():
    heard = []
    order = BlockShuffled(np.full(12, 10), 3, 0, heard.append)
    blocks = [order.indices(position, 1)[0] // 10 for position in range(120)]
    assert len(heard) == 4
    assert set(heard[1]) == set(blocks[30:90])


@seeded
@given(st.lists(st.tuples(st.integers(1, 200), st.floats(0.01, 50)), min_size=1, max_size=5), seeds)
def test_a_mixture_keeps_its_shares_and_each_parts_epochs(parts, seed):
    sizes, weights = zip(*parts, strict=True)
    mixture = Mixture([[(part, i) for i in range(n)] for part, n in enumerate(sizes)], weights)
    drawn = [mixture[index] for index in mixture.order(seed).compute(0, 1000)]
    for part, size in enumerate(sizes):
        own = [place for source, place in drawn if source == part]
        assert abs(len(own) - 1000 * weights[part] / sum(weights)) <= len(parts)
        assert len(set(own[:size])) == len(own[:size])


@seeded
@given(st.lists(st.integers(0, 200), min_size=1, max_size=5).filter(any), st.integers(0, 1000))
def test_an_epoch_of_an_unweighted_mixture_holds_each_example_once(sizes, epoch):
    mixture = Mixture([range(size) for size in sizes])
    indices = mixture.order(0).compute(epoch * len(mixture), len(mixture))
    assert sorted(indices) == list(range(sum(sizes)))


def test_a_part_of_weight_zero_is_left_out():
    assert list(Mixture(["ab", "cd"], [0, 5])) == ["c", "d"]


@pytest.mark.parametrize("weights", [[1], [0, 0], [-1, 2], [float("nan"), 1], [float("inf"), 1]])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(ConfigError, match=r"[Ww]eight"):
        Mixture(["ab", "cd"], weights)


def test_an_empty_part_cannot_have_weight():
    with pytest.raises(DataError, match="Part 2"):
        Mixture(["ab", ""], [1, 1])
