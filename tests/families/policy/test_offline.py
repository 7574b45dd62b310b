"""The figures that say, with no simulator, whether a policy is worth trying."""

import json
from dataclasses import replace

import numpy as np
import pytest

import etude
from etude.data.corpus import Corpus
from etude.data.recording import Recording, write_lerobot
from etude.families.policy.offline.plots import plots
from etude.workflows.evaluation import evaluation_data
from tests.families.policy.reach import record_reach, train

SMALL = {"read.state": [], "network.width": 16, "network.layers": 1, "batch_size": 16}


@pytest.fixture(scope="module")
def camera_run(push_data, tmp_path_factory):
    flags = SMALL | {"steps": 2, "val_fraction": 0.25, "senses.history": 1}
    return train(push_data, tmp_path_factory.mktemp("camera"), "policy-mlp", **flags)


def test_each_figure_is_what_chunk_gives(camera_run, push_data):
    policy = etude.load(camera_run, "cpu")
    figures, [camera], [state] = (
        etude.evaluate(policy).to_dict(),
        policy.spec.cameras,
        policy.spec.state,
    )
    pair = [
        episode for episode in etude.open_dataset(push_data) if episode.id in figures["held_out"]
    ]
    found = {name: [] for name in ("action_error_executed", "action_error_blind", "boundary_jump")}
    for own, other in (pair, pair[::-1]):
        steps, true = np.arange(len(own)), own.actions
        alike = ((steps + 0.5) / len(own) * len(other)).astype(int)
        seeing, blind = (
            policy.chunks(
                [{camera: f, state: s} for f, s in zip(frames, own[state][:], strict=True)]
            )
            for frames in (own[camera][:], other[camera][alike])
        )
        for step in steps:
            executed, whole = true[step : step + 4], true[step : step + 16]
            found["action_error_executed"] += [abs(seeing[step, : len(executed)] - executed).mean()]
            found["action_error_blind"] += [abs(blind[step, : len(whole)] - whole).mean()]
        found["boundary_jump"] += [*abs(seeing[4:, 0] - seeing[:-4, 3]).mean(axis=1)]

    for name, values in found.items():
        assert figures[name] == pytest.approx(np.mean(values), rel=1e-5)
    assert figures["action_error_blind"] != pytest.approx(figures["action_error"], rel=1e-5)


def test_what_falls_short_is_said_in_the_json_the_text_and_the_report(camera_run, cli):
    warnings = json.loads(cli("eval", camera_run, "--json").out)["warnings"]
    report = (camera_run / "report.html").read_text()

    assert "hardly uses its cameras" in warnings[0]
    assert "larger error" in warnings[1]
    assert warnings[0] in cli("eval", camera_run).out
    for text in ("hardly uses its cameras", "predicted chunks", "Where the policy looks"):
        assert text in report


def test_a_policy_without_the_datas_cameras_is_warned_of(push_data, tmp_path):
    train(push_data, tmp_path, "policy-mlp", cameras=["none"], steps=1, **SMALL)
    figures = etude.evaluate(tmp_path).to_dict()

    assert figures["action_error_blind"] == figures["action_error"]
    assert "uses no camera" in figures["warnings"][0]


def test_the_report_marks_the_part_of_the_image_that_decides(camera_run):
    policy = etude.load(camera_run, "cpu")

    def reads_a_corner(inputs, noise):
        return inputs.frames[0][:, -1, -1, 0].float().mean(dim=1).view(-1, 1, 1).expand(-1, 16, 2)

    def marked(episode):
        frames = episode[camera][:].copy()
        frames[:, -4:, :4] = 255 - frames[:, -4:, :4]
        return replace(episode, columns={**episode.columns, camera: frames})

    [camera], [data] = policy.spec.cameras, evaluation_data(policy, []).datasets
    corpus = Corpus([replace(data, episodes=[marked(data[0])], fingerprint="marked")])
    policy.forward = reads_a_corner
    first = plots(policy, corpus)["occlusion"].pixels[:160, :160].astype(int)

    redness = first[..., 0] - first[..., 2]
    assert redness[-10:, :10].min() > 100
    assert redness[:100].max() == redness[:, 60:].max() == 0


def test_the_baseline_is_the_best_damped_extrapolation(reach_run, tmp_path):
    data = record_reach(tmp_path / "data", ["Go to it."], count=3, steps=7)
    figures = etude.evaluate(reach_run, data, include_trained=True).to_dict()

    def error(actions, step, damping):
        before, last = actions[max(step - 2, 0)], actions[max(step - 1, 0)]
        velocity, errors = last - before, []
        for true in actions[step : step + 4]:
            velocity = damping * velocity
            last = last + velocity
            errors.append(abs(last - true).mean())
        return np.mean(errors)

    episodes = [episode.actions for episode in etude.open_dataset(data)]
    means = [np.mean([error(a, t, d / 10) for a in episodes for t in range(7)]) for d in range(11)]
    assert min(means) < means[0]
    assert figures["action_error_executed_baseline"] == pytest.approx(min(means), rel=1e-4)


def test_a_policy_that_learned_its_tasks_starts_and_has_no_warning(reach_run):
    figures = etude.evaluate(reach_run).to_dict()

    assert figures["starts_from_rest"] == 1
    assert figures["warnings"] == []


def record_late_start(folder, kind):
    """Two joints wait for 3 seconds, and then move at a steady speed."""

    def episode(number):
        rng = np.random.default_rng(number)
        velocity = np.outer(np.arange(45) >= 30, rng.uniform(0.8, 1.2, 2))
        state = rng.uniform(-1, 1, 2) + (velocity.cumsum(axis=0) - velocity) / 10
        action = velocity if kind == "velocity" else state + velocity / 10
        return Recording(
            "Go.", {"observation.state": np.float32(state), "action": np.float32(action)}
        )

    write_lerobot(folder, map(episode, range(10)), fps=10, robot_type="arm")
    return folder


@pytest.mark.parametrize("kind", ["position", "velocity"])
def test_idle_starts_teach_a_policy_to_wait_unless_they_are_trimmed(kind, tmp_path):
    data = record_late_start(tmp_path / "data", kind)
    flags = SMALL | {"steps": 80, "lr": 0.02, "chunk.length": 4, "val_fraction": 0.3}
    trimmed = etude.evaluate(train(data, tmp_path / "trimmed", "policy-mlp", **flags))
    flags["pick.trim_idle"] = False
    whole = etude.evaluate(train(data, tmp_path / "whole", "policy-mlp", **flags))

    assert [each.to_dict()["starts_from_rest"] for each in (trimmed, whole)] == [1, 0]
    assert "starts from rest" in whole.warnings[-1]
    assert "starts from rest" not in " ".join(trimmed.warnings)
    assert trimmed.method == whole.method  # Both are scored on whole episodes.
