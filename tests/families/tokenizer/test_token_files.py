import csv
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image

import etude
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.spec import PatchNetworkConfig, QuantizerConfig, TokenizerSpec
from etude.sim.push import CAMERA
from etude.storage.models import write_model


def saved(folder, levels=(9, 9, 9)):
    shapes = {"network": PatchNetworkConfig(width=16), "quantizer": QuantizerConfig(levels=levels)}
    model = Tokenizer(TokenizerSpec(**shapes, image_size=(16, 24), source_size=(16, 24)))
    write_model(folder, model.state_dict(), model.describe(), step=0)
    return folder


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    return saved(tmp_path / "model")


@pytest.fixture
def photos(tmp_path):
    folder, generator = tmp_path / "photos", np.random.default_rng(0)
    folder.mkdir()
    for name, size in {"cat": (20, 30), "dog": (41, 17), "eel": (16, 24)}.items():
        Image.fromarray(generator.integers(0, 256, (*size, 3), np.uint8)).save(
            folder / f"{name}.png"
        )
    return folder


@pytest.mark.parametrize("levels", [(9, 9, 9), (16,) * 8])
def test_the_index_leads_to_what_encode_gives(cli, push_data, photos, tmp_path, levels):
    model, out = saved(tmp_path / "model", levels), tmp_path / "out"
    assert cli("tokenize", model, push_data, photos, "--out", out).code == 0
    tokens, encode = np.load(out / "tokens.npy"), etude.load(model).encode
    index = list(csv.DictReader((out / "tokens.csv").read_text().splitlines()))

    for episode, row in zip(etude.open_dataset(push_data), index, strict=False):
        assert (row["episode"], row["camera"]) == (episode.id, CAMERA)
        rows = slice(int(row["start"]), int(row["stop"]))
        np.testing.assert_array_equal(tokens[rows], encode(episode[CAMERA][:]))
    stills = [encode(Image.open(path)) for path in sorted(photos.iterdir())]
    np.testing.assert_array_equal(tokens[-3:], stills)


def test_an_interrupted_command_resumes(cli, model, push_data, tmp_path, monkeypatch):
    cli("tokenize", model, push_data, "--out", tmp_path / "straight.npy", "--workers", 1)
    encode, sizes = Tokenizer.encode, []

    def interrupted_once(self, images):
        sizes.append(len(images))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return encode(self, images)

    monkeypatch.setattr(Tokenizer, "encode", interrupted_once)
    command = ("tokenize", model, push_data, "--out", tmp_path / "resumed.npy")
    assert cli(*command).code == 130
    assert not (tmp_path / "resumed.npy").exists()
    assert f"Resuming from image {sum(sizes[:2])}" in cli(*command).err
    assert "complete already" in cli(*command).err

    assert (tmp_path / "resumed.npy").read_bytes() == (tmp_path / "straight.npy").read_bytes()
    assert sum(sizes) - sizes[2] == len(np.load(tmp_path / "resumed.npy"))


def test_a_damaged_image_stops_it_or_is_marked(cli, model, photos, tmp_path):
    (photos / "dog.png").write_bytes((photos / "dog.png").read_bytes()[:200])
    command = ("tokenize", model, photos, "--out", tmp_path / "out")
    outcome = cli(*command)
    assert (outcome.code, "dog.png" in outcome.err) == (2, True)

    assert cli(*command, "--bad-samples", "skip").code == 0
    marked = (np.load(tmp_path / "out" / "tokens.npy") == -1).all(axis=(1, 2))
    assert marked.tolist() == [False, True, False]


def test_nothing_is_overwritten(cli, model, photos, push_data, tmp_path):
    out, other = tmp_path / "out", saved(tmp_path / "other")
    cli("tokenize", model, photos, "--out", out)
    (tmp_path / "mine.csv").write_text("mine")
    before = (out / "tokens.npy").read_bytes()

    assert "another tokenizer" in cli("tokenize", other, photos, "--out", out).err
    assert "other data" in cli("tokenize", model, push_data, "--out", out).err
    assert "overwritten" in cli("tokenize", model, photos, "--out", tmp_path / "mine.npy").err
    assert (out / "tokens.npy").read_bytes() == before


def test_each_picture_can_be_traced_to_its_file_or_sample(cli, model, photos, tmp_path):
    files = sorted(photos.iterdir())
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for number, path in enumerate(files):
            shard.add(path, f"sample{number}{path.suffix}")
    assert (
        cli("tokenize", model, photos, tmp_path / "shard.tar", "--out", tmp_path / "out").code == 0
    )
    index = list(csv.DictReader((tmp_path / "out/tokens.csv").read_text().splitlines()))

    names = [path.name for path in files] + [f"shard.tar/sample{n}" for n in range(len(files))]
    assert [(row["image"], int(row["start"])) for row in index] == [
        (n, i) for i, n in enumerate(names)
    ]


@pytest.mark.parametrize("harm", [lambda raw: raw[:-7], lambda raw: raw[:-64] + bytes(64)])
def test_damaged_unfinished_tokens_are_made_again(cli, model, push_data, tmp_path, harm):
    command, array = ("tokenize", model, push_data, "--out", tmp_path), tmp_path / "tokens.npy"
    cli(*command)
    whole = array.read_bytes()
    array.rename(tmp_path / "tokens.unfinished").write_bytes(harm(whole))

    assert "Starting again" in cli(*command).err
    assert array.read_bytes() == whole


def test_a_name_is_no_formula_in_the_index(cli, model, photos, tmp_path):
    (photos / "cat.png").rename(photos / "=1+1.png")
    cli("tokenize", model, photos, "--out", tmp_path)
    assert ",'=1+1.png," in (tmp_path / "tokens.csv").read_text()


def test_python_writes_what_the_command_does(cli, model, photos, tmp_path):
    cli("tokenize", model, photos, "--out", tmp_path / "theirs.npy")
    files = etude.tokenize(etude.load(model), photos, out=tmp_path / "ours")
    assert files.array.read_bytes() == (tmp_path / "theirs.npy").read_bytes()
