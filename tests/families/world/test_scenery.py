"""What a wrist camera finds past its true frame, learned through the engine."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import etude
from etude.data.corpus import Corpus
from etude.data.frames import resize
from etude.data.recording import Recording, write_lerobot
from etude.families.world.env import ImaginedBatch
from etude.families.world.horizon import Rollouts
from etude.families.world.imagination import GREEDY

STATE = "observation.state"
THERE_AND_BACK = np.repeat([3, -3], 8)
TURN = 8


def table_of(rng):
    coarse = torch.tensor(rng.random((1, 3, 4, 16)), dtype=torch.float32)
    return F.interpolate(255 * coarse, (24, 96), mode="bilinear")[0].movedim(0, -1).byte().numpy()


def episode(table, start, actions):
    places = start + np.cumsum(actions) - actions
    columns = {STATE: np.float32(places[:, None]), "action": np.float32(actions[:, None])}
    return columns | {"wrist": np.stack([table[:, x : x + 32] for x in places])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each episode has a table of its own, so that no backdrop can know it."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("scenery")

    def recording(_):
        actions = rng.choice([-1, 1]) * np.sign(THERE_AND_BACK) * rng.integers(2, 4, size=16)
        return Recording("", episode(table_of(rng), rng.integers(28, 37), actions))

    write_lerobot(folder / "data", map(recording, range(20)), fps=10, robot_type="slider")
    quick = {"steps": 80, "lr": 0.01, "microbatch_size": None, "eval_every": 0, "ema.decay": None}
    flags = {"data": folder / "data", "out": folder / "run", "val_fraction": 0, "unroll": 6}
    etude.train_preset("world-tiny", **flags, **quick)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return etude.load(folder / "run")


@pytest.fixture(scope="module")
def true():
    return episode(table_of(np.random.default_rng(1)), 30, THERE_AND_BACK)


def imagined(model, true, given):
    actions = true["action"][[*given[:-1], *range(given[-1], 15)]]
    return model.imagine(true["wrist"][given], actions, state=true[STATE][given])


def test_what_left_the_view_comes_back_from_the_first_frame(model, true):
    recalled, guessed = (
        np.abs(imagined(model, true, given)[-1] - 1.0 * true["wrist"][-1])[:, :20].mean()
        for given in ([0, TURN - 1, TURN], [TURN - 1, TURN])
    )
    assert recalled < guessed / 2


def step_of(true, at):
    return {key: values[at] for key, values in true.items()}


def error_of_a_late_start(model, true, first):
    batch = ImaginedBatch(model, [step_of(true, TURN)], [first], [0], GREEDY)
    for action in true["action"][TURN:-1]:
        batch.step(action[None, None])
    return np.abs(batch.observe()["wrist"][0] - 1.0 * true["wrist"][-1])[:, :20].mean()


def test_a_rankings_late_start_recalls_the_first_frame_too(model, true):
    recalled, guessed = (error_of_a_late_start(model, true, step_of(true, at)) for at in (0, TURN))
    assert recalled < guessed / 2


def test_a_first_frame_of_unknown_pose_is_not_recalled(model, true):
    firsts = [step_of(true, at) | {STATE: np.full(1, np.nan)} for at in (0, TURN)]
    one, other = (error_of_a_late_start(model, true, first) for first in firsts)
    assert one == other


def test_the_horizons_rollouts_get_their_episodes_first_step_however_late_they_start(model, folder):
    data = etude.open_dataset(folder / "data")
    rollouts = Rollouts.of(Corpus([data]), model.spec, count=40)
    ([frames], state), twice = rollouts.prompt.first, [each for each in data for _ in range(2)]

    assert rollouts.lengths[1::2].max() < 10
    np.testing.assert_array_equal(state[:, 0], np.ravel([each[STATE][0] for each in twice]))
    true = resize(np.stack([each["wrist"][0] for each in twice]), frames.shape[1:3])
    np.testing.assert_array_equal(frames, true)
    last_given = [each[STATE][15 - n] for each, n in zip(twice, rollouts.lengths, strict=True)]
    np.testing.assert_array_equal(rollouts.prompt.robot_state[:, -1, 0], np.ravel(last_given))


def test_the_first_frame_may_be_a_reversed_view_as_from_bgr(model, true):
    reversed_twice = true["wrist"][:2, ..., ::-1].copy()[..., ::-1]
    videos = [model.imagine(each, true["action"]) for each in (reversed_twice, true["wrist"][:2])]
    np.testing.assert_array_equal(*videos)


def test_a_motion_that_the_robot_does_not_explain_goes_on_and_dies_down(model):
    table, still = table_of(np.random.default_rng(2)), np.zeros((9, 1), np.float32)

    def places(before):
        frames = np.stack([table[:, x : x + 32] for x in (before, 30)])
        video = model.imagine(frames, still, state=np.full((2, 1), 30.0))[:, None, :, 8:24]
        views = np.stack([table[:, x + 8 : x + 24] for x in range(22, 39)])
        return np.abs(video - 1.0 * views).mean(axis=(2, 3, 4)).argmin(axis=1) - 8

    knocked, other_way = (places(before) - places(30) for before in (27, 33))
    assert other_way[0] < 0 < knocked[0]
    assert 2 <= knocked[-1] <= 3
    assert -3 <= other_way[-1] <= -2
