import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import etude
from etude.data.config import DataConfig
from etude.data.frames import resize
from etude.data.split import open_corpus
from etude.errors import DataError
from etude.families.tokenizer.config import ImageMetrics
from etude.families.tokenizer.metrics import evaluate
from etude.families.tokenizer.tokens import Tokens
from etude.sim.push import CAMERA
from etude.workflows.presets import resolve
from etude.workflows.training import train_config


@pytest.fixture(scope="module")
def run(push_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("tokenizer") / "run"
    config = replace(resolve("tokenizer-tiny"), microbatch_size=None, steps=100, eval_every=0)
    train_config(replace(config, data=(str(push_data),), out=out, lr=0.01))
    return out


@pytest.fixture(scope="module")
def model(run):
    return etude.load(run)


@pytest.fixture(scope="module")
def frames(push_data):
    return etude.open_dataset(push_data)[0][CAMERA][:]


def test_eval_reports_what_encode_and_decode_give(cli, run, model, push_data):
    figures = json.loads(cli("eval", run, "--data", push_data, "--include-trained", "--json").out)

    frames = np.concatenate([episode[CAMERA][:] for episode in etude.open_dataset(push_data)])
    tokens = model.encode(frames)
    error = model.decode(tokens, (32, 32)) / 255 - resize(frames, 32) / 255
    by_hand = -10 * np.log10(np.mean(error**2, axis=(1, 2, 3)))
    shares = np.unique(tokens, return_counts=True)[1] / tokens.size

    assert figures["psnr"] == pytest.approx(by_hand.mean(), abs=0.02)
    assert figures["psnr"] > figures["psnr_mean_image"] + 1
    assert figures["ssim"] < 1
    assert figures["tokens_per_image"] == 16
    assert figures["code_usage"] == pytest.approx(len(shares) / model.vocabulary)
    assert figures["perplexity"] == pytest.approx(np.prod(shares**-shares))


def test_eval_leaves_out_damaged_images_if_the_run_skips_them(model, frames, tmp_path):
    for name, frame in zip(("cat", "dog", "eel"), frames, strict=False):
        Image.fromarray(frame).save(tmp_path / f"{name}.png")
    (tmp_path / "dog.png").write_bytes((tmp_path / "dog.png").read_bytes()[:100])
    corpus = open_corpus(DataConfig(data=(str(tmp_path),)), ["cameras"], skip_bad=True)
    assert evaluate(model, corpus, ImageMetrics()).method.startswith("2 images")


def test_images_come_back_in_the_size_of_the_data(model, frames):
    tokens = model.encode(frames)

    assert (tokens.shape, tokens.dtype) == ((len(frames), 4, 4), np.int64)
    assert (model.decode(tokens).shape, model.decode(tokens).dtype) == (frames.shape, np.uint8)
    assert model.decode(model.encode(frames[0]).tolist()).shape == frames[0].shape
    assert model.decode(model.encode(frames[:0])).shape == frames[:0].shape
    assert model.decode(model.encode(frames[:2, :5:-1])[::-1], (9, 7)).shape == (2, 9, 7, 3)


def test_a_token_depends_on_its_own_patch_alone(model, frames):
    before = resize(frames[0], 32)
    after = before.copy()
    after[8:16, 24:] = (200, 0, 0)
    assert np.argwhere(model.encode(before) != model.encode(after)).tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("method", "value", "message"),
    [
        ("encode", np.zeros((2, 3, 64, 64), np.uint8), r"\(n, height, width, 3\)"),
        ("encode", np.zeros((2, 64, 64, 3)), "uint8"),
        ("encode", [np.zeros((8, 8, 3), np.uint8), np.zeros((9, 8, 3), np.uint8)], "differ"),
        ("decode", np.zeros((2, 16), int), r"\(n, 4, 4\)"),
        ("decode", np.zeros((2, 4, 4)), "integers"),
        ("decode", np.full((2, 4, 4), -1), "from 0 to 2400"),
        ("decode", np.full((2, 4, 4), 2401), "from 0 to 2400"),
    ],
)
def test_wrong_arrays_are_explained(model, method, value, message):
    with pytest.raises(DataError, match=message):
        getattr(model, method)(value)


def test_tokens_are_computed_once_and_always_alike(model, frames, push_data, tmp_path, monkeypatch):
    tokens = Tokens(etude.open_dataset(push_data), CAMERA, model)
    expected = model.encode(frames)[3:9]

    for cache in ("first", "second"):
        monkeypatch.setenv("ETUDE_CACHE", str(tmp_path / cache))
        with torch.autocast("cpu", torch.bfloat16):
            np.testing.assert_array_equal(
                pickle.loads(pickle.dumps(tokens)).read(0, 3, 9), expected
            )

    monkeypatch.delattr(type(model), "encode")
    np.testing.assert_array_equal(tokens.read(0, 3, 9), expected)


def test_another_tokenizer_does_not_share_the_cache(run, model, push_data):
    dataset, other = etude.open_dataset(push_data), etude.load(run)
    other.network.backdrop.zero_()
    ours, theirs = (Tokens(dataset, CAMERA, each).read(0, 0, 5) for each in (model, other))
    assert (ours != theirs).any()
