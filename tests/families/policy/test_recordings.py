"""Recordings as real arms make them: angles that wrap, subtasks, copied actions, wide states."""

import numpy as np
import pytest
import torch

import etude
from etude.data.config import DataConfig, PickConfig
from etude.data.recording import Recording, write_lerobot
from etude.data.split import open_split
from etude.families.policy.examples import examples_of
from etude.families.policy.observation_encoder import Differences
from etude.families.skills.angles import find_wraps
from tests.families.policy.reach import train

STATE = "observation.state"
SMALL = {"read.state": [], "network.width": 32, "network.layers": 1, "batch_size": 32}


def record(folder, episodes, task=lambda number: "Turn."):
    def recording(number, state, action):
        return Recording(task(number), {STATE: np.float32(state), "action": np.float32(action)})

    write_lerobot(folder, (recording(n, *e) for n, e in enumerate(episodes)), fps=10, robot_type="")
    return folder


def swings(count=10):
    """From −1 to 1, (41, 1) each."""
    return [np.sin(np.arange(41) / 5 + phase)[:, None] for phase in range(count)]


@pytest.mark.parametrize(
    ("preset", "turn", "start", "paths"),
    [
        ("policy-skills-tiny", 360, -180, [180 + 20 * swing for swing in swings()]),
        ("policy-mlp", 2 * np.pi, 0, [0.2 * np.arange(41)[:, None] + n for n in range(10)]),
    ],
    ids=["a wrist around 180°", "a joint that keeps turning"],
)
def test_an_angle_that_wraps_is_commanded_the_short_way_round(preset, turn, start, paths, tmp_path):
    angles = [(path - start) % turn + start for path in paths]
    data = record(tmp_path / "data", [(path[:-1], path[1:]) for path in angles])
    flags = SMALL | {"steps": 100, "senses.history": 2, "acting.execute": 1}
    policy = etude.load(train(data, tmp_path / "run", preset, **flags), "cpu")

    states = angles[0][:, 0]
    chunks = policy.chunks([{STATE: states[step - 1 : step + 1, None]} for step in range(1, 40)])
    errors = (chunks[:, 0, 0] - states[2:] + turn / 2) % turn - turn / 2
    assert np.abs(errors).max() < turn / 60
    assert start <= chunks.min() < chunks.max() <= start + turn
    figures = etude.evaluate(policy).to_dict()
    assert max(figures["action_error"], figures["action_error_executed_baseline"]) < turn / 30


def test_only_whole_turns_count_as_wrapping():
    rng, swing = np.random.default_rng(0), swings(1)[0]
    others = [np.pi * np.sign(swing), 179 * swing, rng.uniform(-np.pi, np.pi, (41, 1))]

    [wrap] = find_wraps([np.hstack([*others, (40 * swing) % 4096])])
    assert (wrap.index, wrap.turn, wrap.start) == (3, 4096, 0)


def test_actions_that_copy_the_state_are_refused_until_they_are_offset(tmp_path):
    data = record(tmp_path / "data", [(swing, swing) for swing in swings()])

    with pytest.raises(etude.EtudeError, match=r"--read\.action-offset 1"):
        train(data, tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()
    train(data, tmp_path / "run", "policy-mlp", steps=1, **SMALL, **{"read.action_offset": 1})


def test_each_step_is_trained_under_its_own_instruction(shared, tmp_path):
    data = shared / "cases/subtasks"
    spec = etude.load(train(data, tmp_path, "policy-mlp", steps=1, **SMALL)).spec
    corpus = open_split(DataConfig(data=(str(data),))).train
    examples = examples_of(corpus, spec, spec.tasks)

    told = [spec.tasks[n] for n in examples.read_batch(np.arange(len(examples)))["task"][:, 0]]
    assert told == [task for episode in corpus.datasets[0] for task in episode.tasks]
    assert len(spec.tasks) == 3


def test_only_tasks_that_were_trained_on_are_offered(tmp_path):
    episodes = [(swing[:-1], swing[1:]) for swing in swings(6)]
    data = record(tmp_path / "data", episodes, task="Task {}".format)
    run = train(data, tmp_path / "run", "policy-mlp", steps=1, val_fraction=0.5, **SMALL)

    trained = open_split(DataConfig(data=(str(data),), val_fraction=0.5)).train.datasets[0]
    assert etude.load(run).spec.tasks == tuple(episode.task for episode in trained)
    assert f"For {6 - len(trained)} tasks not trained on" in etude.evaluate(run).method


def test_trimming_cuts_training_episodes_alone_and_has_its_own_cache(tmp_path):
    path = np.r_[np.zeros(20), np.arange(30), np.full(20, 29)][:, None]
    data = str(record(tmp_path / "data", [(path[:-1] + n, path[1:] + n) for n in range(4)]))
    whole, trimmed = (
        open_split(DataConfig(data=(data,), pick=PickConfig(trim_idle=on))) for on in (False, True)
    )

    before, after = whole.train.datasets[0], trimmed.train.datasets[0]
    np.testing.assert_array_equal(after[0].actions, before[0].actions[19:58])
    assert after.fingerprint != before.fingerprint
    assert len(trimmed.val.datasets[0][0]) == 69


def test_the_pair_that_comes_together_is_found_in_a_wide_state():
    torch.manual_seed(0)
    states = torch.rand(1024, 500)
    states[:, :100] = 0.01 * states[:, :100] + torch.arange(100) + 1
    states[:512, 417] = states[:512, 203] + 0.003 * torch.randn(512)
    differences = Differences(4)
    differences.fit(states, torch.zeros(1024))

    assert differences.pairs[:, 0].tolist() == [203, 417]
