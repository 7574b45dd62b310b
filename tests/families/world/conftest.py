import pytest

from tests.families.world.lamp import TOKENS, record_lamp, train


@pytest.fixture(scope="session")
def lamp_data(tmp_path_factory):
    return record_lamp(tmp_path_factory.mktemp("lamp") / "data")


@pytest.fixture(scope="session")
def lamp_run(lamp_data):
    """Latent regression, with every head that has labels."""
    heads = ["state", "reward", "success"]
    return train(lamp_data, lamp_data.with_name("run"), steps=150, lr=0.01, heads=heads)


@pytest.fixture(scope="session")
def tokens_run(lamp_data, lamp_run):
    out = lamp_data.with_name("tokens")
    return train(lamp_data, out, TOKENS, steps=150, lr=0.01, tokenizer=str(lamp_run))


@pytest.fixture(params=["lamp_run", "tokens_run"])
def either_run(request):
    return request.getfixturevalue(request.param)
