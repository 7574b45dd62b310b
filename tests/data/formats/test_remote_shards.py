"""Shards on an S3 server and a web server, both on loopback, that also fail and stall."""

import json
import sys
import threading
import time
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch

import etude
from etude.data.config import DataConfig
from etude.data.formats import open_dataset
from etude.data.split import open_corpus
from etude.data.windows import images_of
from etude.errors import ConfigError, DataError, RemoteError
from etude.storage import cache, pinned, remote
from tests.data.shard_writers import numbers_in, one_epoch, write_parquet, write_shard

SHARDS = "s3://bucket/tars/{0..3}.tar"


class Weather:
    """Stands before the S3 server. Each download takes the next of `mishaps`."""

    def __init__(self, app):
        self.app, self.mishaps, self.downloads = app, [], Counter()

    def __call__(self, request, respond):
        if request["REQUEST_METHOD"] != "GET" or "HTTP_RANGE" not in request:
            return self.app(request, respond)
        self.downloads[request["PATH_INFO"]] += 1
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if mishap == "stall":
            time.sleep(3)
        if mishap in ("stall", "fail", "deny"):
            respond("403 Forbidden" if mishap == "deny" else "503 Slow Down", [])
            return [b""]
        body = b"".join(self.app(request, respond))
        return [body[:100] if mishap == "cut" else body]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    import fsspec
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    folder = tmp_path_factory.mktemp("bucket")
    for number in range(4):
        write_shard(folder / f"tars/{number}.tar", range(10 * number, 10 * number + 10))
    write_shard(folder / "zipped.tgz", range(10), "w:gz")
    write_parquet(folder / "rows/train.parquet", range(20), row_group_size=10)
    shards = [{"url": f"tars/{number}.tar", "nsamples": 10} for number in range(4)]
    (folder / "index.json").write_text(json.dumps({"wids_version": 1, "shardlist": shards}))
    (folder / "astray.json").write_text(json.dumps([f"file://{folder}/zipped.tgz"]))

    weather = Weather(create_backend_app("s3"))
    listener = make_server("127.0.0.1", 0, weather, threaded=True)
    threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{listener.server_port}"
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("no_proxy", "127.0.0.1")
        # Without retries of boto's and s3fs's, every mishap reaches ours.
        once = {"retries": {"total_max_attempts": 1}}
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "config_kwargs": once})
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        store, _ = remote.filesystem("s3://bucket")
        store.mkdir("bucket")
        store.put(f"{folder}/", "bucket", recursive=True)
        yield weather
        wait_for_prefetching()
    listener.shutdown()


