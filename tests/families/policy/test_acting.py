import numpy as np
import pytest
import torch

import etude
from etude.families.policy.examples import Examples, examples_of
from etude.families.policy.heads.distributions import LogisticMixture
from etude.families.policy.observations import Seen
from etude.nn.fsq import PublishedFSQ
from etude.nn.sampling import Sampler
from etude.workflows.evaluation import evaluation_data
from tests.families.policy.reach import success, train

AT = {"hand": [420.0, 580.0], "mark": [570.0, 450.0], "prompt": "Go to it."}


@pytest.fixture
def policy(reach_run):
    return etude.load(reach_run, "cpu")


@pytest.mark.parametrize("task", ["Go to it.", "Go opposite."])
def test_it_learns_each_task_from_its_prompt(policy, task):
    assert success(policy, task) >= 0.8


def test_target_positions_are_found_to_be_relative_to_the_hand(policy):
    assert policy.spec.chunk.anchors == (0, 1, -1)


def test_it_executes_the_start_of_a_chunk_and_then_plans_again(policy):
    elsewhere = AT | {"hand": [590.0, 410.0]}
    actions = [policy.act(AT), *(policy.act(elsewhere) for _ in range(policy.execute))]

    np.testing.assert_array_equal(actions[:-1], policy.chunk(AT)[: policy.execute])
    np.testing.assert_array_equal(actions[-1], policy.chunk(elsewhere)[0])


def test_a_reset_or_a_new_prompt_drops_what_was_planned(policy):
    first = policy.act(AT)
    policy.reset()

    np.testing.assert_array_equal(policy.act(AT), first)
    np.testing.assert_array_equal(
        policy.act(AT, "go  OPPOSITE"), policy.chunk(AT, "Go opposite.")[0]
    )


def test_a_batch_gives_each_observation_its_own_chunk(policy):
    observations = [AT, AT | {"prompt": "Go opposite."}, AT | {"mark": (400, 400)}]

    alone = [policy.chunk(observation) for observation in observations]
    np.testing.assert_allclose(policy.chunks(observations), alone, atol=1e-3)


def test_actions_stay_in_the_demonstrated_range(policy, reach_data):
    shown = np.concatenate([episode.actions for episode in etude.open_dataset(reach_data)])
    chunk = policy.chunk(AT | {"hand": [5000.0, -5000.0]})

    assert (chunk >= shown.min(axis=0)).all()
    assert (chunk <= shown.max(axis=0)).all()
    assert (chunk[:, 2] == 7).all()


def test_a_seed_decides_the_samples(policy):
    policy.sampler = Sampler(temperature=50)

    def sampled(seed):
        policy.reset(seed)
        return np.array([policy.act(AT) for _ in range(24)])

    np.testing.assert_array_equal(sampled(1), sampled(1))
    assert (sampled(1) != sampled(2)).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hand": None}, "no key 'hand'"),
        ({"hand": [1.0, 2.0, 3.0]}, "hand must be 2 numbers"),
        ({"hand": np.zeros((2, 2))}, "hand has 2 steps"),
        ({"mark": [np.nan, 1.0]}, "mark must be finite"),
        ({"mark": "here"}, "mark must be numbers"),
        ({"prompt": None}, "Give a `prompt`"),
        ({"prompt": "Go oposite."}, "Did you mean Go opposite"),
        ({"prompt": 3}, "must be text"),
    ],
)
def test_a_bad_observation_is_refused_by_its_key(policy, change, message):
    with pytest.raises(etude.EtudeError, match=message):
        policy.act({key: value for key, value in (AT | change).items() if value is not None})


def test_raw_observations_become_what_training_saw(shared, tmp_path):
    """With cameras of two sizes, a history, a mirrored and renamed camera, and part of a key."""
    data, wrist = shared / "data/generated_v30_images", "observation.images.wrist"
    reading = {"flip": "both", "rename": {wrist: "hand"}, "state": ["observation.state[1:2]"]}
    changes = {f"read.{name}": value for name, value in reading.items()}
    changes |= {"senses.history": 3, "steps": 2, "parent.steps": 2}
    policy = etude.load(train(data, tmp_path, **changes), "cpu")
    corpus = evaluation_data(policy, [])
    examples = examples_of(corpus, policy.spec, policy.spec.tasks)
    episode = etude.open_dataset(data)[int(corpus.datasets[0][0].id)]
    keys = ["observation.images.front", wrist, "observation.state", "task"]
    assert [camera.size for camera in policy.spec.cameras.values()] == [(32, 32), (19, 32)]

    policy.execute = 1
    for step in range(5):
        batch = {k: torch.tensor(v)[None] for k, v in examples[step].items()}
        inputs = Examples.of(batch, policy.spec).inputs
        action = policy.act({key: episode[key][step] for key in keys})
        np.testing.assert_array_equal(action, policy(inputs, torch.zeros(1, 2))[0, 0])

    stacked = Seen.of({key: episode[key][2:5] for key in keys[:3]}, policy.spec)
    np.testing.assert_array_equal(stacked.frames[1], inputs.frames[1][0])
    np.testing.assert_array_equal(stacked.state, inputs.state[0])


@pytest.mark.parametrize("levels", [(8, 5, 3), (4, 4, 7)])
def test_the_mixture_is_a_distribution_over_all_tokens(levels):
    torch.manual_seed(0)
    quantizer = PublishedFSQ(levels)
    head = LogisticMixture(3, quantizer)
    tokens = torch.arange(quantizer.vocabulary)
    outputs = 2 * torch.randn(5, 1, head.size).expand(-1, len(tokens), -1)

    probabilities = (-head.nll(outputs, tokens.expand(5, -1))).exp()
    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_takes_tensors_that_need_gradients(policy, dtype):
    at = {"hand": [420.0, 580.0], "mark": [572.0, 452.0]}  # Exact in bfloat16.
    tensors = {key: torch.tensor(v, dtype=dtype, requires_grad=True) for key, v in at.items()}

    np.testing.assert_array_equal(
        policy.act(tensors, "Go to it."), policy.chunk(at, "Go to it.")[0]
    )
