import json
from dataclasses import replace

import av
import numpy as np
import pytest

import etude
from etude.families.policy.agent import PolicyAgent
from etude.nn.sampling import Sampler
from etude.report.intervals import wilson
from etude.sim.config import SimConfig
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from tests.families.policy.reach import GOALS, Reach, record_reach, train
from tests.report.test_page import Page


@pytest.fixture(scope="module")
def single_run(reach_run, tmp_path_factory):
    """Of one task, so that it needs no prompt. Rollouts chose its best/."""
    folder = tmp_path_factory.mktemp("single")
    changes = {"skills": str(reach_run), "steps": 120, "eval_every": 40}
    changes["rollouts"] = {"env": "Reach-v0", "count": 8, "workers": 0}
    return train(record_reach(folder / "data", ["Go to it."]), folder / "run", **changes)


def played(policy, count=11, purpose="scoring", **config):
    tasks, config = find_tasks("Reach-v0"), SimConfig(**{"workers": 0} | config)
    return list(
        rollout(Simulators(tasks, count, purpose, config), PolicyAgent(policy), record=True)
    )


@pytest.mark.parametrize("config", [{"parallel": 1}, {"parallel": 3}, {"parallel": 64}])
def test_an_episode_is_the_same_whatever_runs_beside_it(single_run, config):
    policy = etude.load(single_run, "cpu")
    policy.sampler = Sampler(temperature=3)
    usual, other = played(policy), played(policy, count=9, **config)

    assert [episode.number for episode in other] == list(range(9))
    np.testing.assert_array_equal([a.actions for a in other], [a.actions for a in usual[:9]])


def test_a_rollout_is_what_act_would_do(single_run):
    policy = etude.load(single_run, "cpu")
    [episode] = played(policy, count=1)

    actions = [policy.act(observation) for observation in episode.observations[:-1]]
    np.testing.assert_allclose(actions, episode.actions, atol=1e-3)


def test_recording_validation_and_scoring_share_no_layout(single_run):
    policy = etude.load(single_run, "cpu")
    purposes = ("recording", "validation", "scoring")
    marks = [a.observations[0]["mark"] for purpose in purposes for a in played(policy, 5, purpose)]

    assert len(np.unique(marks, axis=0)) == 15


def test_rollouts_choose_the_best_weights(single_run):
    rows = map(json.loads, (single_run / "metrics.jsonl").read_text().splitlines())
    scores = {row["step"]: row["val/score"] for row in rows if "val/success_rate" in row}
    evaluation = json.loads((single_run / "evaluation.json").read_text())

    assert list(scores) == [40, 80, 120]
    assert f"from step {max(scores, key=scores.get)}." in evaluation["method"]
    assert evaluation["details"]["episodes"] == 8


def test_eval_counts_the_episodes_that_succeeded(single_run, cli):
    result = cli("eval", single_run, "--env", "Reach-v0", "--count", 11, "--workers", 0, "--json")
    figures = json.loads(result.out)
    won = sum(
        any(np.abs(seen["hand"] - seen["mark"]).max() < 25 for seen in episode.observations[1:])
        for episode in played(etude.load(single_run, "cpu"))
    )

    assert (figures["success_rate"], figures["episodes"]) == (won / 11, 11)
    assert figures["success_interval"] == list(wilson(won, 11))
    assert figures["tasks"]["Reach-v0"]["success_rate"] == won / 11
    assert figures["action_error"] < figures["action_error_baseline"]


def test_the_baseline_repeats_the_previous_action_over_the_real_steps(single_run, cli, tmp_path):
    data = record_reach(tmp_path / "data", ["Go to it."], count=2)
    figures = json.loads(cli("eval", single_run, "--data", data, "--include-trained", "--json").out)

    errors = [
        np.abs(episode.actions[step : step + 8] - episode.actions[max(step - 1, 0)]).mean()
        for episode in etude.open_dataset(data)
        for step in range(len(episode))
    ]
    assert figures["action_error_baseline"] == pytest.approx(np.mean(errors))


