import gc
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

# Tests run side by side, and OpenMP threads that share a core spin against each other.
os.environ["OMP_NUM_THREADS"] = "1"
# With torch loaded, each full collection walks a million objects.
gc.set_threshold(50_000, 20)


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ETUDE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def no_charts():
    """Drawing them would take longer than tiny runs do. A test that wants them takes `charts`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("etude.report.page.draw_charts", lambda rows: [])
        yield


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a power cut would show the difference. Processes that tests start still wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.fsync", lambda descriptor: None)
        yield


@pytest.fixture
def charts(monkeypatch):
    from etude.report.curves import draw_charts

    monkeypatch.setattr("etude.report.page.draw_charts", draw_charts)


@pytest.fixture(scope="session")
def shared():
    """The folder of public sample data and golden files."""
    default = Path(__file__).parents[2] / "shared"
    folder = Path(os.environ.get("ETUDE_TEST_DATA", default))
    if not (folder / "data").is_dir():
        reason = f"no sample data at {folder}; set ETUDE_TEST_DATA"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder


@pytest.fixture(scope="session")
def data_root(tmp_path_factory):
    """Where `stand_ins` keeps what it makes."""
    return tmp_path_factory.mktemp("stand-ins")


@pytest.fixture(scope="session")
def push_data(tmp_path_factory):
    from etude import collect_episodes

    folder = tmp_path_factory.mktemp("push") / "data"
    collect_episodes("push", folder, count=8)
    return folder


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""
    from etude.cli.main import main
    from etude.engine.tracking.logs import Terminal

    def run(*args):
        capsys.readouterr()
        # pytest has set up logging, so the command would leave printing to it.
        logger, terminal = logging.getLogger("etude"), Terminal()
        logger.addHandler(terminal)
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        finally:
            logger.removeHandler(terminal)
        return Outcome(code, *capsys.readouterr())

    return run


def pytest_collection_modifyitems(items):
    """The longest files go first, so that neither worker is left with one at the end."""
    longest = ("test_tiny_presets", "test_failures", "test_docs", "test_scaling", "test_devices")
    longest += ("test_demo", "test_base_presets", "test_ranking", "test_plugin", "test_windows")
    items.sort(key=lambda item: item.path.stem not in longest)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
