import json
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

import etude
from etude.data.recording import Recording, write_lerobot
from etude.errors import DataError
from etude.families.world.metrics import choose_donors
from etude.sim.push import CAMERA
from etude.storage.settings import override
from etude.workflows.presets import resolve
from etude.workflows.training import train_preset


def record_lamp(folder, lengths=(12,) * 10, classes=(0, 1, 2)):
    """A wide picture that takes the colour of the last action: plain to learn, but not to guess."""
    rng = np.random.default_rng(0)

    def episode(length):
        choices = rng.integers(3, size=length + 1)
        colours = np.uint8(40 + 180 * np.eye(3))[choices[:-1]]
        frames = np.broadcast_to(colours[:, None, None], (length, 16, 32, 3)).copy()
        return Recording("", {"camera": frames, "action": np.array(classes)[choices[1:]]})

    write_lerobot(folder, map(episode, lengths), fps=10, robot_type="lamp")
    return folder


def train(data, out, **changes):
    quick = {"microbatch_size": None, "eval_every": 0}
    config = override(resolve("world-tiny"), quick | {"parent": quick} | changes)
    train_preset(replace(config, data=(str(data),), out=out))
    return out


@pytest.fixture(scope="module")
def lamp_data(tmp_path_factory):
    return record_lamp(tmp_path_factory.mktemp("lamp") / "data")


@pytest.fixture(scope="module")
def lamp_run(lamp_data):
    return train(lamp_data, lamp_data.with_name("run"), steps=80, lr=0.01, unroll_every=20)


@pytest.fixture(scope="module")
def push_run(push_data, tmp_path_factory):
    return train(push_data, tmp_path_factory.mktemp("world") / "run", steps=15, val_fraction=0)


@pytest.fixture(scope="module")
def model(push_run):
    return etude.load(push_run)


@pytest.fixture(scope="module")
def clip(push_data):
    episode = etude.open_dataset(push_data)[0]
    return episode[CAMERA][:10], episode.actions[:10]


def test_it_learns_which_frame_an_action_leads_to(cli, lamp_run):
    figures = json.loads(cli("eval", lamp_run, "--json").out)
    assert figures["psnr"] > figures["psnr_repeat_last"] + 6
    assert figures["psnr"] > figures["psnr_shuffled_actions"] + 6
    assert [row["horizon"] for row in figures["by_horizon"]] == list(range(1, 9))

    red = np.full((1, 16, 32, 3), (220, 40, 40), np.uint8)
    imagined = etude.load(lamp_run).imagine(red, [2, 1, 1, 0, 2])
    assert imagined.mean(axis=(1, 2)).argmax(axis=1).tolist() == [2, 1, 1, 0, 2]


def test_eval_reports_what_imagine_gives(cli, lamp_run, lamp_data):
    figures = json.loads(cli("eval", lamp_run, "--data", lamp_data, "--json").out)

    episodes = etude.open_dataset(lamp_data)
    spans = [(episode, slice(start, start + 10)) for episode in episodes for start in range(3)]
    frames = np.stack([episode["camera"][span] for episode, span in spans])
    actions = np.stack([episode.actions[span] for episode, span in spans])
    imagined = etude.load(lamp_run).imagine(frames[:, :2], actions[:, :9])

    for key, guess in {"psnr": imagined, "psnr_repeat_last": frames[:, 1:2]}.items():
        error = np.mean((guess / 255 - frames[:, 2:] / 255) ** 2, axis=(1, 2, 3, 4))
        assert figures[key] == pytest.approx(np.mean(-10 * np.log10(error)), abs=0.05)


@pytest.mark.parametrize(("prompted", "steps"), [(1, 1), (1, 4), (2, 2), (2, 9), (5, 8)])
def test_imagine_returns_the_frames_that_follow(model, clip, prompted, steps):
    frames, actions = clip[0][:prompted, :50], clip[1][:steps]
    alone = model.imagine(frames, actions)
    batched = model.imagine([frames, frames[:, ::-1]], [actions, -actions])

    assert (alone.shape, alone.dtype) == ((steps - prompted + 1, 50, 64, 3), np.uint8)
    np.testing.assert_allclose(batched[0].astype(int), alone, atol=1)


