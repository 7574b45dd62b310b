import shutil

import numpy as np
import pytest
import torch

import etude
from etude.data.recording import Recording, write_lerobot
from etude.families.policy import text
from etude.families.policy.agent import PolicyAgent
from etude.families.policy.augment import augment
from etude.families.policy.config import QUEST_AUGMENT, AugmentConfig
from etude.families.policy.observation_encoder import Differences, Inputs, Motion
from etude.sim.rollout import rollout
from etude.sim.simulators import Simulators
from etude.sim.tasks import find_tasks
from etude.workflows.presets import resolve
from tests.engine.recipes import assert_same_run
from tests.families.policy.reach import STATE, record_reach, success, train

AT = {"hand": [420.0, 580.0], "mark": [570.0, 450.0]}
BRIEF = {"steps": 4, "parent.steps": 4}
QUEST = {
    "network": {"architecture": "transformer", "attention_heads": 2, "components": 0, "layers": 2},
    "parent.network": {"architecture": "transformer", "tokens": 4, "dropout": 0.3},
    "parent.quantizer.levels": [5, 4],
}


def changed(before, after):
    old, new = (etude.load(run / "model", "cpu").state_dict() for run in (before, after))
    return {name for name in old if not torch.equal(old[name], new[name])}


@pytest.fixture(scope="module")
def new_data(tmp_path_factory):
    return record_reach(tmp_path_factory.mktemp("new") / "data", ["Go beyond."], count=12)


@pytest.fixture(scope="module")
def quest_run(reach_data, tmp_path_factory):
    return train(reach_data, tmp_path_factory.mktemp("quest"), **BRIEF, **QUEST)


def test_a_few_demonstrations_teach_a_new_task_beyond_the_old_range(reach_run, new_data, tmp_path):
    changes = {"init": str(reach_run), "steps": 200, "lr": 5e-3, "batch_size": 32}
    policy = etude.load(train(new_data, tmp_path, "policy-fewshot", **changes), "cpu")

    assert policy.spec.tasks == ("Go beyond.",)
    with pytest.raises(etude.EtudeError, match="fine-tuned without 'go to it'"):
        policy.chunk(AT, "go to it")
    assert policy.chunk({"hand": [680, 680], "mark": [590, 590]}, "Go beyond.")[-1, 0] > 720
    assert not any(name.startswith("skills") for name in changed(reach_run, tmp_path))


def test_old_tasks_whose_data_comes_too_keep_their_rows(reach_run, tmp_path):
    data = record_reach(tmp_path / "data", ["Go beyond.", "Go opposite."], count=2)
    run = train(
        data, tmp_path / "run", "policy-fewshot", init=str(reach_run / "model"), steps=1, lr=1e-9
    )
    old, new = (etude.load(each, "cpu") for each in (reach_run / "model", run))

    assert (new.spec.tasks, new.spec.forgotten) == (("Go beyond.", "Go opposite."), ("Go to it.",))
    torch.testing.assert_close(new.tasks.table.weight[1], old.tasks.table.weight[1])


def test_the_decoder_loss_trains_the_decoders_layers_alone_and_resumes(
    quest_run, new_data, tmp_path
):
    start = shutil.copytree(quest_run / "model", tmp_path / "start")
    changes = {"init": str(start), "steps": 4, "decoder_loss": 10, "batch_size": 8}
    changes["val_fraction"] = 0.2
    train(new_data, tmp_path / "straight", "policy-fewshot", **changes)
    train(new_data, tmp_path / "paused", "policy-fewshot", stop_after=2, **changes)
    shutil.rmtree(start)
    train(new_data, tmp_path / "paused", "policy-fewshot", **changes)

    assert_same_run(tmp_path / "straight", tmp_path / "paused")
    moved = {name for name in changed(quest_run, tmp_path / "paused") if name.startswith("skills")}
    assert resolve(str(tmp_path / "paused/config.yaml")).augment == QUEST_AUGMENT
    assert {".".join(name.split(".")[:3]) for name in moved} == {"skills.network.decoder"}


