"""One usual request to a model of each kind."""

import numpy as np


def answer(model):
    """Numbers that depend on all of the model's weights and preprocessing."""
    return np.asarray(globals()[f"_{model.kind}"](model), float)


def _pictures(count):
    rows, columns, channels = np.indices((64, 64, 3))
    return np.uint8([(3 * rows + n * columns + 70 * channels) % 256 for n in range(1, count + 1)])


def _waves(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape) / 2


def _tokenizer(model):
    return model.decode(model.encode(_pictures(2)))[:, ::9, ::9] / 255


def _world(model):
    return model.imagine(_pictures(2), _waves(4, model.spec.actions.size))[:, ::9, ::9] / 255


def _skills(model):
    chunk = model.spec.chunk
    state = _waves(3, sum(chunk.state.values())) if chunk.state else None
    return model.decode(model.encode(_waves(3, chunk.length, chunk.width), state), state)


def _policy(model):
    seen = {key: _pictures(1)[0] for key in model.spec.cameras}
    return model.chunk(seen | {key: _waves(width) for key, width in model.spec.state.items()})


def _planner(model):
    return model.plan([-0.9, -0.9], [0.9, 0.9], samples=2, sampler={"guided": False}).samples[
        :, ::8
    ]


def _elevation(model):
    found = model.predict(list(_pictures(2)))
    return np.column_stack([found.degrees, found.interval]) / 90
