"""Mirroring to a folder, and to an S3 server on loopback that can go down."""

import shutil
import threading

import fsspec
import pytest

import etude
from etude.engine.checkpoints import mirror
from tests.engine.recipes import Points, Regression, assert_same_run, files, run, saved_steps


@pytest.fixture
def s3(monkeypatch):
    """Answers 503 while `s3.down` is set."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    store = create_backend_app("s3")

    def app(request, respond):
        if server.down:
            server.refused.set()
            respond("503 Service Unavailable", [])
            return [b""]
        return store(request, respond)

    server = make_server("127.0.0.1", 0, app, threaded=True)
    server.down, server.refused = False, threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings = {"key": "test", "secret": "test"}
    settings["endpoint_url"] = f"http://127.0.0.1:{server.server_port}"
    # Without retries of boto's and s3fs's, every failure reaches ours.
    settings["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    server.bucket = f"runs-{server.server_port}"
    fsspec.filesystem("s3").mkdir(server.bucket)
    yield server
    server.shutdown()


def test_an_outage_is_retried_and_an_empty_disk_resumes_from_the_mirror(tmp_path, s3, caplog):
    class Outage(Regression):
        def forward(self, batch, phase, step):
            if step == 6:
                assert s3.refused.wait(60)
            s3.down = step < 7
            return super().forward(batch, phase, step)

    settings = {"checkpoints": {"mirror": f"s3://{s3.bucket}/run", "keep_last": 2}}
    run(tmp_path / "lost", Outage, stop_after=9, **settings)
    assert "Cannot write to the mirror" in caplog.text
    assert "has caught up" in caplog.text

    run(tmp_path / "empty", **settings)
    assert "Resuming from step 9" in caplog.text
    run(tmp_path / "straight")
    assert_same_run(tmp_path / "straight", tmp_path / "empty")
    kept = fsspec.filesystem("s3").ls(f"{s3.bucket}/run/checkpoints", refresh=True)
    assert [int(name[-8:]) for name in kept] == [9, 12]


def test_a_mirror_that_stays_down_never_stops_training(tmp_path, s3, caplog, monkeypatch):
    settings = {"checkpoints.mirror": f"s3://{s3.bucket}/run"}
    s3.down = True
    with monkeypatch.context() as patch:
        patch.setattr(mirror, "PATIENCE", 0.5)
        run(tmp_path / "a", **settings)
    assert saved_steps(tmp_path / "a") == [4, 8, 12]
    assert "is behind" in caplog.text

    s3.down = False
    run(tmp_path / "a", **settings)
    caplog.clear()
    run(tmp_path / "b", **settings)
    assert "Training" not in caplog.text
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_half_sent_and_damaged_checkpoints_in_a_mirror_are_passed_over(tmp_path, caplog):
    settings = {"checkpoints.mirror": str(tmp_path / "mirror")}
    run(tmp_path / "a", **settings)
    (tmp_path / "mirror/checkpoints/step-00000012/checksums.json").unlink()
    (tmp_path / "mirror/checkpoints/step-00000008/state.json").write_text("{}")
    run(tmp_path / "b", **settings)
    assert "Resuming from step 4" in caplog.text
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert_same_run(tmp_path / "a", tmp_path / "mirror")


def test_another_runs_mirror_is_neither_used_nor_overwritten(tmp_path, caplog):
    settings = {"checkpoints.mirror": str(tmp_path / "mirror")}
    run(tmp_path / "theirs", **settings)
    before = files(tmp_path / "mirror")
    with pytest.raises(etude.EtudeError, match="--seed: was 0, now 1"):
        run(tmp_path / "ours", seed=1, **settings)
    shutil.rmtree(tmp_path / "ours")

    run(tmp_path / "ours", seed=1, stop_after=4)
    run(tmp_path / "ours", seed=1, **settings)
    assert "holds another run" in caplog.text
    assert files(tmp_path / "mirror") == before


def test_an_extended_run_goes_on_being_mirrored(tmp_path):
    settings = {"out": tmp_path / "a", "batch_size": 8, "lr": 1}
    settings["checkpoints"] = etude.CheckpointConfig(mirror=str(tmp_path / "mirror"))
    etude.train(Regression(), Points(), etude.TrainConfig(steps=2, **settings))
    settings["lr"] = 1.0
    etude.train(Regression(), Points(), etude.TrainConfig(steps=4, extend=True, **settings))
    assert saved_steps(tmp_path / "mirror") == [2, 4]


def test_a_run_that_could_not_look_does_not_overwrite_a_mirror_that_is_ahead(tmp_path, caplog):
    settings = {"checkpoints.mirror": str(tmp_path / "mirror")}
    run(tmp_path / "a", **settings)
    before = files(tmp_path / "mirror")
    run(tmp_path / "b", stop_after=2)
    run(tmp_path / "b", stop_after=5, **settings)
    assert "is ahead, at step 12" in caplog.text
    assert files(tmp_path / "mirror") == before
