"""Training both networks through the engine, and imagining with what comes out."""

import json

import numpy as np
import pytest
import torch

import etude
from etude.errors import ConfigError, DataError
from etude.sim.push import CAMERA
from etude.workflows.presets import resolve
from tests.engine.recipes import rows
from tests.families.world.lamp import LATENT, TOKENS, colours_of, lit, record_lamp, train


@pytest.fixture(scope="module", params=["world-tiny", LATENT, TOKENS])
def push_run(request, push_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("world") / "run"
    return train(push_data, out, request.param, steps=15, val_fraction=0, parent={"steps": 15})


@pytest.fixture(scope="module")
def model(push_run):
    return etude.load(push_run)


@pytest.fixture(scope="module")
def clip(push_data):
    episode = etude.open_dataset(push_data)[0]
    return episode[CAMERA][:10], episode.actions[:10]


def test_it_follows_actions_far_beyond_its_context(either_run):
    actions = np.random.default_rng(1).integers(3, size=30)
    assert colours_of(etude.load(either_run).imagine(lit([0]), actions)) == actions.tolist()


@pytest.mark.parametrize(("prompted", "steps"), [(1, 1), (1, 4), (2, 2), (2, 9), (5, 8)])
def test_imagine_returns_the_frames_that_follow(model, clip, prompted, steps):
    frames, actions = clip[0][:prompted, :50], clip[1][:steps]
    alone = model.imagine(frames, actions)
    batched = model.imagine([frames, frames[:, ::-1]], [actions, -actions])

    assert (alone.shape, alone.dtype) == ((steps - prompted + 1, 50, 64, 3), np.uint8)
    np.testing.assert_allclose(batched[0].astype(int), alone, atol=1)


def test_an_action_changes_only_the_frames_after_it(either_run):
    model, frames = etude.load(either_run), lit([0, 1, 2])
    first, second = (model.imagine(frames, [1, 2, 0, 0, 1, a, 2, 2]) for a in (0, 2))
    assert (first != second).any(axis=(1, 2, 3)).tolist()[:4] == [False] * 3 + [True]


def test_samples_follow_the_seed_and_not_the_batch(tokens_run):
    model, actions = etude.load(tokens_run), [0, 1, 2] * 3
    hot = {"temperature": 5.0}
    alone = model.imagine(lit([0]), actions, **hot)
    pair = model.imagine(lit([[0], [0]]), [actions] * 2, **hot)

    np.testing.assert_allclose(pair[0].astype(int), alone, atol=1)
    assert np.abs(pair[1].astype(int) - alone).max() > 20
    assert np.abs(model.imagine(lit([0]), actions, seed=1, **hot).astype(int) - alone).max() > 20
    greedy = model.imagine(lit([0]), actions)
    np.testing.assert_array_equal(model.imagine(lit([0]), actions, top_k=1, **hot), greedy)


def test_a_regression_model_says_that_it_cannot_sample(lamp_run):
    with pytest.raises(ConfigError, match="takes no temperature"):
        etude.load(lamp_run).imagine(lit([0]), [1], temperature=1)


def test_where_nothing_is_predicted_to_move_the_prompt_is_kept_exactly(lamp_run):
    still = etude.load(lamp_run)
    for parameter in still.network.head.parameters():
        torch.nn.init.zeros_(parameter)
    detail = np.random.default_rng(0).integers(256, size=(2, 75, 100, 3), dtype=np.uint8)
    np.testing.assert_array_equal(still.imagine(detail, [0, 1, 2, 0]), detail[[1, 1, 1]])


def test_the_tokenizer_inside_is_the_parent_unchanged(lamp_run):
    inside = etude.load(lamp_run).tokenizer
    assert inside.fingerprint == etude.load(lamp_run / "tokenizer").fingerprint


@pytest.mark.parametrize("preset", [LATENT, TOKENS])
def test_a_stride_keeps_the_skipped_actions(preset, tmp_path):
    """The lamp shows the second action of each pair, and its echo the first."""
    data = record_lamp(tmp_path / "data", lengths=[21] * 12, echo=True)
    settings = {"stride": 2, "cameras": ["all"], "heads": ["reward"], "steps": 150}
    settings["parent"] = {"size": 16, "steps": 60, "quantizer": {"levels": [3, 3]}}
    settings |= {"corruption": 0, "network.dropout": 0, "optimizer.name": "muon", "lr": 0.02}
    model = etude.load(train(data, tmp_path / "run", preset, **settings))

    actions = [0, 1, 2, 2, 1, 0, 2, 1, 0, 0]
    imagined = model.imagine({"camera": lit([0]), "echo": lit([1])[:, :, :20]}, actions)
    assert (imagined["camera"].shape, imagined["echo"].shape) == ((5, 16, 32, 3), (5, 16, 20, 3))
    assert colours_of(imagined["camera"]) == actions[1::2]
    assert colours_of(imagined["echo"]) == actions[::2]

    env = model.as_env(data)
    env.reset(seed=0)
    rewards = [env.step(pair)[1] for pair in np.reshape(actions, (-1, 2))]
    assert rewards == pytest.approx([-1, 2, -1, 1, -2], abs=0.45)
    with pytest.raises(DataError, match="keys camera, echo"):
        model.imagine(lit([0]), actions)
    with pytest.raises(DataError, match="multiple of that, not 3"):
        model.imagine({"camera": lit([0]), "echo": lit([1])}, actions[:3])


def test_each_continuous_action_of_a_stride_counts(push_data, clip, tmp_path):
    model = etude.load(train(push_data, tmp_path, steps=9, lr=0.01, stride=3, parent={"steps": 9}))
    frames, actions = clip[0][:4:3], clip[1][:9]
    imagined = model.imagine(frames, actions)
    for step in (6, 7, 8):
        changed = np.where(np.arange(9)[:, None] == step, -actions, actions)
        differs = model.imagine(frames, changed) != imagined
        assert differs.any(axis=(1, 2, 3)).tolist() == [False, True]


def test_regression_also_works_over_a_codebook(lamp_data, tmp_path):
    parent = {"size": 16, "quantizer": {"method": "vq", "codes": 8, "channels": 4}}
    model = etude.load(train(lamp_data, tmp_path, steps=100, lr=0.01, parent=parent))
    assert colours_of(model.imagine(lit([0]), [2, 1, 1, 0])) == [2, 1, 1, 0]


def test_world_base_trains_on_arrays_of_clips_in_two_processes(cli, tmp_path):
    """Narrowed, so as to be quick. `test_reference.py` checks the full size."""
    rng, data, out = np.random.default_rng(0), tmp_path / "data", tmp_path / "run"
    data.mkdir()
    np.save(data / "X_obs_resized.npy", rng.integers(256, size=(11, 20, 32, 32, 3), dtype=np.uint8))
    np.save(data / "X_act.npy", rng.integers(7, size=(11, 20)))
    narrow = "--network.width 16 --network.layers 1 --steps 4 --batch-size 6 --microbatch-size 3"
    parent = "--parent.preset tokenizer-gan-tiny --parent.steps 2 --parent.size 8"
    flags = f"{narrow} {parent} --lr 0.01 --log-every 1 --processes 2 --device cpu".split()
    assert cli("train", "world-base", "--data", data, "--out", out, *flags).code == 0

    model = etude.load(out)
    assert (model.spec.actions.size, model.spec.trained_heads) == (7, ())
    assert rows(out)[-1]["val/loss"] < rows(out)[0]["train/loss"] - 0.05
    assert json.loads((out / "evaluation.json").read_text())["figures"]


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
        ((2, 8, 8, 3), np.full((4, 2), 1e300), "finite float32"),
        ((2, 8, 8, 3), np.full((4, 2), -1e30), "in the data's units"),
    ],
)
def test_wrong_arrays_are_explained(model, frames, actions, message):
    with pytest.raises(DataError, match=message):
        model.imagine(np.zeros(frames, np.uint8), actions)


