"""The losses, beside the reference implementations' values."""

import pytest
import torch
from safetensors.torch import save_file

from etude.errors import ConfigError
from etude.families.tokenizer import adversarial, perceptual
from etude.families.tokenizer.augment import augment, moved_alike
from etude.families.tokenizer.config import AdversarialConfig, PerceptualConfig
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.objective import PatchRecipe, TokenizerRecipe
from etude.families.tokenizer.spec import TokenizerSpec
from etude.nn.perceptual import Lpips
from etude.storage.settings import override
from etude.workflows.importing import import_checkpoint
from etude.workflows.presets import resolve
from tests.families.tokenizer.golden import Golden, lpips_state, synthetic_vgg


def reference_recipe(golden, folder, preset, changes, state=None):
    model = import_checkpoint(golden.write(folder / "theirs", state), folder / "ours")
    config = override(resolve(preset), changes)
    recipe = TokenizerRecipe(model.train().requires_grad_(), config, budget=10)
    if recipe.distance:
        perceptual.load_weights(recipe.distance, config.perceptual, init=folder / "ours")
        recipe.distance.requires_grad_(False)
    return recipe


def untrained(preset, **changes):
    config = override(resolve(preset), changes)
    size = config.size if isinstance(config.size, tuple) else (config.size,) * 2
    shapes = {"network": config.network, "quantizer": config.quantizer}
    return Tokenizer(TokenizerSpec(**shapes, image_size=size, source_size=size)), config


def assert_losses(values, golden, names):
    for ours, theirs in names.items():
        assert values[ours].mean().item() == pytest.approx(golden[theirs].item(), abs=1e-4), ours


def assert_gradients(model, golden, names):
    for ours, theirs in names.items():
        gradient = model.get_parameter(ours).grad
        torch.testing.assert_close(gradient, golden[f"grad.{theirs}"], atol=1e-3, rtol=0)


OUTER_LAYERS = {f"network.{n}": n for n in ("encoder.conv_in.weight", "decoder.conv_out.weight")}


def test_tamings_losses_and_gradients(shared, tmp_path):
    golden = Golden.read(shared, "taming_vqgan")
    state = golden.state | lpips_state(shared, "loss.perceptual_loss.")
    recipe = reference_recipe(
        golden, tmp_path, "tokenizer-base", {"adversarial.weight": 0.8}, state
    )
    model, batch = recipe.model, {"image": golden.images}

    values = recipe(batch, "main", 0)
    values["loss"].mean().backward()
    names = {"loss": "total", "quantizer": "quant", "pixels": "l1", "lpips": "lpips"}
    names |= {"adversarial": "g", "adversarial_weight": "d_weight"}
    assert_losses(values, golden, {ours: f"loss.{theirs}" for ours, theirs in names.items()})
    codebook = {"quantizer.codebook.weight": "quantize.embedding.weight"}
    assert_gradients(model, golden, OUTER_LAYERS | codebook)

    model.zero_grad()
    values = recipe(batch, "discriminator", 0)
    values["loss"].mean().backward()
    assert_losses(values, golden, {"loss": "loss.disc_hinge"})
    first = "discriminator.main.0.weight"
    assert_gradients(model, golden, {first: f"loss.{first}"})
    scores = model.discriminator(model.network.planes(golden.images / 255))
    torch.testing.assert_close(scores, golden["out.logits_real"], atol=1e-4, rtol=0)


def test_tamings_other_options(shared, tmp_path):
    golden = Golden.read(shared, "taming_vqgan")
    changes = {"adversarial": {"weight": 0.8, "loss": "vanilla"}, "perceptual.kind": "none"}
    recipe = reference_recipe(golden, tmp_path, "tokenizer-base", changes)
    batch = {"image": golden.images}

    names = {"loss": "loss.total_no_lpips", "adversarial_weight": "loss.d_weight_no_lpips"}
    assert_losses(recipe(batch, "main", 0), golden, names)
    assert_losses(recipe(batch, "discriminator", 0), golden, {"loss": "loss.disc_vanilla"})


def test_the_losses_and_gradients_of_iris(shared, tmp_path):
    golden = Golden.read(shared, "iris_tokenizer")
    state = golden.state | lpips_state(shared, "lpips.")
    recipe = reference_recipe(golden, tmp_path, "tokenizer-iris", {}, state)

    values = recipe({"image": golden.images}, "main", 0)
    values["loss"].mean().backward()
    names = {"loss": "loss.total", "quantizer": "loss.commitment_loss"}
    names |= {"pixels": "loss.reconstruction_loss", "lpips": "loss.perceptual_loss"}
    assert_losses(values, golden, names)
    codebook = {"quantizer.codebook.weight": "embedding.weight"}
    assert_gradients(recipe.model, golden, OUTER_LAYERS | codebook)


@pytest.mark.parametrize("name", ["muse_vqgan", "diffusers_vqmodel"])
def test_the_quantiser_loss_of_the_others(name, shared, tmp_path):
    golden = Golden.read(shared, name)
    recipe = reference_recipe(golden, tmp_path, "tokenizer-base", {"perceptual.kind": "none"})
    assert_losses(recipe({"image": golden.images}, "main", 0), golden, {"quantizer": "loss.quant"})


