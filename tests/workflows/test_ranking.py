"""Ranking policies that were trained, in a world that was learned, against the real task."""

import json
import shutil
from itertools import count

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import etude
from etude.data.corpus import Corpus
from etude.errors import ConfigError
from etude.families.policy.agent import PolicyAgent
from etude.families.world.env import ImaginedBatch, WorldModelEnv
from etude.families.world.imagination import GREEDY, Imagination, Prompt
from etude.families.world.starts import recorded_starts
from etude.report.evaluation import Evaluation
from etude.report.ranking import Ranking, mmrv, pearson
from etude.sim.rollout import rollout
from etude.workflows.ranking.replay import action_gap
from tests.engine.recipes import rows
from tests.released.keys import promised
from tests.report.test_page import Page
from tests.workflows.dial import CAMERA, STATE, record, train

ACTORS = {
    "eager": lambda turn, rng: 0.9 + rng.normal(0, 0.02),
    # It depends on what it sees: below the middle it gives up.
    "moody": lambda turn, rng: 0.8 * np.sign(turn - 0.35),
    "timid": lambda turn, rng: np.clip(4 * (0.5 - turn), -0.9, 0.9),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("rank")
    data = record(root / "data", count=60)
    settings = {
        "parent.steps": 200,  # With fewer, its images stop changing well short of the goal.
        "parent.lr": 1e-3,
        "parent.quantizer.levels": [31] * 3,
        "batch_size": 16,
    }
    train("world-latent-tiny", data, root / "world", steps=240, val_fraction=0.3, **settings)
    for name, actor in ACTORS.items():
        shown = record(root / f"{name}-data", actor, count=16)
        train("policy-skills-tiny", shown, root / name, steps=60, batch_size=32, save_every=30)
    return root


@pytest.fixture
def rank(cli, root, tmp_path):
    def run(*flags, policies=("eager/model",), world=root / "world", code=0):
        named = [root / policy for policy in policies]
        out = ["--out", tmp_path / "out"] * ("--out" not in flags)
        result = cli("rank", *named, "--world", world, "--json", *out, *flags)
        assert result.code == code, result.err
        return json.loads(result.out) if code == 0 else result.err

    return run


def test_imagined_success_follows_real_success(rank, cli, root):
    policies = [f"{name}/model" for name in ("moody", "timid", "eager")]
    real = ["--env", "Dial-v0", "--count", 24, "--workers", 0]
    ranking = rank(*real, "--same-starts", "--out", root / "world/ranking", policies=policies)
    moody, timid, eager = entries = ranking["policies"]

    assert [entry["path"] for entry in entries] == [str(root / name) for name in policies]
    assert (eager["real_success"], timid["real_success"]) == (1, 0)
    assert 0.2 < moody["real_success"] < 0.8
    for entry in entries:
        assert entry["imagined_success"] == pytest.approx(entry["real_success"], abs=0.2)
        assert entry["interval"][0] <= entry["imagined_success"] <= entry["interval"][1]
    assert [entry["rank"] for entry in entries] == [2, 3, 1]
    assert (ranking["pearson"] > 0.9, ranking["mmrv"], ranking["trusted"]) == (True, 0, True)

    scored = json.loads(cli("eval", root / policies[0], *real, "--json").out)
    assert scored["success_rate"] == moody["real_success"]
    for page in map(Page, (root / "world/report.html", root / "world/ranking/report.html")):
        assert page.text.index("1. eager") < page.text.index("2. moody")
        assert sum(source.startswith("data:video") for source in page.sources) >= 3


def test_a_run_stands_for_its_checkpoints_and_starts_are_held_out(rank, root, tmp_path):
    ranking = rank(policies=["eager", "timid/model", "eager/checkpoints/step-00000060"])
    steps = [f"eager/checkpoints/step-000000{step}" for step in (30, 60)]
    paths = [str(root / name) for name in [*steps, "timid/model"]]
    assert [entry["path"] for entry in ranking["policies"]] == paths
    assert "pearson" not in ranking
    assert 14 <= ranking["policies"][0]["episodes"] <= 22
    assert len(list(tmp_path.glob("out/*.mp4"))) == 3

    # The same layouts twice are no further evidence, and the earlier videos are not this ranking's.
    [entry] = rank("--data", root / "eager-data", root / "timid-data", "--clips", 0)["policies"]
    assert (entry["episodes"], entry["video"], list(tmp_path.glob("out/*.mp4"))) == (16, None, [])


def test_the_python_call_gives_what_the_command_prints(rank, root, tmp_path):
    printed = rank("--env", "Dial-v0", "--count", 2, "--clips", 1, "--workers", 0)
    flags = {"env": "Dial-v0", "count": 2, "clips": 1, "workers": 0, "out": tmp_path / "out"}
    ranking = etude.rank([root / "eager/model"], world=root / "world", **flags)

    assert ranking.to_dict() == printed
    assert promised("rank") <= printed.keys()
    assert Ranking.read(tmp_path / "out") == ranking


def test_a_ranking_of_the_first_format_is_read(tmp_path):
    policy = {"path": "a", "imagined": {"successes": 1, "episodes": 4}, "real": None, "video": None}
    stored = {"format_version": 1, "world": "w", "method": "", "policies": [policy]}
    (tmp_path / "ranking.json").write_text(json.dumps(stored | {"doubts": ["No failures."]}))

    assert Ranking.read(tmp_path).to_dict()["warnings"] == ["No failures."]


class Recorded:
    """Lets a policy act, and notes the last two frames that it was shown."""

    history = 2

    def __init__(self, agent):
        self.agent, self.cameras, self.reset, self.seen = agent, agent.cameras, agent.reset, {}

    def act(self, episodes):
        for episode in episodes:
            self.seen.setdefault(episode, []).append([o[CAMERA] for o in episode.observations])
        return self.agent.act(episodes)


@pytest.mark.parametrize("preset", ["world-latent-tiny", "world-tokens-tiny"])
def test_a_policy_sees_what_imagine_makes_of_its_own_actions(root, tmp_path, preset):
    run = root / "world"
    if preset != "world-latent-tiny":
        run = train(preset, root / "data", tmp_path, steps=2, val_fraction=0)
    world, policy = etude.load(run), etude.load(root / "moody")
    if (
        preset != "world-latent-tiny"
    ):  # Its classifier has learned nothing, so episodes end by turns.
        turns = count()
        world.judge.read = lambda first, codes, actions, state: (
            (torch.arange(len(codes)) == next(turns) % 3).float(),
            state,
        )
    starts = recorded_starts(Corpus([etude.open_dataset(root / "data")]), world.spec, 8)
    agent = Recorded(PolicyAgent(policy))
    episodes = list(rollout(WorldModelEnv(world, starts), agent, max_steps=10, videos=8))

    assert len({len(episode.outcomes) for episode in episodes}) > 2
    for start, episode in zip(starts, episodes, strict=True):
        first, seen = start.observation[CAMERA][None], agent.seen[episode]
        alone = np.concatenate([first, world.imagine(first, episode.actions[:, 0])]).astype(int)
        np.testing.assert_allclose(episode.frames, alone, atol=1)
        for plan, frames in enumerate(seen):
            np.testing.assert_allclose(frames, alone[max(2 * plan - 1, 0) : 2 * plan + 1], atol=1)


def test_from_a_late_start_the_classifier_still_gets_the_episodes_first_frame(root):
    """It was trained so, since that frame shows a goal that is covered later."""
    world, policy = etude.load(root / "world"), etude.load(root / "moody")
    corpus, firsts, read = Corpus([etude.open_dataset(root / "eager-data")]), [], world.judge.read
    world.judge.read = lambda first, *others: firsts.append(first) or read(first, *others)
    [early], [late] = (recorded_starts(corpus, world.spec, 1, last) for last in (None, 1))
    for start in (early, late):
        list(rollout(WorldModelEnv(world, [start]), PolicyAgent(policy), max_steps=1))

    assert (early.observation[CAMERA] != late.observation[CAMERA]).any()
    assert torch.equal(*firsts)


def test_from_a_late_start_a_model_recalls_the_episodes_first_frame(root, tmp_path):
    flags = {"tokenizer": root / "world/tokenizer", "network.recall": True, "steps": 2}
    run = etude.train_preset("world-latent-tiny", data=root / "data", out=tmp_path, **flags)
    world, corpus = etude.load(run.folder), Corpus([etude.open_dataset(root / "eager-data")])
    [late] = recorded_starts(corpus, world.spec, 1, last=1)
    batch = ImaginedBatch(world, [late.observation], [late.first], [0], GREEDY)
    # A frame that is given twice is at rest, as a start is.
    frames = np.stack([late.first[CAMERA], *[late.observation[CAMERA]] * 2])[None]
    actions = np.full((1, 3, 1, 1), 0.5, np.float32)
    told = Imagination(world, Prompt([frames], actions[:, :2]))
    told.advance(actions[:, 2])
    batch.step(actions[:, 2])

    assert torch.equal(batch.imagination.codes, told.codes)


def test_a_policy_gets_frames_as_its_camera_gives_them(root):
    """However the world model's data was mirrored as it was read."""
    world, policy = etude.load(root / "world"), etude.load(root / "moody")
    starts = recorded_starts(Corpus([etude.open_dataset(root / "data")]), world.spec, 1)
    read, env = starts[0].observation, WorldModelEnv(world, starts, flip="vertical")
    agent = PolicyAgent(policy, batch_invariant=False)
    [episode] = rollout(env, agent, max_steps=1, record=True)
    live = read | {CAMERA: read[CAMERA][::-1]}
    imagined = world.imagine(read[CAMERA][None], episode.actions[0])[0]

    np.testing.assert_array_equal(episode.observations[0][CAMERA], live[CAMERA])
    np.testing.assert_array_equal(episode.observations[1][CAMERA], imagined[::-1])
    np.testing.assert_array_equal(episode.actions[0, 0], policy.chunk(live)[0])
    assert (policy.chunk(live) != policy.chunk(read)).any()


def test_the_gymnasium_environment_ends_where_a_ranking_does(root):
    """This world model has a success classifier, and no heads."""
    world, policy = etude.load(root / "world"), etude.load(root / "eager")
    starts = recorded_starts(Corpus([etude.open_dataset(root / "data")]), world.spec, 1)
    [episode] = rollout(WorldModelEnv(world, starts), PolicyAgent(policy), max_steps=10)
    env = world.as_env(root / "data")
    observation, _ = env.reset(options={"episode": 0})
    endings = []
    for _ in episode.outcomes:
        observation, _, terminated, _, info = env.step(policy.act(observation))
        endings.append((terminated, info["success"]))

    assert endings == [(False, False)] * (len(endings) - 1) + [(True, True)]
    assert observation[STATE] == pytest.approx(episode.observations[-1][STATE], abs=0.1)


def test_a_world_without_failures_or_skill_is_not_trusted(rank, cli, root, tmp_path):
    world = train("world-latent-tiny", root / "eager-data", tmp_path / "world", steps=1, lr=1e-6)
    ranking = rank("--clips", 0, world=world, policies=["timid/model"])
    assert not ranking["trusted"]
    for reason in (
        "no failures",
        "faithful for 0 steps",
        "repeating the last frame",
        "another clip's",
        "outside the range",
    ):
        assert reason in " ".join(ranking["warnings"])
    shown = cli("rank", root / "timid/model", "--world", world, "--clips", 0).out
    rate = Ranking.read(world / "ranking").policies[0].imagined.shown
    for text in (shown, Page(world / "report.html").text):
        assert ("cannot be trusted" in text, rate in text) == (True, False)


def test_episodes_that_were_trained_on_earn_no_trust(rank, root, tmp_path):
    trained = {"init": str(root / "world"), "steps": 1, "lr": 0, "val_fraction": 0}
    world = train("world-latent-tiny", root / "data", tmp_path / "world", **trained)
    ranking = rank("--clips", 0, "--data", root / "data", world=world)
    assert "trained on all of --data" in " ".join(ranking["warnings"])


def test_frames_that_fade_after_a_good_start_are_not_trusted(rank, monkeypatch):
    """The first imagined frame is right, and so are the state and the success that are read."""
    assert rank("--clips", 0)["trusted"]
    advance, draw = Imagination.advance, Imagination.draw

    def counted(self, actions):
        self.age = getattr(self, "age", 0) + 1
        return advance(self, actions)

    def faded(self, *rows):
        return [frames if self.age < 2 else 0 * frames for frames in draw(self, *rows)]

    monkeypatch.setattr(Imagination, "advance", counted)
    monkeypatch.setattr(Imagination, "draw", faded)
    assert "stay faithful for 1 steps" in " ".join(rank("--clips", 0)["warnings"])


class Watcher:
    """Turns towards the middle of the dial, by what its camera shows."""

    history, cameras = 1, {}

    def reset(self, episodes):
        pass

    def act(self, episodes):
        return [
            np.float32([[(128 - int(e.observations[-1][CAMERA][2, 8, 0])) / 30]]) for e in episodes
        ]


def test_a_policy_is_checked_on_imagined_frames_against_true_ones(root, monkeypatch):
    world = etude.load(root / "world")
    starts = recorded_starts(Corpus([etude.open_dataset(root / "data")]), world.spec, 16)
    env, draw = WorldModelEnv(world, starts), Imagination.draw
    faithful = action_gap(env, starts, Watcher())
    monkeypatch.setattr(Imagination, "draw", lambda *given: [255 - f for f in draw(*given)])

    assert 0 < faithful < 0.1
    assert action_gap(env, starts, Watcher()) > 1


def test_late_starts_rank_the_tasks_end(rank, root):
    world, data = etude.load(root / "world"), etude.open_dataset(root / "eager-data")
    for start, episode in zip(
        recorded_starts(Corpus([data]), world.spec, 3, last=2), data, strict=False
    ):
        np.testing.assert_array_equal(start.observation[CAMERA], episode[CAMERA][:][-2])
    env = WorldModelEnv(world, recorded_starts(Corpus([data]), world.spec, 16, last=2))
    too_soon = rollout(env, PolicyAgent(etude.load(root / "eager")), max_steps=1)
    assert not any(episode.success for episode in too_soon)

    flags = ["--clips", 0, "--last", 2, "--data", root / "eager-data"]
    ranking = rank(*flags, policies=["eager/model", "timid/model"])
    assert [entry["imagined_success"] for entry in ranking["policies"]] == [1, 0]
    assert "only the task's end" in ranking["method"]
    # These recordings turn one way throughout, so their first actions would do as well.
    assert "succeed with the wrong actions" in " ".join(ranking["warnings"])


def test_a_model_with_only_heads_ranks_too(rank, root, tmp_path):
    settings = {"judge": False, "heads": ["state", "success"], "init_partial": True}
    world = train(
        "world-latent-tiny",
        root / "data",
        tmp_path / "w",
        steps=100,
        init=str(root / "world"),
        **settings,
    )
    ranking = rank(
        "--clips", 0, "--steps", 10, world=world, policies=["eager/model", "timid/model"]
    )
    eager, timid = (entry["imagined_success"] for entry in ranking["policies"])
    assert eager > timid + 0.5


@pytest.mark.parametrize(
    ("recorded", "trained", "message"),
    [
        ({"rename": {CAMERA: "observation.images.wrist"}}, {}, "camera observation.images.wrist"),
        ({"rename": {STATE: "qpos"}}, {}, "state qpos (1 numbers)"),
        ({}, {"read.action": f"action+{STATE}"}, "are 2 wide, but the world model's action is 1"),
        (
            {},
            {"read.action": STATE, "read.action_offset": 1},
            f"are {STATE}, but the world model's are action",
        ),
        ({"fps": 20}, {}, "acts 20 times a second"),
    ],
)
def test_a_policy_of_another_robot_is_refused_by_name(rank, tmp_path, recorded, trained, message):
    data = record(tmp_path / "data", count=2, **recorded)
    other = train("policy-tiny", data, tmp_path / "other", steps=1, **trained)
    said = rank(policies=["eager/model", other], code=2)
    assert (message in said, str(other) in said) == (True, True), said
    assert not (tmp_path / "out").exists()


def test_other_mistakes_are_explained(rank, root, tmp_path):
    assert "Name a world model" in rank(world=root / "eager", code=2)
    assert "Name a policy model" in rank(policies=["world"], code=2)
    assert "with --env" in rank("--same-starts", code=2)
    assert "takes no temperature" in rank("--temperature", 1, code=2)
    assert "holds no ranking" in rank("--out", root / "timid", code=2)
    unlabelled = record(tmp_path / "data", count=3, outcome=None)
    world = train("world-latent-tiny", unlabelled, tmp_path / "world", steps=1, val_fraction=0)
    assert "--labels" in rank(world=world, code=2)


def test_agreement_is_measured_as_published():
    real, imagined = [0.1, 0.5, 0.9, 0.6], [0.2, 0.7, 0.8, 0.3]
    # Only the second and the last are swapped, and they truly lie 0.1 apart.
    assert mmrv(real, imagined) == pytest.approx(0.2 / 4)
    assert (mmrv(real, real), mmrv([0, 1], [1, 0]), mmrv([0, 1], [0.5, 0.5])) == (0, 1, 0.5)
    assert pearson([0, 1, 2], [0, 0, 3]) == pytest.approx(3**0.5 / 2)
    assert np.isnan(pearson(real, [0.3] * 4))


def practise(root, out, world="world", **flags):
    quick = {"steps": 6, "collect_every": 4, "episodes": 8, "device": "cpu"}
    quick |= {"env": "Dial-v0", "rollouts": {"count": 8, "workers": 0}}
    flags = {"init": root / "moody", "world": root / world, **quick, **flags}
    return etude.train_preset("policy-rl", out=out, **flags).folder


def test_practice_in_imagination_is_scored_by_a_second_smaller_model(root, tmp_path):
    practise(root, tmp_path)
    sizes = [
        sum(p.numel() for p in etude.load(run).parameters())
        for run in (tmp_path / "validator", root / "world")
    ]
    assert sizes[0] < sizes[1]
    assert [row["step"] for row in rows(tmp_path) if "report/imagined_success" in row] == [4, 6]
    figures = Evaluation.read(tmp_path).to_dict()
    for key in ("success_rate", "imagined_success", "validator_success"):
        assert figures[f"{key}_gain"] == pytest.approx(figures[key] - figures[f"{key}_before"])


def test_no_policy_practises_in_a_world_that_ignores_actions(root, tmp_path):
    world = shutil.copytree(root / "world", tmp_path / "deaf")
    for folder in ("model", "best"):
        tensors = load_file(world / folder / "model.safetensors")
        scales = (k for k in tensors if k.startswith("network.actions.") and k.endswith(".scale"))
        save_file(
            tensors | {k: tensors[k] * 1e6 for k in scales}, world / folder / "model.safetensors"
        )
    with pytest.raises(ConfigError, match=r"(?s)cannot be trusted.*another clip's actions"):
        practise(root, tmp_path / "run", world)
    assert not (tmp_path / "run").exists()
