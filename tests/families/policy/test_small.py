"""What `policy-small` is made of: the mixture head, the keypoints, and its sizes for the data."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import etude
from etude.data.corpus import Corpus
from etude.data.recording import Recording, write_lerobot
from etude.data.split import open_split
from etude.families.policy.config import AugmentConfig
from etude.families.policy.examples import examples_of, with_starts_repeated
from etude.families.policy.heads.config import MixtureConfig
from etude.families.policy.heads.head import Context, Setup, Targets
from etude.families.policy.observation_encoder import Inputs
from etude.families.skills.config import ChunkSpec
from etude.nn.sampling import Sampler
from etude.nn.vision.config import Dinov2Config, KeypointConfig
from etude.workflows.presets import family_of, resolve
from tests.families.policy.reach import train

QUICK = {"network.width": 32, "network.layers": 1, "batch_size": 32, "lr": 0.01, "val_fraction": 0}


def record_dots(folder, count, fps=10):
    """The hand moves from the centre towards a dot that only the camera shows."""

    def episode(dot):
        hand = 16 + np.arange(5, dtype=np.float32)[:, None] * (dot - 16) / 4
        columns = {"top": np.stack([image_of(dot)] * 4), "hand": hand[:-1], "action": hand[1:]}
        return Recording("Go.", columns)

    dots = np.random.default_rng(0).integers(4, 28, (count, 2)).astype(np.float32)
    write_lerobot(folder, map(episode, dots), fps=fps, robot_type="dots")
    return folder


def image_of(dot):
    image, (row, column) = np.full((32, 40, 3), 60, np.uint8), np.int64(dot)
    image[row - 2 : row + 2, column - 2 : column + 2, 0] = 250
    return image


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    return record_dots(tmp_path_factory.mktemp("dots") / "data", 60)


@pytest.fixture(scope="module")
def policy(dots):
    flags = {"read.state": ["hand"], "augment.shift": 1, "chunk.length": 4, "steps": 400}
    return etude.load(train(dots, dots.with_name("run"), "policy-small", **QUICK, **flags), "cpu")


@pytest.mark.parametrize("dot", [(7, 8), (25, 9), (8, 24), (24, 25)])
def test_from_rest_and_without_a_history_it_heads_for_what_it_sees(policy, dot):
    chunk = policy.chunk({"top": image_of(dot), "hand": [16, 16]})

    np.testing.assert_allclose(chunk[-1], dot, atol=3)


def test_a_dropped_history_looks_like_none(policy):
    frames = [torch.randint(256, (100, 1, 32, 40, 3), dtype=torch.uint8)]
    moving = Inputs(frames, 16 + torch.randn(100, 2, 2), torch.zeros(100, dtype=torch.int64))
    at_rest = policy.senses(moving._replace(state=moving.state[:, [1, 1]]))

    torch.manual_seed(0)
    features = policy.senses(moving, AugmentConfig(history_dropout=0.3))
    dropped = (features == at_rest).flatten(1).all(dim=1)
    assert 15 < dropped.sum() < 45
    assert torch.equal(features[~dropped], policy.senses(moving)[~dropped])


def test_the_mixture_takes_each_demonstrated_way_as_often_as_shown_and_never_their_mean():
    torch.manual_seed(0)
    setup = Setup(1, 1, ChunkSpec(length=4, width=2, scaling="standard"), None)
    head = MixtureConfig(width=16, layers=1, components=4).build(setup)
    context = Context(torch.zeros(100, 1, 1), torch.zeros(100, head.task_width))
    ways = torch.where(torch.arange(100) < 70, 1.0, -1.0)[:, None, None].repeat(1, 4, 2)
    real = (torch.arange(4) < 3).expand(100, -1)
    ways[:, 3] = 100 * torch.randn(100, 2)
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 200)
    for _ in range(200):
        optimizer.zero_grad()
        head.loss(context, Targets(ways, real))["loss"].mean().backward()
        optimizer.step()
        schedule.step()

    noise = (torch.arange(100)[:, None] + 0.5) / 100
    sampled = head.sample(context, noise, Sampler(temperature=1))[:, :3]
    assert ((sampled.abs() - 1).abs().amax(dim=(1, 2)) < 0.1).sum() >= 98
    assert (sampled[:, 0, 0] > 0).sum().item() == pytest.approx(70, abs=5)


@pytest.mark.parametrize("size", [(16, 16), (54, 96), (21, 13)])
def test_the_keypoints_see_every_corner(size):
    torch.manual_seed(0)
    encoder, plain = KeypointConfig().build(size), torch.full((5, 3, *size), 0.5)
    plain[[1, 2, 3, 4], :, [0, 0, -1, -1], [0, -1, 0, -1]] = 1
    features = encoder(plain)

    assert features.shape == (5, encoder.tokens, encoder.width)
    assert (features[1:] != features[0]).flatten(1).any(dim=1).all()


def test_whitening_brings_out_a_speck_of_colour_in_a_grey_scene():
    generator = torch.Generator().manual_seed(0)
    grey = torch.rand(8, 1, 24, 32, generator=generator).repeat(1, 3, 1, 1)
    red = grey.clone()
    red[:, 0, 10:12, 10:12] += 0.3
    torch.manual_seed(0)
    encoder = KeypointConfig().build((24, 32))
    plain = (encoder(red) - encoder(grey)).abs().mean()
    encoder.fit(red)

    assert (encoder(red) - encoder(grey)).abs().mean() > 4 * plain


@pytest.mark.parametrize("exposure", [0.6, 1])
def test_an_object_outweighs_a_cluttered_background_in_any_light(exposure):
    scene = 20 + 200 * torch.rand(1, 24, 32, 3, generator=torch.Generator().manual_seed(0))
    images = scene.repeat(8, 1, 1, 1)
    for number, image in enumerate(images):
        image[3 * number, 3 * number] = 255
    encoder = KeypointConfig().build((24, 32)).eval()
    encoder.fit(images.movedim(-1, 1) / 255)
    before, after = images.mean(dim=3), encoder.foreground(exposure * images).mean(dim=3)

    def prominence(grey):
        return (
            (grey[range(8), range(0, 24, 3), range(0, 24, 3)] - grey.mean()) / grey.std()
        ).mean()

    assert prominence(after) > 3 * prominence(before)


def test_the_first_steps_come_so_many_more_times(tmp_path):
    steps = np.float32(np.arange(15)[:, None])
    episodes = [Recording("Go.", {"hand": steps, "action": steps + 1})] * 2
    write_lerobot(tmp_path / "data", episodes, fps=10, robot_type="line")
    run = train(tmp_path / "data", tmp_path / "run", **QUICK, steps=1, **{"read.state": ["hand"]})
    spec = etude.load(run).spec
    corpus = Corpus([etude.open_dataset(tmp_path / "data")])
    examples = with_starts_repeated(examples_of(corpus, spec, spec.tasks), times=5)
    present = examples.read_batch(examples.order(0).indices(0, 60))["actions"][:, 2, 0]

    assert np.bincount(present.astype(int) - 1).tolist() == [12] * 3 + [2] * 12


def test_a_policy_that_goes_on_at_another_table_subtracts_that_one(tmp_path):
    def trained(name, colour, **flags):
        hand = np.float32(np.arange(6)[:, None])
        columns = {"top": np.full((6, 16, 16, 3), colour, np.uint8), "action": hand}
        write_lerobot(tmp_path / name, [Recording("Go.", columns)] * 2, fps=10, robot_type="line")
        flags |= {"data": tmp_path / name, "out": tmp_path / f"{name}-run", "val_fraction": 0}
        return etude.train_preset("policy-tiny", steps=1, **flags).folder

    moved = etude.load(trained("white", 200, init=str(trained("black", 20))))
    assert moved.senses.cameras[0].background.median.mean() == pytest.approx(200, abs=2)


def test_another_encoder_starts_from_its_own_sizes():
    assert resolve("policy-small", {"senses.encoder": "dinov2"}).senses.encoder == Dinov2Config()
    assert resolve("policy-large", {"senses.encoder": "keypoints"}).senses.encoder.width == 128


def test_a_hand_that_is_off_its_path_is_led_back(tmp_path):
    """Every demonstration goes one way, so chunks relative to the state would run beside it."""
    path = np.float32(np.arange(13)[:, None] * [1, 1])
    episodes = [Recording("Go.", {"hand": path[:-1], "action": path[1:]})] * 4
    write_lerobot(tmp_path / "data", episodes, fps=10, robot_type="line")
    flags = {"read.state": ["hand"], "chunk.length": 4, "chunk.relative_to": "hand", "steps": 150}

    def off_by(recovery):
        given = QUICK | flags | {"augment.recovery": recovery, "augment.state_noise": 0}
        given |= {"senses.differences": 0, "ema.decay": None, "network.architecture": "mlp"}
        run = train(tmp_path / "data", tmp_path / str(recovery), "policy-small", **given)
        return np.diff(etude.load(run).chunk({"hand": [3, 5]})[-1]).item()

    assert abs(off_by(1)) < 0.7 < 1.5 < off_by(0)


def test_the_light_hardly_moves_the_keypoints():
    torch.manual_seed(0)
    encoder, images = KeypointConfig().build((24, 32)), torch.rand(2, 3, 24, 32)
    features = encoder(images)

    change = (encoder(0.6 * images + 0.1) - features).abs().max()
    assert change < 0.05 * (features[0] - features[1]).abs().max()


@pytest.mark.parametrize(("fps", "length"), [(10, 16), (50, 25)])
def test_a_chunk_covers_half_a_second(tmp_path, fps, length):
    data, flags = record_dots(tmp_path / "data", 2, fps), {"read.state": ["hand"], "steps": 1}
    run = train(data, tmp_path / "run", "policy-small", **QUICK, **flags)

    assert etude.load(run).spec.chunk.length == length


def test_the_budget_follows_the_data_and_is_stored_with_the_run(dots, tmp_path):
    flags = {"read.state": ["hand"], "stop_after": 1}
    config = resolve(train(dots, tmp_path, "policy-small", **QUICK, **flags) / "config.yaml")
    family = family_of(config)
    split = open_split(config, family.uses)
    more = replace(split, train=replace(split.train, datasets=[*split.train.datasets] * 100))

    assert config.steps == 1500
    assert family.budget(config, more) == 9000
    assert family.budget(replace(config, cameras=("none",)), more) == 3000
