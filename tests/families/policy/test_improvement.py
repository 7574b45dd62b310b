"""policy-improve, and policy-rl in a simulator. The tests of ranking have the world model."""

import shutil

import numpy as np
import pytest
import torch

import etude
from etude.data.corpus import Corpus
from etude.data.recording import Recording, write_lerobot
from etude.errors import RunError
from etude.families.policy.agent import PolicyAgent
from etude.families.policy.examples import examples_of
from etude.families.policy.improvement.attempts import Explorer, attempt, windows_from
from etude.families.policy.improvement.comparison import compared
from etude.families.policy.improvement.recipe import ImprovementRecipe
from etude.nn.sampling import Sampler
from etude.report.evaluation import Evaluation
from etude.sim.config import SimConfig
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from tests.engine.recipes import rows, weights
from tests.families.policy.reach import record_reach, train
from tests.report.test_page import Page
from tests.workflows import dial

TASK, STEPS = "Go to it.", 12
QUICK = {"device": "cpu", "steps": 2, "tracking.tensorboard": False}


def record(folder, outcomes, human=()):
    """Random actions, so that no policy would give them. `human` are the last episode's steps."""
    rng = np.random.default_rng(0)

    def episode(number, outcome):
        hand, mark, target = rng.uniform(450, 550, (3, STEPS, 2)).astype(np.float32)
        columns = {"hand": hand, "mark": mark, "action": np.c_[target, np.float32([7] * STEPS)]}
        if outcome is not None:
            columns["next.success"] = (np.arange(STEPS) == STEPS - 1) & outcome
        if human:
            columns["intervention"] = np.isin(range(STEPS), human) & (number == len(outcomes) - 1)
        return Recording(TASK, columns)

    write_lerobot(folder, map(episode, range(99), outcomes), fps=10, robot_type="reach")
    return folder


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("improve")
    record_reach(root / "shown", [TASK], count=8)
    record(root / "tried", [True, False, False, True], human=[4, 5])
    record(root / "unmarked", [None] * 3)
    train(root / "shown", root / "first", "policy-tiny", steps=10, val_fraction=0)
    return root


def improve(root, out, data=("shown", "tried"), **flags):
    flags = QUICK | {"init": root / "first", "data": [root / name for name in data]} | flags
    return etude.train_preset("policy-improve", out=out, **flags).folder


@pytest.fixture
def taught(monkeypatch):
    """By data set and episode: the actions that a run trained on, and their share of a batch."""
    found, collect = {}, ImprovementRecipe.collect

    def spy(recipe, dataset, number):
        examples, scores = collect(recipe, dataset, number)
        for part, weight in zip(examples.parts, examples.weights, strict=True):
            for index in np.flatnonzero(part.counts):
                share = weight / sum(examples.weights) * part.counts[index] / len(part)
                actions = part.fields["actions"].read(index, 0, part.lengths[index])
                found[part.dataset.source.rpartition("/")[2], index] = actions, share
        return examples, scores

    monkeypatch.setattr(ImprovementRecipe, "collect", spy)
    return found


def replanned(run, episode):
    policy = etude.load(run)
    policy.sampler = Sampler()
    steps = zip(episode["hand"][:], episode["mark"][:], strict=True)
    return policy.chunks([{"hand": hand, "mark": mark} for hand, mark in steps])[:, 0]


def test_successes_and_corrections_are_cloned_and_the_rest_is_replanned(root, taught, tmp_path):
    improve(root, tmp_path)
    kept = [range(STEPS), [], [], range(4, STEPS)]
    for index, episode in enumerate(etude.open_dataset(root / "tried")):
        is_kept = np.isin(range(STEPS), kept[index])[:, None]
        expected = np.where(is_kept, episode.actions, replanned(root / "first", episode))
        np.testing.assert_allclose(taught["tried", index][0], expected, rtol=1e-5)
    assert sum(name == "shown" for name, _ in taught) == 8
    assert "No real success rate was measured" in Page(tmp_path / "report.html").text
    assert etude.load(tmp_path).spec.robot == etude.load(root / "first").spec.robot