def test_imagine_takes_tensors_as_a_planner_holds_them(model, clip):
    frames, actions = clip[0][:2], torch.tensor(clip[1]).bfloat16().requires_grad_()
    expected = model.imagine(frames, actions.detach().float().numpy())
    np.testing.assert_array_equal(model.imagine(torch.tensor(frames), actions), expected)


@pytest.mark.parametrize(
    ("preset", "flag", "value"),
    [
        ("world-small", "network.context", 8),
        ("world-small", "network.attention_heads", 2),
        ("world-base", "network.recall", True),
        ("world-base", "network.expansion", 3),
        ("world-base", "unroll", 2),
        ("world-base", "grow_unroll", False),
    ],
)
def test_the_other_networks_settings_are_refused(preset, flag, value):
    with pytest.raises(ConfigError, match=flag.replace("_", ".")):
        resolve(preset, {flag: value})


@pytest.mark.parametrize("action", [3, -1, 0.5])
def test_an_unknown_class_of_action_is_explained(lamp_run, action):
    with pytest.raises(DataError, match="integers from 0 to 2"):
        etude.load(lamp_run).imagine(lit([0]), [0, action])


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        ({"lengths": [2] * 4}, "", "needs at least 3"),
        ({}, "--stride 6", "2 frames at --stride 6"),
        ({"classes": (-1, 0, 1)}, "", "from -1 to 1"),
        ({}, "--cameras camra", "Did you mean camera?"),
        ({}, "--heads reward --read.rename next.reward score", "--read.rename KEY reward"),
        ({}, "--network.architecture autoregressive --parent.preset tokenizer-fine", "compact"),
    ],
)
def test_mistakes_are_refused_before_the_parent_trains(cli, tmp_path, data, flags, message):
    folder = record_lamp(tmp_path / "data", **{"lengths": [12] * 3} | data)
    result = cli("train", "world-tiny", "--data", folder, "--out", tmp_path / "run", *flags.split())
    assert (result.code, (tmp_path / "run").exists()) == (2, False)
    assert message in result.err
