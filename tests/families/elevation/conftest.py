import pytest

from etude.families.elevation.config import ViewsConfig
from etude.families.elevation.rendering.collect import write_views
from tests.families.elevation.boxes import train, write_boxes


@pytest.fixture(scope="session")
def box_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    meshes = write_boxes(folder / "meshes", 20)
    plain = {"style": "plain", "elevations": (-30, 80), "threads": 1}
    config = ViewsConfig(out=folder / "data", meshes=meshes, count=400, size=32, **plain)
    write_views(config)
    return config.out


@pytest.fixture(scope="session")
def box_run(box_data):
    budget = {"steps": 200, "batch_size": 32, "microbatch_size": 32, "lr": 0.01, "eval_every": 0}
    shares = {"val_fraction": 0.25, "calibration_fraction": 0.25}
    return train(box_data, box_data.with_name("run"), size=28, **budget, **shares)