def test_the_cache_changes_no_token(quest_run):
    policy = etude.load(quest_run, "cpu")
    inputs = Inputs([], 500 + 50 * torch.randn(6, 1, 4), torch.arange(6) % 2)
    context = policy.context(inputs)
    tokens = policy.network.generate(context, torch.zeros(6, 4), policy.sampler)

    whole = policy.network(context, tokens)
    assert torch.equal(whole.argmax(dim=2), tokens)


def test_the_frozen_skills_stay_as_they_were_trained(quest_run):
    alone, within = etude.load(quest_run / "skills", "cpu"), etude.load(quest_run, "cpu").skills

    torch.testing.assert_close(within.state_dict(), alone.state_dict(), rtol=0, atol=0)


def test_the_baseline_needs_no_skills_and_takes_new_tasks_too(new_data, tmp_path):
    # Episodes are short, since a regression to the median of mostly idle steps stands still.
    data = record_reach(tmp_path / "data", ["Go to it.", "Go opposite."], count=60, steps=6)
    small = {"network.width": 32, "network.layers": 1, "batch_size": 64, "lr": 0.01}
    small |= {"senses.history": 1, "augment.state_noise": 0, "chunk.length": 8}
    run = train(data, tmp_path / "mlp", "policy-mlp", steps=400, **small)
    more = train(new_data, tmp_path / "more", "policy-fewshot", init=str(run), steps=2)

    assert not (run / "skills").exists()
    assert success(etude.load(run), "Go opposite.", 10) >= 0.8
    assert etude.load(more).act(AT, "Go beyond.").shape == (3,)


@pytest.mark.parametrize("flag", ["init", "skills"])
def test_an_action_that_could_never_be_given_is_refused(reach_run, flag, tmp_path):
    steps = {key: np.full((9, 2), 500, np.float32) for key in STATE}
    episode = Recording("Go to it.", steps | {"action": np.float32([[500, 500, 8]] * 9)})
    write_lerobot(tmp_path / "data", [episode], fps=10, robot_type="reach")

    with pytest.raises(etude.EtudeError, match="dimension 2 was always 7"):
        train(tmp_path / "data", tmp_path / "run", val_fraction=0, **{flag: str(reach_run)})


def test_init_brings_its_flip_unless_another_is_given(push_data, tmp_path):
    read = {"read.state": [], "val_fraction": 0, "steps": 1}
    start = train(push_data, tmp_path / "a", "policy-mlp", **read, **{"read.flip": "vertical"})
    more = train(push_data, tmp_path / "b", "policy-fewshot", init=str(start), **read)
    upright = train(
        push_data,
        tmp_path / "d",
        "policy-fewshot",
        init=str(start),
        **read,
        **{"read.flip": "none"},
    )

    assert [etude.load(run).spec.flip for run in (more, upright)] == ["vertical", "none"]
    with pytest.raises(etude.EtudeError, match="Leave out --cameras"):
        train(
            push_data, tmp_path / "c", "policy-fewshot", init=str(start), cameras=["none"], **read
        )


def test_vq_skills_serve_a_policy(reach_data, tmp_path):
    vq = {"parent.quantizer": {"method": "vq", "codes": 32}}
    policy = etude.load(train(reach_data, tmp_path, **BRIEF, **vq))

    assert policy.network.distribution.size == 32
    assert np.isfinite(policy.act(AT, "Go to it.")).all()