def test_labels_give_outcomes_and_failures_fill_half_a_batch_at_most(root, taught, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("episode,success\n0,no\n1,yes\n")
    improve(root, tmp_path / "run", ["unmarked"], labels=labels)
    episodes = etude.open_dataset(root / "unmarked")
    is_cloned = [
        np.array_equal(taught["unmarked", n][0], e.actions) for n, e in enumerate(episodes)
    ]
    assert is_cloned == [False, True, False]
    assert taught["unmarked", 1][1] == pytest.approx(0.5)

    labels.write_text("episode,success\n0,yes\n1,no\n")
    with pytest.raises(RunError, match="labelling is not the same"):
        improve(root, tmp_path / "run", ["unmarked"], labels=labels)


@pytest.mark.parametrize("preset", ["policy-mlp", "policy-skills-tiny"])
def test_every_head_is_served(root, preset, tmp_path):
    own = {"parent.steps": 2} if "skills" in preset else {"network.width": 16}
    first = train(root / "shown", tmp_path / "first", preset, steps=2, val_fraction=0.3, **own)
    run = improve(root, tmp_path / "run", init=first, steps=4, **{"ema.decay": None})
    before, after = weights(first), weights(run)
    changed = {name.partition(".")[0] for name in before if not before[name].equal(after[name])}
    assert "network" in changed
    assert "skills" not in changed
    assert etude.evaluate(first).to_dict()["held_out"][0] in etude.evaluate(run).details["held_out"]
    assert {"success_error", "success_error_before"} <= Evaluation.read(run).to_dict().keys()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("policy-improve --data shown tried", "Name it with --init"),
        ("policy-improve --init first", "says which episodes succeeded. Give --labels"),
        ("policy-improve --init first --data shown unmarked", "says which episodes succeeded"),
        ("policy-improve --init first --labels all-succeeded", "is marked as a failure"),
        ("policy-improve --init first --labels all-failed", "Add the demonstrations"),
        ("policy-improve --init first --data shown tried --labels none", "1 value for 2 data sets"),
        ("policy-rl --init first", "Give --env for a simulator, or --world"),
        ("policy-rl --init first --env Silent-v0", "never reports `success`"),
        ("policy-rl --init first --env Reach-v0 --validator first", "It needs --world"),
        ("policy-rl --init first --world first", "Name a world model"),
    ],
)
def test_what_is_lacking_is_named(root, cli, command, message, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    result = cli("train", *command.split(), "--out", tmp_path, "--rollouts.workers", 0)
    assert result.code == 2
    assert message in " ".join(result.err.split())
    assert not (tmp_path / "checkpoints").exists()


def reinforce(init, out, **flags):
    rounds = {"steps": 7, "collect_every": 3, "episodes": 4, "tries": 2, "log_every": 1}
    env = {"env": "Reach-v0", "rollouts": {"count": 6, "workers": 0}}
    return etude.train_preset(
        "policy-rl", init=init, out=out, **QUICK | rounds | env | flags
    ).folder


def test_rounds_resume_bit_for_bit_even_without_init(root, tmp_path):
    first = shutil.copytree(root / "first", tmp_path / "first")
    straight = reinforce(first, tmp_path / "straight")
    before = etude.evaluate(first, env="Reach-v0", count=6, workers=0).to_dict()["success_rate"]
    reinforce(first, tmp_path / "paused", stop_after=3)
    shutil.rmtree(first)
    reinforce(first, tmp_path / "paused", stop_after=5, **{"rollouts.parallel": 3})
    paused = reinforce(first, tmp_path / "paused")

    torch.testing.assert_close(weights(paused), weights(straight), rtol=0, atol=0)
    assert rows(paused) == rows(straight)
    assert all("collect/success_rate" in row for row in rows(paused))
    assert Evaluation.read(paused) == Evaluation.read(straight)
    assert Evaluation.read(paused).to_dict()["success_rate_before"] == before


def test_the_report_says_when_there_is_no_gain(root, tmp_path):
    page = Page(reinforce(root / "first", tmp_path, lr=0, steps=1) / "report.html")
    assert "There is no gain" in page.text
    assert "Before" in page.text


@pytest.mark.parametrize(
    ("won", "lost", "said"), [(3, 3, "no gain"), (9, 5, "no clear"), (20, 5, "")]
)
def test_a_gain_is_clear_only_beyond_chance(won, lost, said):
    pairs = [(False, True)] * won + [(True, False)] * lost + [(True, True)] * (100 - won - lost)
    result = compared("rate", "Rate", *zip(*pairs, strict=True), "")
    assert result.to_dict()["rate_gain"] == pytest.approx((won - lost) / 100)
    assert [said in warning for warning in result.warnings] == [True] * bool(said)


def test_a_round_gives_the_examples_that_its_recording_would(tmp_path):
    shown = dial.record(tmp_path / "shown", count=4)
    flags = {"steps": 1, "senses.history": 2, "senses.image_history": True}
    policy = etude.load(dial.train("policy-tiny", shown, tmp_path / "run", **flags))
    etude.collect_episodes(
        "Dial-v0", tmp_path / "tried", count=3, policy=tmp_path / "run", workers=0
    )
    dataset = etude.open_dataset(tmp_path / "tried")
    [recorded] = examples_of(Corpus([dataset]), policy.spec, [dataset[0].task]).parts

    env = Simulators(find_tasks("Dial-v0"), 3, "recording", SimConfig(workers=0))
    played = windows_from(attempt(env, PolicyAgent(policy), None, tries=1)[0], recorded, "round 1")
    assert [e.success for e in played.dataset] == [e.success for e in dataset]
    assert len(played) == len(recorded)
    for index in range(len(recorded)):
        ours, theirs = played[index], recorded[index]
        # Only a video's compression lies between them.
        assert np.abs(ours.pop("frames/0") - theirs.pop("frames/0").astype(int)).mean() < 2
        np.testing.assert_equal(ours, theirs)


def test_of_the_tries_at_one_start_the_quickest_success_and_one_failure_are_kept(tmp_path):
    shown = dial.record(tmp_path / "shown", count=4)
    agent = Explorer(etude.load(dial.train("policy-tiny", shown, tmp_path / "run", steps=1)), True)
    agent.act = lambda episodes: [e.rng.uniform(-0.3, 1, (1, 1)) for e in episodes]

    def env():
        return Simulators(find_tasks("Dial-v0"), 24, "recording", SimConfig(workers=0), tries=6)

    everything = list(rollout(env(), agent, record=True))
    kept, rate = attempt(env(), agent, None, tries=6)
    expected = []
    for tries in (everything[first : first + 6] for first in range(0, 24, 6)):
        assert len({episode.observations[0][dial.STATE].item() for episode in tries}) == 1
        lengths = [[len(e.outcomes) for e in tries if e.success == won] for won in (False, True)]
        expected += [(won, min(each)) for won, each in enumerate(lengths) if each]

    assert [(episode.success, len(episode)) for episode in kept] == expected
    assert 0 < rate == np.mean([episode.success for episode in everything]) < 1
