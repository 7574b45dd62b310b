import numpy as np
import pytest

import etude
from etude.data import in_memory
from etude.data.cached import Actions, States
from etude.data.corpus import Corpus, subset
from etude.data.frames import Frames
from etude.data.windows import windows_of


@pytest.mark.parametrize("most_bytes", [0, 2**20])
@pytest.mark.parametrize("options", [{}, {"pad": (2, 4), "hop": 3}])
def test_a_batch_is_its_examples_stacked(push_data, monkeypatch, most_bytes, options):
    monkeypatch.setattr(in_memory, "_MOST_BYTES", most_bytes)
    dataset = etude.open_dataset(push_data)
    corpus = Corpus([subset(dataset, np.array(places)) for places in ([4, 1], [0, 2, 7])])

    def fields(data):
        return {"a": Actions(data), "s": States(data), "f": Frames(data, data.cameras[0], 8)}

    steps = {"s": range(1, 5, 2), "f": range(2, 3)}
    examples = in_memory.InMemoryDataset(windows_of(corpus, fields, 5, steps=steps, **options))
    indices = np.random.default_rng(0).permutation(len(examples))
    batch = examples.read_batch(indices)

    assert batch.keys() == examples[0].keys()
    for name, values in batch.items():
        np.testing.assert_array_equal(values, [examples[i][name] for i in indices], strict=True)