def test_a_pretrained_image_encoder_starts_from_its_weights_and_is_stored_whole(
    push_data, tmp_path
):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    theirs = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, patch_size=14))
    theirs.save_pretrained(tmp_path / "dino")
    encoder = {"architecture": "dinov2", "name": str(tmp_path / "dino"), "width": 16, "layers": 1}
    flags = {"read.state": [], "steps": 1, "val_fraction": 0, "lr": 1e-9, "senses.encoder": encoder}
    with pytest.raises(etude.EtudeError, match="has attention_heads 2, positions 2"):
        train(
            push_data,
            tmp_path / "run",
            "policy-mlp",
            **flags | {"senses.encoder.attention_heads": 4},
        )
    encoder |= {"attention_heads": 2, "positions": 2}
    run = train(push_data, tmp_path / "run", "policy-mlp", **flags)
    shutil.rmtree(tmp_path / "dino")

    ours = etude.load(run, "cpu").senses.cameras[0].dinov2
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """A whole CLIP as the hub stores it, but tiny and random."""
    import tokenizers
    import transformers

    folder = tmp_path_factory.mktemp("clip")
    words = ["?", "Go", "to", "it", "opposite", "beyond", "elsewhere", "."]
    split = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(words)}, "?")
    )
    split.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=split).save_pretrained(folder)
    size = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    size["num_hidden_layers"] = 1
    ends = {"vocab_size": 8, "bos_token_id": 1, "eos_token_id": 7}
    config = transformers.CLIPConfig(text_config=size | ends, vision_config=size, projection_dim=6)
    model = transformers.CLIPModel(config).eval()
    model.save_pretrained(folder)
    return folder, model


def test_known_texts_need_no_encoder_and_new_ones_do(clip, reach_data, tmp_path):
    encoder = shutil.copytree(clip[0], tmp_path / "clip")
    run = train(reach_data, tmp_path / "run", text_encoder=str(encoder), **BRIEF)
    both = record_reach(tmp_path / "data", ["Go beyond.", "Go opposite."], count=2)
    more = train(both, tmp_path / "more", "policy-fewshot", init=str(run), steps=1)
    policy = etude.load(more, "cpu")
    theirs = clip[1].text_model(input_ids=torch.tensor([[1, 5, 7]])).pooler_output

    torch.testing.assert_close(policy.tasks.texts[0], clip[1].text_projection(theirs)[0])
    assert torch.equal(policy.tasks.texts[1], etude.load(run, "cpu").tasks.texts[1])
    with pytest.raises(etude.EtudeError, match="fine-tuned without"):
        policy.act(AT, "Go to it.")
    assert policy.act(AT, "Go elsewhere.").shape == (3,)

    shutil.rmtree(encoder)
    text._loaded.cache_clear()
    assert policy.act(AT, "Go beyond.").shape == (3,)
    with pytest.raises(etude.EtudeError, match="Cannot load the text encoder"):
        policy.act(AT, "Go.  Go.")


def test_a_text_policy_of_one_task_takes_other_words_only_from_a_simulator(
    clip, new_data, tmp_path
):
    plain = {"text_encoder": str(clip[0]), "steps": 2, "network.width": 16}
    policy = etude.load(train(new_data, tmp_path, "policy-mlp", **plain), "cpu")
    simulators = Simulators(find_tasks("Reach-v0"), 1, "scoring")
    [episode] = rollout(simulators, PolicyAgent(policy), max_steps=1, record=True)

    own = policy.chunk(episode.observations[0], "Go beyond.")
    np.testing.assert_allclose(episode.actions[0], own[0], atol=1e-3)
    with pytest.raises(etude.EtudeError, match=r"knows only 'Go beyond\.', not 'Go to it\.'"):
        policy.chunk(AT, "Go to it.")
    policy.tasks.ignore_prompts = True
    np.testing.assert_array_equal(policy.chunk(episode.observations[0], "Go to it."), own)