def test_an_action_changes_only_the_frames_after_it(model, clip):
    frames, actions = clip
    changed = actions.copy()
    changed[5] *= -1
    differs = model.imagine(frames[:3], actions) != model.imagine(frames[:3], changed)
    assert differs.any(axis=(1, 2, 3)).tolist() == [False] * 3 + [True] * 5  # From frame 6 on.


def test_where_nothing_is_predicted_to_move_the_prompt_is_kept_exactly(push_run):
    still = etude.load(push_run)
    for parameter in still.network.head.parameters():
        torch.nn.init.zeros_(parameter)
    detail = np.random.default_rng(0).integers(256, size=(2, 75, 100, 3), dtype=np.uint8)
    np.testing.assert_array_equal(still.imagine(detail, np.ones((4, 2))), detail[[1, 1, 1]])


def test_the_tokenizer_inside_is_the_parent_unchanged(push_run, model):
    assert model.tokenizer.fingerprint == etude.load(push_run / "tokenizer").fingerprint


@pytest.mark.parametrize(
    ("frames", "actions", "message"),
    [
        ((2, 8, 8, 3), np.zeros((4, 3)), r"shape \(time, 2\), not \(4, 3\)"),
        ((2, 8, 8, 3), 0.5, r"shape \(time, 2\)"),
        ((3, 2, 8, 8, 3), np.zeros((2, 4, 2)), r"shape \(3, time, 2\)"),
        ((3, 8, 8, 3), np.zeros((2, 2)), "at least 3 actions"),
        ((0, 8, 8, 3), np.zeros((2, 2)), "at least one frame"),
        ((8, 8, 3), np.zeros((2, 2)), "time, height, width, 3"),
        ((2, 8, 8, 3), np.full((4, 2), np.nan), "finite"),
    ],
)
def test_wrong_arrays_are_explained(model, frames, actions, message):
    with pytest.raises(DataError, match=message):
        model.imagine(np.zeros(frames, np.uint8), actions)


@pytest.mark.parametrize("action", [3, -1, 0.5])
def test_an_unknown_class_of_action_is_explained(lamp_run, action):
    with pytest.raises(DataError, match="integers from 0 to 2"):
        etude.load(lamp_run).imagine(np.zeros((1, 8, 8, 3), np.uint8), [0, action])


@pytest.mark.parametrize("episodes", [[0, 0, 0, 1, 4, 4], [0] * 30 + [1], [2, 2, 2]])
def test_shuffled_actions_come_from_another_episode_if_there_is_one(episodes):
    episodes = np.array(episodes)
    donors = choose_donors(episodes)
    assert (donors != np.arange(len(episodes))).all()
    assert (episodes[donors] != episodes).all() or len(set(episodes)) == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [({"lengths": [3] * 4}, "Lower --unroll"), ({"classes": (-1, 0, 1)}, "from -1 to 1")],
)
def test_unsuitable_data_is_refused_before_the_parent_trains(cli, tmp_path, data, message):
    folder = record_lamp(tmp_path / "data", **data)
    result = cli("train", "world-tiny", "--data", folder, "--out", tmp_path / "run")
    assert (result.code, (tmp_path / "run").exists()) == (2, False)
    assert message in result.err


def test_dream_writes_a_video(cli, push_run, push_data, tmp_path):
    video = tmp_path / "dream.mp4"
    assert cli("dream", push_run, "--data", push_data, "--out", video, "--steps", 3).code == 0
    with av.open(video) as container:
        assert container.streams.video[0].frames == 2 + 3 + 6  # It pauses at the end.


def test_dream_explains_mistakes(cli, push_run, lamp_data, tmp_path):
    for message, arguments in {
        "only a world model": [push_run / "tokenizer", "--out", tmp_path / "a.mp4"],
        "held no episodes out": [push_run, "--out", tmp_path / "a.mp4"],
        "model's are 2 wide": [push_run, "--out", tmp_path / "a.mp4", "--data", lamp_data],
        "ending in .mp4": [push_run, "--out", tmp_path / "a.txt"],
    }.items():
        result = cli("dream", *arguments)
        assert result.code == 2
        assert message in result.err
    assert not list(tmp_path.iterdir())