@pytest.fixture(autouse=True)
def calm(server, tmp_path, monkeypatch):
    wait_for_prefetching()
    server.mishaps.clear()
    server.downloads.clear()
    pinned.release()
    monkeypatch.setenv("ETUDE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(remote, "_FIRST_WAIT", 0.001)
    yield
    wait_for_prefetching()


def wait_for_prefetching():
    for thread in threading.enumerate():
        if thread.name == "prefetch":
            thread.join()


@pytest.mark.parametrize(
    ("name", "count"), [("tars", 40), ("tars/*.tar", 40), ("zipped.tgz", 10), ("rows/", 20)]
)
def test_each_remote_sample_comes_once(name, count):
    assert sorted(one_epoch(f"s3://bucket/{name}")) == list(range(count))


def test_a_shard_is_downloaded_once_for_all_runs(server):
    first = one_epoch(SHARDS)
    pinned.release()
    assert one_epoch(SHARDS) == first
    assert list(server.downloads.values()) == [1] * 4


def test_declared_sizes_spare_a_scan_and_the_next_window_is_prefetched(server):
    config = DataConfig(data=("s3://bucket/index.json",), shuffle_window=1)
    pictures = images_of(open_corpus(config), 8)
    assert set(server.downloads) == {"/bucket/index.json", "/bucket/tars/0.tar"}

    order = pictures.order(0)
    coming = {f"/bucket/tars/{index // 10}.tar" for index in order.compute(0, 20)}
    order.indices(0, 1)
    wait_for_prefetching()
    assert set(server.downloads) == {"/bucket/index.json", "/bucket/tars/0.tar", *coming}


@pytest.mark.parametrize("source", [SHARDS, "s3://bucket/rows/train.parquet"])
def test_failures_stalls_and_cut_connections_change_no_sample(server, source, monkeypatch, caplog):
    expected = one_epoch(source)
    wait_for_prefetching()
    pinned.release()
    cache.clear()
    monkeypatch.setenv("ETUDE_REMOTE_TIMEOUT", "0.5")
    server.mishaps[:] = ["fail", "stall", "cut", None, "fail"]
    assert one_epoch(source) == expected
    assert not server.mishaps
    assert "no answer in time" in caplog.text


@pytest.mark.parametrize(("mishap", "message"), [("fail", "failed 2 times"), ("deny", "No access")])
@pytest.mark.parametrize("source", ["s3://bucket/tars/0.tar", "s3://bucket/rows/train.parquet"])
def test_a_store_that_keeps_failing_is_no_bad_sample(server, source, mishap, message, monkeypatch):
    dataset = open_dataset(source)
    pinned.release()
    cache.clear()
    monkeypatch.setenv("ETUDE_REMOTE_RETRIES", "1")
    server.mishaps[:] = [mishap] * 9
    with pytest.raises(RemoteError, match=message):
        numbers_in(dataset)


def test_shards_larger_than_the_cache_are_not_fetched_for_every_sample(server, monkeypatch):
    monkeypatch.setenv("ETUDE_CACHE_SIZE", "40kB")
    assert sorted(one_epoch("s3://bucket/index.json")) == list(range(40))
    wait_for_prefetching()
    assert sum(entry.size for entry in cache.entries()) <= 40_000
    assert max(server.downloads.values()) <= 5


class Brightness(etude.Recipe):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch, phase, step):
        return {"loss": (batch["image"].float().mean((1, 2, 3)) - self.level).square()}


def test_a_mixture_resumes_exactly_with_more_workers_than_shards(tmp_path):
    def train(out, **settings):
        local = str(write_parquet(tmp_path / "rows.parquet", range(50, 70)))
        config = DataConfig(data=("s3://bucket/tars/1.tar", local), weights=(3, 0.5))
        recipe, quiet = Brightness(), etude.TrackingConfig(tensorboard=False)
        run = etude.TrainConfig(
            out=tmp_path / out, steps=6, batch_size=8, tracking=quiet, **settings
        )
        etude.train(recipe, images_of(open_corpus(config), 8), run)
        return recipe.level.item()

    straight = train("straight")
    train("paused", stop_after=3)
    wait_for_prefetching()
    cache.clear()
    assert train("paused", workers=3) == straight


@pytest.mark.parametrize(
    ("name", "message"),
    [("tars/9.tar", "9.tar is missing"), ("none", "no shards"), ("astray.json", "outside its own")],
)
def test_a_wrong_url_is_explained(name, message):
    with pytest.raises(DataError, match=message):
        open_dataset(f"s3://bucket/{name}")


def test_a_web_server_that_ignores_ranges_works_and_no_signature_is_shown(tmp_path):
    write_shard(tmp_path / "a.tar", range(5))
    write_parquet(tmp_path / "a.parquet", range(5))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}"
        try:
            for name in ("a.tar?signature=secret", "a.parquet"):
                assert numbers_in(open_dataset(f"{url}/{name}")) == list(range(5))
            with pytest.raises(DataError, match="is missing") as error:
                open_dataset(f"{url}/b.tar?signature=secret")
            assert "secret" not in str(error.value)
        finally:
            web.shutdown()


def test_http_goes_through_the_proxy_that_is_set(tmp_path, monkeypatch):
    class Proxy(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / ("a.tar" if path.startswith("http://") else "none"))

    write_shard(tmp_path / "a.tar", range(5))
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}"
        for name in ("no_proxy", "NO_PROXY", "http_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTP_PROXY", url)
        try:
            assert numbers_in(open_dataset(f"{url}/a.tar")) == list(range(5))
        finally:
            web.shutdown()


def test_http_without_aiohttp_names_the_extra(monkeypatch):
    registry = sys.modules["fsspec.registry"]
    monkeypatch.delitem(registry._registry, "http", raising=False)
    monkeypatch.delitem(sys.modules, "fsspec.implementations.http", raising=False)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(ConfigError, match=r"pip install '.\[http\]'"):
        remote.filesystem("http://127.0.0.1/a.tar")
