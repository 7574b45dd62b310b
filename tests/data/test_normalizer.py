import numpy as np
import pytest
import torch

from etude.data.formats import open_dataset
from etude.data.normalizer import Normalizer
from etude.errors import DataError


def fitted(episodes, mode="standard"):
    normalizer = Normalizer(episodes[0].shape[1], mode)
    normalizer.fit(iter(episodes))
    return normalizer


def test_statistics_are_those_of_all_steps_together_even_far_from_zero():
    generator = np.random.default_rng(0)
    episodes = [1e8 + generator.normal(n, 1 + n, (n, 3)) for n in (1, 0, 40, 7)]
    normalizer, steps = fitted(episodes), np.concatenate(episodes)
    np.testing.assert_allclose(normalizer.center, steps.mean(0), rtol=1e-7)
    np.testing.assert_allclose(normalizer.scale, steps.std(0), rtol=1e-6)


@pytest.mark.parametrize("mode", ["standard", "range"])
def test_a_saved_normalizer_undoes_itself_and_restores_constants(mode):
    values = torch.tensor([[0, 0.5, 7], [4096, 0.5, 7.00001], [1000, 0.5, 7]])
    normalizer = Normalizer(3, mode)
    normalizer.load_state_dict(fitted([values.numpy()], mode).state_dict())
    assert normalizer(values)[:, 1:].abs().max() < 1e-4
    torch.testing.assert_close(normalizer.restore(normalizer(values)), values, atol=1e-3, rtol=0)
    wild = normalizer.restore(torch.full((3,), 50.0), clip=True)
    torch.testing.assert_close(wild, torch.tensor([4096, 0.5, 7]))


def test_range_maps_the_extremes_to_one():
    values = torch.tensor([[10.0], [30.0], [15.0]])
    assert fitted([values.numpy()], "range")(values).flatten().tolist() == [-1, 1, -0.5]


def test_the_constant_dimensions_of_a_real_recording_are_found(shared):
    normalizer = fitted([episode.actions for episode in open_dataset(shared / "data/gr1_sim_v20")])
    assert normalizer.constant.nonzero().flatten().tolist() == [*range(7, 22), *range(34, 44)]
    np.testing.assert_allclose(normalizer.center[:2], [0.02413, 0.05197], atol=1e-5)


def test_nan_is_refused():
    with pytest.raises(DataError, match="NaN"):
        fitted([np.array([[1.0], [np.nan]])])
