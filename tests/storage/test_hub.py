"""Hub ids, against a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from etude.data.formats import open_dataset
from etude.errors import ConfigError, DataError
from etude.storage import hub
from tests.data.shard_writers import numbers_in, write_shard

COMMIT = "c" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.requests.append(path)
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        oids = {name: hashlib.sha1(raw).hexdigest() for name, raw in files.items()}
        if "/lab/digits" not in path:
            status, body, headers = 404, b"{}", {"X-Error-Code": "RepoNotFound"}
        elif "/resolve/" in path:
            name = path.partition(f"{COMMIT}/")[2]
            body, headers["ETag"] = files[name], oids[name]
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files
            ]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "lab/digits", "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def requests(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        server.files = {
            name: write_shard(tmp_path / "a.tar", [number]).read_bytes()
            for number, name in enumerate(["train/0.tar", "train/1.tar", "val/0.tar"])
        }
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield server.requests
        server.shutdown()


def test_a_data_set_is_downloaded_and_then_opens_by_its_bare_id(requests):
    assert numbers_in(open_dataset("hf://lab/digits")) == [0, 1, 2]
    requests.clear()
    assert numbers_in(open_dataset("lab/digits")) == [0, 1, 2]
    assert not requests


@pytest.mark.parametrize("inside", ["train", "train/{0..1}.tar"])
def test_only_the_named_part_is_downloaded(requests, inside):
    assert numbers_in(open_dataset(f"hf://datasets/lab/digits/{inside}")) == [0, 1]
    assert not any("val" in path for path in requests)


def test_a_pattern_downloads_only_the_shards_that_it_names(requests):
    assert numbers_in(open_dataset("hf://lab/digits/train/{1..1}.tar")) == [1]
    assert not any(path.endswith("0.tar") for path in requests)


def test_a_model_id_gives_its_folder(requests):
    assert (hub.local_folder("hf://lab/digits@main", "model") / "val/0.tar").is_file()
    assert not any("datasets" in path for path in requests)


def test_a_mistyped_path_causes_no_request(requests):
    with pytest.raises(DataError, match="write hf://lab/digits"):
        open_dataset("lab/digits")
    assert not requests


@pytest.mark.parametrize("name", ["hf://lab/none", "hf://lab", "hf://lab/digits/../other"])
def test_a_wrong_id_is_explained(requests, name):
    with pytest.raises(ConfigError, match="hub"):
        hub.local_folder(name, "dataset")
