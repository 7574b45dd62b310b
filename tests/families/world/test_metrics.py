import json

import numpy as np
import pytest
import torch

import etude
from etude.families.world.metrics import choose_donors
from etude.nn.perceptual import ResNetDistance
from tests.families.world.lamp import lit


def test_a_model_that_has_learned_beats_every_baseline(cli, either_run):
    figures = json.loads(cli("eval", either_run, "--json").out)
    for baseline in ("repeat_last", "shuffled_actions"):
        assert figures["psnr"] > figures[f"psnr_{baseline}"] + 6
        assert figures["psnr_moving"] > figures[f"psnr_moving_{baseline}"] + 6
        assert figures["ssim"] > figures[f"ssim_{baseline}"]
    assert figures["reward_error"] < figures["reward_error_baseline"] / 3
    assert [row["horizon"] for row in figures["by_horizon"]] == list(range(1, 9))


def test_the_heads_are_scored(cli, lamp_run, lamp_data):
    figures = json.loads(
        cli("eval", lamp_run, "--data", lamp_data, "--include-trained", "--json").out
    )
    assert figures["state_error"] < figures["state_error_baseline"] / 3
    assert figures["success_f1"] > 0.9 > 0.4 > figures["success_f1_baseline"]


def test_tokens_are_scored_under_each_conditioning(cli, tokens_run):
    figures = json.loads(cli("eval", tokens_run, "--json").out)
    assert figures["cross_entropy"] < figures["cross_entropy_uniform"] / 10
    for condition in ("", "_frame", "_imagined"):
        assert figures[f"changed_token_accuracy{condition}"] > 0.95
        assert figures[f"token_accuracy{condition}_repeat_last"] < 0.7


def test_eval_reports_what_imagine_gives(cli, either_run, lamp_data):
    figures = json.loads(
        cli("eval", either_run, "--data", lamp_data, "--include-trained", "--json").out
    )

    episodes = etude.open_dataset(lamp_data)
    spans = [(episode, slice(start, start + 10)) for episode in episodes for start in range(3)]
    frames = np.stack([episode["camera"][span][:, ::2, ::2] for episode, span in spans])
    actions = np.stack([episode.actions[span] for episode, span in spans])
    imagined = etude.load(either_run).imagine(frames[:, :2], actions[:, :9])

    moved = np.abs(frames[:, 2:] / 255 - frames[:, 1:2] / 255).max(axis=-1) > 0.05
    for name, guess in {"": imagined, "_repeat_last": frames[:, 1:2]}.items():
        error = (guess / 255 - frames[:, 2:] / 255) ** 2
        for key, errors in {
            "psnr": [clip.mean() for clip in error],
            "psnr_moving": [c[m].mean() for c, m in zip(error, moved, strict=True) if m.any()],
        }.items():
            expected = np.mean(-10 * np.log10(np.maximum(errors, 1e-6)))
            assert figures[key + name] == pytest.approx(expected, abs=0.1)
        last = np.maximum(error[:, -1].mean(axis=(1, 2, 3)), 1e-6)
        assert figures["by_horizon"][-1][f"psnr{name}"] == pytest.approx(
            np.mean(-10 * np.log10(last)), abs=0.2
        )


def test_still_clips_stay_finite(cli, lamp_run, tmp_path):
    np.save(tmp_path / "obs.npy", lit([[0] * 10] * 2))
    np.save(tmp_path / "act.npy", np.zeros((2, 10), int))
    np.save(tmp_path / "state.npy", np.zeros((2, 10, 3), np.float32))
    figures = json.loads(cli("eval", lamp_run, "--data", tmp_path, "--json").out)
    assert (figures["psnr_repeat_last"], figures["psnr_moving"]) == (60, None)


def test_a_perceptual_distance_is_given_on_request(cli, lamp_run, tmp_path):
    torch.manual_seed(0)
    torch.save(ResNetDistance().state_dict(), tmp_path / "resnet.pt")
    flags = ["--perceptual", "resnet18", "--trunk", tmp_path / "resnet.pt", "--json"]
    figures = json.loads(cli("eval", lamp_run, *flags).out)
    assert 0 < figures["resnet18"] < figures["resnet18_repeat_last"] / 3
    assert "resnet18_tokenizer" in figures["by_horizon"][0]


@pytest.mark.parametrize("episodes", [[0, 0, 0, 1, 4, 4], [0] * 30 + [1], [2, 2, 2]])
def test_shuffled_actions_come_from_another_episode_if_there_is_one(episodes):
    episodes = np.array(episodes)
    donors = choose_donors(episodes)
    assert (donors != np.arange(len(episodes))).all()
    assert (episodes[donors] != episodes).all() or len(set(episodes)) == 1
