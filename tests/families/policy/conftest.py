import pytest

from tests.families.policy.reach import record_reach, train


@pytest.fixture(scope="session")
def reach_data(tmp_path_factory):
    return record_reach(tmp_path_factory.mktemp("reach") / "data", ["Go to it.", "Go opposite."])


@pytest.fixture(scope="session")
def reach_run(reach_data):
    return train(reach_data, reach_data.with_name("run"), steps=400, **{"parent.steps": 200})
