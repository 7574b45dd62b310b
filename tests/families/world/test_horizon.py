"""The faithful horizon cannot be gamed. The predictions here are true frames, spoiled."""

import base64
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

import etude
from etude.data.corpus import Corpus
from etude.families.tokenizer.spec import PatchNetworkConfig, QuantizerConfig, TokenizerSpec
from etude.families.world.config import PROMPT, ActionSpace, WorldSpec
from etude.families.world.dynamics.config import RegressionConfig
from etude.families.world.horizon import Rollouts, frames_shown
from etude.sim.push import _PUCK
from tests.families.world.lamp import lit
from tests.report.test_page import Page


def rollouts_of(data, size, count):
    dataset, sizes = etude.open_dataset(data), {"image_size": size, "source_size": size}
    spec = WorldSpec(
        tokenizer=TokenizerSpec(network=PatchNetworkConfig(), quantizer=QuantizerConfig(), **sizes),
        network=RegressionConfig(),
        actions=ActionSpace(discrete=False, size=dataset[0].actions.shape[1]),
        cameras=(dataset.cameras[0],),
    )
    return Rollouts.of(Corpus([dataset]), spec, count)


@pytest.fixture(scope="module")
def pushing(push_data):
    return rollouts_of(push_data, (64, 64), 5)


@pytest.fixture(scope="module", params=["fixed camera", "wrist camera"])
def rollouts(request):
    if request.param == "fixed camera":
        return request.getfixturevalue("pushing")
    return rollouts_of(request.getfixturevalue("shared") / "data/cr5_banana", (48, 64), 3)


def future(rollouts):
    return rollouts.frames[:, PROMPT:].swapaxes(0, 1)


def blurred(frames, radius):
    blur = ImageFilter.GaussianBlur(radius)
    return np.stack([np.asarray(Image.fromarray(frame[0]).filter(blur))[None] for frame in frames])


def test_true_frames_score_the_full_length_even_a_pixel_off(rollouts):
    assert rollouts.horizon(future(rollouts)) == rollouts.lengths.max() > 30
    frames = future(rollouts).copy()
    frames[10:, ..., 1:, :] = frames[10:, ..., :-1, :]
    assert rollouts.horizon(frames) == rollouts.lengths.max()


def test_it_ends_as_frames_blur(rollouts):
    slow, fast = (
        rollouts.horizon(
            blurred(frames, ahead / pace) for ahead, frames in enumerate(future(rollouts))
        )
        for pace in (10, 3)
    )
    assert 0 < fast < slow < 30


def test_sharp_noise_is_no_outline(rollouts):
    rng = np.random.default_rng(0)
    noisy = (blurred(f, 2) + rng.normal(0, 25, f.shape) for f in future(rollouts))
    assert rollouts.horizon(frames.clip(0, 255).astype(np.uint8) for frames in noisy) == 0


def test_repeating_a_frame_or_showing_another_episode_scores_nothing(rollouts):
    assert rollouts.horizon(rollouts.frames[:, PROMPT - 1] for _ in future(rollouts)) == 0
    assert rollouts.horizon(np.roll(frames, 1, axis=0) for frames in future(rollouts)) == 0


def test_it_ends_when_the_puck_is_painted_out(pushing):
    frames = future(pushing).copy()
    background = np.median(frames[0].reshape(-1, 3), axis=0)
    is_puck = np.abs(frames.astype(int) - _PUCK).max(axis=-1) < 60
    assert 0 < is_puck.mean() < 0.03
    for axis in (-2, -1):  # Its antialiased rim too.
        is_puck |= np.roll(is_puck, 1, axis) | np.roll(is_puck, -1, axis)
    is_puck[:7] = False
    frames[is_puck] = background
    assert pushing.horizon(frames) == 7


def test_a_rollout_that_is_right_to_its_end_has_not_failed():
    """Three short ones end well. Of three long ones, two go wrong, after 4 and 6 frames."""
    lengths, colours = np.array([2, 2, 2, 9, 9, 9]), np.tile(np.arange(11) % 3, (6, 1))
    rollouts = Rollouts(lit(colours)[:, :, None].copy(), colours, lengths)
    frames = future(rollouts).copy()
    frames[4:, 3] = frames[6:, 4] = 0

    assert rollouts.faithful_frames(frames).tolist() == [2, 2, 2, 4, 6, 9]
    assert rollouts.horizon(frames) == 6


def test_a_model_scores_by_its_true_actions_alone(cli, either_run, lamp_data):
    flags = ["--data", lamp_data, "--include-trained", "--json"]
    figures = json.loads(cli("eval", either_run, *flags).out)
    assert figures["faithful_horizon"] == figures["faithful_horizon_longest"] == 10
    assert figures["faithful_horizon_shuffled_actions"] <= 2  # One in three is right by luck.


def test_the_report_puts_truth_beside_imagination(lamp_run):
    stills = (lamp_run / "media/held-out/horizon.png").read_bytes()
    assert base64.b64encode(stills).decode() in " ".join(Page(lamp_run / "report.html").sources)


@pytest.mark.parametrize(
    ("length", "fps", "frames"),
    [(150, 10, [0, 10, 20, 50, 100]), (40, 15, [0, 15, 30]), (60, 80, [0, 15, 30, 45, 60])],
)
def test_the_report_shows_imagined_frames_however_brief_the_episodes(length, fps, frames):
    assert frames_shown(length, fps).tolist() == frames
