"""Hub ids, against a stand-in for the hub on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

import etude
from etude.data.formats import open_dataset
from etude.errors import ConfigError, DataError
from etude.storage import hub
from etude.storage.config_files import read_yaml
from tests.data.builders import write_lerobot
from tests.data.shard_writers import numbers_in, write_shard

OLD, NEW = "c" * 40, "d" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, refs = urlsplit(self.path).path, self.server.refs
        self.server.requests.append(unquote(path))
        asked = re.search(r"/(?:resolve|revision|tree)/([^/]+)/?(.*)", path)
        revision, name = map(unquote, asked.groups()) if asked else ("main", "")
        commit = refs.get(revision, revision)
        files, status, headers = self.server.commits.get(commit, {}), 200, {"X-Repo-Commit": commit}
        oids = {name: hashlib.sha1(raw).hexdigest() for name, raw in files.items()}
        if "/lab/digits" not in path:
            status, body, headers = 404, b"{}", {"X-Error-Code": "RepoNotFound"}
        elif not files:
            status, body, headers = 404, b"{}", {"X-Error-Code": "RevisionNotFound"}
        elif "/resolve/" in path and name not in files:
            status, body, headers["X-Error-Code"] = 404, b"{}", "EntryNotFound"
        elif "/resolve/" in path:
            body, headers["ETag"] = files[name], oids[name]
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files
            ]
            body = json.dumps(tree).encode()
        else:
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "lab/digits", "sha": commit, "siblings": siblings}).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests = []
        files = {
            name: write_shard(tmp_path / "a.tar", [number]).read_bytes()
            for number, name in enumerate(["train/0.tar", "train/1.tar", "val/0.tar"])
        }
        server.commits, server.refs = {OLD: files}, {"main": OLD}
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
        yield server
        server.shutdown()


@pytest.fixture
def requests(server):
    return server.requests


def lerobot_files(folder, lengths):
    files = filter(Path.is_file, write_lerobot(folder, lengths, version="v3.0").rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def test_lerobot_data_is_read_at_the_tag_of_its_format(server, tmp_path):
    server.commits = {
        OLD: lerobot_files(tmp_path / "a", [3]),
        NEW: lerobot_files(tmp_path / "b", [3, 3]),
    }
    server.refs = {"v3.0": OLD, "main": NEW}
    names = ("hf://lab/digits", "lab/digits", "hf://lab/digits@main")
    assert [len(open_dataset(name)) for name in names] == [1, 1, 2]


def test_a_tag_of_other_data_is_no_format(server):
    server.commits[NEW], server.refs["v2.0"] = {"notes.txt": b"old"}, NEW
    assert numbers_in(open_dataset("hf://lab/digits")) == [0, 1, 2]


@pytest.mark.parametrize("typed", ["refs/convert/parquet", "refs/pr/1", "refs%2Fpr%2F1"])
def test_a_revision_may_hold_slashes(server, typed):
    server.refs = {unquote(typed): OLD}
    assert numbers_in(open_dataset(f"hf://lab/digits@{typed}/val")) == [2]


def test_a_run_resumes_at_its_commit_after_the_data_has_grown(server, tmp_path):
    def train(out, **settings):
        flags = {"data": "hf://lab/digits", "steps": 2, "val_fraction": 0} | settings
        etude.train_preset("tokenizer-tiny", out=tmp_path / out, **flags)
        return read_yaml(tmp_path / out / "config.yaml")["commits"]

    train("first", stop_after=1)
    added = {"train/2.tar": write_shard(tmp_path / "a.tar", [3]).read_bytes()}
    server.commits[NEW], server.refs["main"] = server.commits[OLD] | added, NEW
    assert train("first") == {"hf://lab/digits": OLD}
    assert hub.commit_of("hf://lab/digits") == NEW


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