@pytest.mark.parametrize("name", ["gr1_sim_v20", "franka_stack_hdf5"])
def test_it_trains_on_public_data_and_keeps_constant_dimensions(shared, name, tmp_path):
    data = shared / "data" / name
    picked = {"pick.episodes": [episode.id for episode in etude.open_dataset(data)][:2]}
    run = train(data, tmp_path, **BRIEF, **picked, **{"read.state": []})
    policy, episode = etude.load(run), etude.open_dataset(data)[0]
    chunk = policy.chunk({key: episode[key][9] for key in episode.columns}, policy.spec.tasks[0])

    constant = policy.demonstrated.constant.numpy()
    assert np.isfinite(chunk).all()
    assert constant.sum() >= (25 if name == "gr1_sim_v20" else 0)
    np.testing.assert_allclose(chunk[:, constant], episode.actions[:8, constant], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("policy-fewshot", "--init"),
        ("policy-tiny --cameras tpo", "no camera 'tpo'"),
        ("policy-tiny --rollouts.env Reach-v0", "needs the camera observation.images.top"),
        ("policy-tiny --rollouts.env psuh", "Did you mean push?"),
        ("policy-tiny --chunk.relative-to hand", "must be a state key"),
        ("policy-skills --network.components 0", "fewer levels"),
        ("policy-mlp --decoder-loss 1", "no skills"),
        ("policy-skills --chunk.length 8", "--parent.chunk"),
        ("policy-small --parent.chunk.length 8", "policy-skills"),
        ("policy-mlp --acting.temperature 1", "does nothing"),
        ("policy-mlp --parent.steps 1", "no skills"),
        ("policy-mlp --network.components 1", "no setting network.components"),
        ("policy-small --network.attention-heads 2", "no setting network.attention_heads"),
        ("policy-skills --skills any --parent.chunk.length 8", "bring their own"),
        ("policy-small --senses.encoder.registers 2", "no setting senses.encoder.registers"),
        ("skills-small --quantizer.codes 64", "does nothing"),
        ("skills-base --chunk.length 24", "power of 2"),
    ],
)
def test_a_mistake_is_found_before_anything_is_trained(cli, push_data, tmp_path, flags, message):
    result = cli("train", *flags.split(), "--data", push_data, "--out", tmp_path / "run")

    assert result.code == 2
    assert message in result.err
    assert not (tmp_path / "run").exists()


def test_each_image_draws_its_own_changes():
    torch.manual_seed(0)
    images = torch.randint(256, (1, 8, 8, 3), dtype=torch.uint8).expand(200, -1, -1, -1)
    recoloured = augment(images, AugmentConfig(colour=0.3))
    untouched = (recoloured - images / 255).abs().amax(dim=(1, 2, 3)) < 1e-6

    assert 8 < untouched.sum() < 35
    assert len(recoloured[~untouched].unique(dim=0)) == (~untouched).sum()
    assert len(augment(images, AugmentConfig(shift=1)).unique(dim=0)) == 9


def test_a_shift_is_a_crop_of_the_image_with_its_edges_repeated():
    images = torch.randint(256, (40, 5, 7, 3), dtype=torch.uint8)
    padded = np.pad(images.numpy(), [(0, 0), (2, 2), (2, 2), (0, 0)], "edge") / np.float32(255)

    for shifted, whole in zip(augment(images, AugmentConfig(shift=2)), padded, strict=True):
        crops = (whole[top : top + 5, left : left + 7] for top, left in np.ndindex(5, 5))
        assert any(np.array_equal(shifted, crop) for crop in crops)


def test_differences_pair_what_comes_together():
    torch.manual_seed(0)
    states = torch.rand(1000, 5)
    states[:500, 3] = states[:500, 1] + 0.01 * torch.randn(500)
    states[:, 4] = 2
    differences = Differences(4)
    differences.fit(states, torch.zeros(1000))

    assert differences.pairs.T[differences.gains > 0].tolist() == [[1, 3]]


def test_what_moves_together_within_a_task_comes_before_what_is_constant_in_each():
    torch.manual_seed(0)
    states, tasks = torch.rand(1000, 4), torch.arange(1000) % 4
    states[:, :2] = tasks[:, None]
    states[:500, 3] = states[:500, 2] + 0.01 * torch.randn(500)
    differences = Differences(2)

    differences.fit(states, torch.zeros(1000))
    assert differences.pairs.T.tolist() == [[0, 1], [2, 3]]
    differences.fit(states, tasks)
    assert differences.pairs.T.tolist() == [[2, 3], [0, 1]]


def test_motion_is_in_units_of_a_usual_step_wherever_the_state_is():
    steps = np.random.default_rng(0).normal(size=(1000, 2)) * [1e-3, 10]
    motion = Motion(2)
    motion.fit([steps.cumsum(axis=0)])

    seen = motion(torch.tensor([[[0.0, 500.0], [1e-3, 490.0]]]))
    np.testing.assert_allclose(seen[0, 0], [np.log(2), -np.log(2)], atol=0.05)
