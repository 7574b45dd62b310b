"""The autoregressive model against outputs of IRIS itself, reached through `etude import`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import etude
from etude.cli.main import main
from etude.engine.step.objective import averages, sums_of
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.spec import PatchNetworkConfig, QuantizerConfig, TokenizerSpec
from etude.families.world.config import ActionSpace, WorldSpec
from etude.families.world.model import WorldModel
from etude.families.world.recipe import WorldRecipe
from etude.storage.models import write_model
from etude.workflows.presets import resolve


def under(prefix, tensors):
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def save_tokenizer(folder, codes=19, side=16):
    quantizer = QuantizerConfig(method="vq", codes=codes)
    sizes = {"image_size": (side, side), "source_size": (side, side)}
    model = Tokenizer(
        TokenizerSpec(network=PatchNetworkConfig(width=8), quantizer=quantizer, **sizes)
    )
    folder.mkdir()
    write_model(folder, model.state_dict(), model.describe(), step=0)
    return folder


@pytest.fixture(scope="module")
def golden(shared):
    return load_file(shared / "golden/iris_world_model.safetensors")


@pytest.fixture(scope="module")
def model(golden, tmp_path_factory):
    root = tmp_path_factory.mktemp("iris")
    torch.save(prefixed("_orig_mod.module.", under("state.", golden)), root / "world.pt")
    flags = ["--tokenizer", save_tokenizer(root / "tokenizer"), "--out", root / "model"]
    assert main(["import", *map(str, [root / "world.pt", *flags])]) == 0
    return etude.load(root / "model", "cpu")


@pytest.fixture(scope="module")
def inputs(golden):
    return golden["in.obs_tokens"].unflatten(2, (1, 2, 2)), golden["in.actions"][..., None]


def batch_of(golden):
    labels = {"reward": golden["in.rewards"], "end": golden["in.ends"].float()}
    tokens = golden["in.obs_tokens"].unflatten(2, (2, 2))
    return {
        "tokens 0": tokens,
        "actions": golden["in.actions"],
        "mask": golden["in.mask_padding"],
        **labels,
    }


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_logits_match(model, golden, inputs):
    logits, summary = model.network(*inputs)
    close(logits, golden["out.logits_observations"][:, :-1])
    close(summary, golden["out.hidden"][:, 4::5])
    close(model.heads.networks["reward_sign"](summary), golden["out.logits_rewards"])
    close(model.heads.networks["end"](summary), golden["out.logits_ends"])


def test_losses_and_gradients_match(model, golden):
    recipe = WorldRecipe(WorldModel(model.spec), resolve("world-base"), 1, 8).eval()
    recipe.model.load_state_dict(model.state_dict())
    values, counts = recipe(batch_of(golden), "main", 0), recipe.counts(batch_of(golden))
    losses = {name: values[name].sum() / count for name, count in counts.items()}
    for ours, theirs in {"tokens": "obs", "reward_sign": "rewards", "end": "ends"}.items():
        close(losses[ours], golden[f"loss.{theirs}"])
    total = averages([sums_of(values, counts, 3)], counts, 3)["loss"]
    close(total.float(), golden["loss.total"])

    sum(losses.values()).backward()
    network = recipe.model.network
    close(network.position.weight.grad, golden["grad.pos_emb.weight"])
    close(network.actions.embed.weight.grad, golden["grad.embedder.embedding_tables.0.weight"])


def test_nothing_but_padding_gives_a_loss_of_zero(model, golden):
    recipe = WorldRecipe(model, resolve("world-base"), 1, 8).eval()
    batch = batch_of(golden) | {"mask": torch.zeros(3, 4, dtype=torch.bool)}
    counts = recipe.counts(batch)
    assert averages([sums_of(recipe(batch, "main", 0), counts, 3)], counts, 3)["loss"] == 0


def test_the_greedy_rollout_matches(model, golden, inputs):
    tokens, actions = inputs
    frames = model.network.greedy(tokens[:, :1], actions[:, :3])
    assert torch.equal(frames.flatten(2), golden["out.greedy_rollout"])


@pytest.mark.parametrize("prompted", [1, 2, 3, 6])
def test_cached_logits_are_those_of_a_whole_pass_over_the_sliding_context(model, prompted):
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(19, (2, 12, 1, 2, 2), generator=generator)
    actions = torch.randint(7, (2, 12, 1), generator=generator)
    memory = model.network.begin(tokens[:, :prompted], actions[:, : prompted - 1])
    first = max(0, prompted - 3)
    for time in range(prompted, 12):
        cached = []

        def teach(logits, noise, time=time, cached=cached):
            cached.append(logits)
            return tokens[:, time].flatten(1)[:, len(cached) - 1]

        model.network.advance(memory, actions[:, time - 1], teach, torch.zeros(2, 5))
        first = time - 2 if time - first == 4 else first  # A full context keeps its later half.
        logits, _ = model.network(tokens[:, first : time + 1], actions[:, first : time + 1])
        close(torch.stack(cached, dim=1), logits[:, -4:])


@pytest.mark.parametrize("place", [1, 3, 4, 10, 14])
def test_changing_a_later_token_changes_no_earlier_prediction(model, inputs, place):
    tokens, actions = inputs
    changed = tokens.clone()
    changed.flatten(1)[:, place] = (changed.flatten(1)[:, place] + 1) % 19
    differs = (model.network(tokens, actions)[0] != model.network(changed, actions)[0]).any(dim=2)
    # Row i predicts token i + 1, so the changed token's own prediction is the last to stay.
    assert differs.all(dim=0).tolist() == [False] * place + [True] * (15 - place)
    assert not differs[:, :place].any()


def test_world_base_has_the_reference_size():
    config = resolve("world-base")
    sizes = dict.fromkeys(("image_size", "source_size"), config.parent.size)
    tokenizer = TokenizerSpec(
        network=config.parent.network, quantizer=config.parent.quantizer, **sizes
    )
    spec = WorldSpec(
        tokenizer=tokenizer,
        network=config.network,
        actions=ActionSpace(discrete=True, size=7),
        cameras=("image",),
        heads=config.heads,
    )
    with torch.device("meta"):
        model = WorldModel(spec)
    parameters = [*model.network.parameters(), *model.heads.parameters()]
    assert sum(parameter.numel() for parameter in parameters) == 8_448_261


@pytest.fixture
def agent(golden, shared):
    """The golden world model, grown by one code to go with the golden tokenizer."""
    world = under("state.", golden)
    head = "head_observations.head_module.2"
    for name in ("embedder.embedding_tables.1.weight", f"{head}.weight", f"{head}.bias"):
        world[name] = torch.cat([world[name], world[name][:1] - 1])
    tokenizer = under("state.", load_file(shared / "golden/iris_tokenizer.safetensors"))
    actor = {"actor_critic.conv1.weight": torch.zeros(2)}
    return prefixed("world_model.", world) | prefixed("tokenizer.", tokenizer) | actor


def test_an_agent_brings_its_tokenizer(cli, agent, model, inputs, tmp_path):
    torch.save(agent, tmp_path / "Breakout.pt")
    assert cli("import", tmp_path / "Breakout.pt", "--out", tmp_path / "model").code == 0
    imported = etude.load(tmp_path / "model", "cpu")
    close(imported.network(*inputs)[0][..., :19], model.network(*inputs)[0])
    assert imported.imagine(np.zeros((1, 20, 20, 3), np.uint8), [0, 6]).shape == (2, 20, 20, 3)


def test_a_model_without_reward_and_end_heads_imports(cli, golden, model, tmp_path):
    state = under("state.", golden)
    bare = {k: v for k, v in state.items() if not k.startswith(("head_rewards", "head_ends"))}
    torch.save(bare, tmp_path / "world.pt")
    flags = ["--tokenizer", save_tokenizer(tmp_path / "tokenizer"), "--heads", 2]
    assert cli("import", tmp_path / "world.pt", "--out", tmp_path / "model", *flags).code == 0
    spec = etude.load(tmp_path / "model").spec
    assert (spec.heads, spec.network) == ((), replace(model.spec.network, attention_heads=2))


def test_what_does_not_match_is_refused(cli, golden, agent, tmp_path):
    state, right = under("state.", golden), save_tokenizer(tmp_path / "right")
    leaking = {"transformer.blocks.0.attn.mask": torch.ones(20, 20)}
    for message, (weights, *flags) in {
        "without its tokenizer": [state],
        "one of 19 codes": [state, "--tokenizer", save_tokenizer(tmp_path / "a", codes=32)],
        "--size 16 16": [state, "--tokenizer", save_tokenizer(tmp_path / "b", side=32)],
        "is not the one in": [agent, "--tokenizer", save_tokenizer(tmp_path / "c", codes=20)],
        "block_causal": [state | leaking, "--tokenizer", right],
        "divisor of the width": [state, "--tokenizer", right, "--heads", 5],
        "variant of IRIS": [state | {"head_value.weight": torch.ones(1)}, "--tokenizer", right],
    }.items():
        torch.save(weights, tmp_path / "world.pt")
        result = cli("import", tmp_path / "world.pt", "--out", tmp_path / "model", *flags)
        assert (result.code, (tmp_path / "model").exists()) == (2, False)
        assert message in result.err