@pytest.mark.parametrize(
    ("preset", "count"), [("tokenizer-base", 146_244_675), ("tokenizer-iris", 70_631_555)]
)
def test_the_reference_presets_have_the_published_sizes(preset, count):
    with torch.device("meta"):
        model, _ = untrained(preset)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@pytest.fixture(scope="module")
def lpips(tmp_path_factory):
    """With a local trunk, and the heads from a package."""
    pytest.importorskip("torchmetrics")
    trunk, distance = tmp_path_factory.mktemp("vgg") / "vgg16.safetensors", Lpips()
    save_file(synthetic_vgg() | {"head.fc.bias": torch.ones(1)}, trunk)
    perceptual.load_weights(distance, PerceptualConfig(kind="lpips", trunk=str(trunk)), None)
    return distance.requires_grad_(False)


def test_lpips_matches_its_publishers(lpips, shared):
    golden = Golden.read(shared, "lpips_vgg")
    distance = lpips.train()(*(golden[key].movedim(1, -1) / 255 for key in ("in.a", "in.b")))
    torch.testing.assert_close(distance, golden["out.distance"], atol=1e-4, rtol=0)


def test_lpips_has_a_gradient_where_all_features_vanish():
    distance, images = Lpips(), torch.zeros(1, 16, 16, 3, requires_grad=True)
    torch.nn.init.constant_(distance.features[28].bias, -100)
    torch.nn.init.ones_(distance.heads[4])
    with torch.autocast("cpu", torch.bfloat16):
        distance(images, images.detach() + 1).backward()
    assert images.grad.isfinite().all()


@pytest.mark.parametrize("kind", ["lpips", "resnet18"])
def test_another_trunk_is_never_taken_instead(kind, tmp_path):
    save_file({"features.0.weight": torch.ones(8, 3, 3, 3)}, tmp_path / "other.safetensors")
    for trunk, message in {"other.safetensors": "holds no", "absent": "needs its"}.items():
        config = PerceptualConfig(kind=kind, trunk=str(tmp_path / trunk))
        with pytest.raises(ConfigError, match=message):
            perceptual.load_weights(perceptual.DISTANCES[kind](), config, None)


def test_the_patch_networks_last_gradient_is_autograds():
    network = untrained("tokenizer-tiny")[0].network
    features, upstream = torch.randn(2, 4, 4, 32), torch.randn(2, 32, 32, 3)
    network.paint(features).backward(upstream)
    torch.testing.assert_close(
        network.last_gradient(features, upstream), network.decoder[-1].weight.grad
    )


@pytest.mark.parametrize(("context", "encoder_context"), [(0, 0), (1, 0), (2, 1)])
def test_drawing_every_patch_is_the_same_as_taking_whole_images(context, encoder_context):
    network = {"context": context, "encoder_context": encoder_context, "dropout": 0}
    changes = {"network": network | {"positions": not context}, "patches": 16}
    model, config = untrained("tokenizer-tiny", code_noise=0, colour_jitter=0, **changes)
    torch.nn.init.normal_(model.network.decoder[-1].weight, std=0.1)
    images = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8)
    images[:, :16] = images[0, :16]
    model.network.backdrop.copy_(images[0] / 255)

    def gradients(kind):
        loss = kind(model, config, budget=1)({"image": images}, "main", 0)["loss"]
        return loss, torch.autograd.grad(loss.sum(), list(model.parameters()))

    torch.testing.assert_close(gradients(PatchRecipe), gradients(TokenizerRecipe))


def test_the_discriminator_warms_up_and_is_then_ramped_in():
    config = AdversarialConfig(weight=1, start=0.5, warmup=3, ramp=0.2)
    timetable = adversarial.Timetable(config, budget=20)
    assert timetable.first_step == 7
    assert [timetable.strength(step) for step in range(9, 15)] == [0, 0.25, 0.5, 0.75, 1, 1]


def test_crops_and_flips_cover_the_image_and_keep_its_pixels():
    config = override(resolve("tokenizer-gan-tiny"), {"crop": 2, "colour_jitter": 0})
    image = torch.arange(3 * 4 * 3.0).view(3, 4, 3)
    torch.manual_seed(0)
    seen = {tuple(crop.flatten().tolist()) for crop in augment(image.expand(200, 3, 4, 3), config)}

    crops = [image[y : y + 2, x : x + 2] for y in range(2) for x in range(3)]
    assert seen == {tuple(c.flatten().tolist()) for crop in crops for c in (crop, crop.flip(1))}


def test_a_moved_scene_stays_on_its_backdrop():
    backdrop = torch.rand(8, 16, 3)
    moves = [moved_alike(backdrop.expand(2, 8, 16, 3), backdrop, reach=4) for _ in range(40)]
    assert all(torch.equal(images[1], moved) for images, moved in moves)
    assert {moved.shape[:2] for _, moved in moves} == {(8, 16), (16, 8)}


def test_encoding_the_backdrop_once_changes_no_latent():
    network = untrained("tokenizer-tiny", network={"encoder_context": 1})[0].network.eval()
    images = network.backdrop.repeat(2, 1, 1, 1)
    images[0, :9, :3], images[1, 30:, 20:] = 0.9, 0.1

    shared = network.encode_patches(network.cut(images - network.backdrop))
    shared = shared - network.encode_patches(torch.zeros(192))
    mixed = network.mix(shared.movedim(-1, 1)).movedim(1, -1)
    torch.testing.assert_close(network.encode(images), mixed)