def test_a_policy_of_one_task_is_scored_on_another_only_if_told_to(single_run, cli, tmp_path):
    data = record_reach(tmp_path / "data", ["Go opposite."], count=2)
    [task] = find_tasks("Reach-v0")
    suite = [replace(task, instruction=words) for words in ("Go to it.", "Go opposite.")]

    assert "--ignore-prompts" in cli("eval", single_run, "--data", data).err
    assert cli("eval", single_run, "--data", data, "--ignore-prompts").code == 0
    with pytest.raises(etude.EtudeError, match="knows only 'Go to it"):
        PolicyAgent(etude.load(single_run)).check_tasks(suite, "")


def test_each_task_has_the_error_that_it_has_alone(reach_run, cli, tmp_path):
    def scored(*tasks):
        data = record_reach(tmp_path / str(tasks), tasks, count=2)
        return json.loads(cli("eval", reach_run, "--data", data, "--include-trained", "--json").out)

    alone = {task: scored(task)["action_error"] for task in ("Go to it.", "Go opposite.")}
    together = scored(*alone)
    assert together["action_error_by_task"] == pytest.approx(alone, rel=1e-3)
    assert max(alone, key=alone.get) in together["method"]


def test_a_task_full_of_html_stays_text_in_the_report(tmp_path, monkeypatch):
    tasks = [f'<img src=x onerror="alert({number})"> </p> &amp;' for number in range(2)]
    for task in tasks:
        monkeypatch.setitem(GOALS, task, GOALS["Go to it."])
    run = train(record_reach(tmp_path / "data", tasks, count=20), tmp_path / "run", steps=2)
    page = Page(run / "report.html")
    assert sum(task in page.text for task in tasks) == 1
    assert all(source.startswith("data:image/") for source in page.sources)


def test_an_environment_that_reports_no_success_gets_no_rate(single_run, cli):
    result = cli("eval", single_run, "--env", "Silent-v0", "--count", 2, "--workers", 0, "--json")

    assert json.loads(result.out)["success_rate"] is None
    assert json.loads(result.out)["return"] < 0
    assert "never reports" in result.err


def test_a_policy_is_recorded_as_it_acts(single_run, cli, tmp_path):
    flags = ["--policy", single_run, "--count", 2, "--out", tmp_path / "data", "--workers", 0]
    assert cli("collect", "episodes", "--env", "Reach-v0", *flags).code == 0
    episode, policy = etude.open_dataset(tmp_path / "data")[1], etude.load(single_run, "cpu")

    actions = [
        policy.act({k: episode[k][step] for k in Reach().observation_space}) for step in range(24)
    ]
    np.testing.assert_allclose(actions, episode.actions, atol=1e-3)


def test_eval_writes_a_video_of_push(push_data, cli, tmp_path):
    run = train(push_data, tmp_path / "run", "policy-mlp", steps=1, **{"read.state": []})
    result = cli("eval", run, "--env", "push", "--count", 2, "--video", tmp_path / "a.mp4")

    assert "Success rate" in result.out
    with av.open(tmp_path / "a.mp4") as video:
        assert (video.streams.video[0].width, video.streams.video[0].height) == (272, 136)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env Reach-v0", "cannot do all of Reach-v0"),
        ("--scene dense2d", "does not apply"),
        ("--env Reach-v0 --count 0", "count must be above 0"),
        ("--video a.mp4", "together with --env"),
    ],
)
def test_a_mistake_is_explained(reach_run, cli, flags, message):
    result = cli("eval", reach_run, *flags.split())

    assert result.code == 2
    assert message in result.err


def test_wilson_intervals_match_the_published_ones():
    # Newcombe (1998), table I.
    for (won, played), expected in {(81, 263): (0.2553, 0.3662), (0, 20): (0, 0.1611)}.items():
        assert wilson(won, played) == pytest.approx(expected, abs=1e-4)


def test_only_metaworld_takes_two_versions_for_one_task(tmp_path, monkeypatch):
    tasks = ["push-v2", "reach-v2", "fold-v2", "fold-v3"]
    for task in tasks:
        monkeypatch.setitem(GOALS, task, GOALS["Go to it."])
    data = record_reach(tmp_path / "data", tasks, count=1)
    policy = etude.load(train(data, tmp_path / "run", "policy-mlp", steps=1, val_fraction=0))

    assert policy.tasks.inputs(tasks).tolist() == [0, 1, 2, 3]
    assert PolicyAgent(policy).prompt(find_tasks("metaworld/reach")[0]) == "reach-v2"
