"""Absurd numbers, refused writes, signals, and other people's text."""

import json
import os
import resource
import signal
import threading
from contextlib import redirect_stderr

import pytest

import etude
from etude.families.elevation.rendering import collect
from etude.storage.atomic import PARTIAL
from etude.storage.quoting import shareable
from tests.data.builders import write_lerobot
from tests.engine.recipes import files, saved_steps
from tests.released.test_formats import unpacked


@pytest.fixture(scope="module")
def run(push_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("failing") / "run"
    return etude.train_preset("tokenizer-tiny", data=push_data, out=out, steps=1).folder


@pytest.mark.parametrize(
    "command",
    [
        "collect episodes --env push --count",
        "collect episodes --env push --seed",
        "collect views --count",
        "collect trajectories --scene simple2d --per-pair",
        "train skills-tiny --data data --batch-size",
        "train world-tiny --data data --parent.batch-size",
        "train skills-tiny --data data --seed",
    ],
)
def test_an_absurd_number_is_refused_at_once(cli, command, tmp_path):
    result = cli(*command.split(), 10**20, "--out", tmp_path / "out")
    assert (result.code, "must be at most" in result.err) == (2, True)


@pytest.fixture
def full_disk(monkeypatch):
    """The kernel fails a write past this size in the middle of a file, as a full disk does."""
    # The limit holds for every disk. Only the output's is meant, and not that of compiled kernels.
    monkeypatch.setattr("numba.core.caching.Cache.save_overload", lambda *_: None)
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # Python would keep half a .pyc file.
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def attempt(cli, *command):
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, before[1]))
        try:
            return cli(*command)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return attempt


@pytest.mark.parametrize(
    "command",
    [
        "collect episodes --env push --count 1 --out {out}",
        "collect views --count 1 --size 64 --out {out}",
        "collect trajectories --scene simple2d --count 2 --processes 1 --out {out}",
        "tokenize {run} {data} --out {out}",
        "inspect {data} --sheet {out}.png",
    ],
)
def test_a_refused_write_names_its_target(cli, command, run, push_data, full_disk, tmp_path):
    (tmp_path / "file").touch()
    for out, cause in [("out", "the disk is full"), ("file/out", "file")]:
        words = command.format(out=tmp_path / out, run=run, data=push_data).split()
        result = full_disk(cli, *words)
        assert result.code == 2
        assert str(tmp_path / out.partition("/")[0]) in result.err
        assert cause in result.err
        assert PARTIAL not in result.err
    assert not list(tmp_path.rglob(f"{PARTIAL}*"))


def test_a_plan_or_a_video_that_cannot_be_written_is_named(cli, push_data, full_disk, tmp_path):
    planner, policy = unpacked("planner", tmp_path)[0], tmp_path / "policy"
    etude.train_preset("policy-tiny", data=push_data, out=policy, steps=1)
    ends = ["--start", -0.9, -0.9, "--goal", 0.9, 0.9]
    for *command, name in [
        ["plan", planner, *ends, "--out", "a.json"],
        ["eval", policy, "--env", "push", "--count", 1, "--video", "a.mp4"],
    ]:
        result = full_disk(cli, *command, tmp_path / name)
        assert f"{tmp_path / name}: the disk is full" in result.err


def test_a_report_that_cannot_be_written_leaves_the_old_one(cli, run, full_disk):
    before = files(run)
    assert "report.html: the disk is full" in full_disk(cli, "report", run).err
    assert files(run) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_rendering_and_leaves_nothing(cli, number, tmp_path, monkeypatch, request):
    # A shell ignores Ctrl-C for a job that it starts in the background.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    render, rendered = collect.photograph, []

    def signalling(*arguments):
        rendered.append(1)
        if len(rendered) == 1:
            signal.pthread_kill(threading.main_thread().ident, number)
        return render(*arguments)

    monkeypatch.setattr(collect, "photograph", signalling)
    monkeypatch.setattr(collect, "_VIEWS_OF_EACH", 1000)
    result = cli("collect", "views", "--count", 1000, "--size", 16, "--out", tmp_path / "views")

    assert result.code == 128 + number
    assert len(rendered) < 500
    assert not list(tmp_path.iterdir())


def test_training_goes_on_when_nobody_reads_its_messages(cli, push_data, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, redirect_stderr(pipe):
        result = cli("train", "skills-tiny", "--data", push_data, "--steps", 3, "--out", tmp_path)
    assert (result.code, saved_steps(tmp_path)) == (0, [3])


def test_a_tilde_after_an_equals_sign_is_the_home_folder(cli, push_data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert cli("inspect", push_data, "--sheet=~/a.png").code == 0
    assert list(files(tmp_path)) == [tmp_path / "home/a.png"]


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "evaluation.json", "metrics.jsonl"])
@pytest.mark.parametrize("content", ["", "{}", "[1]"])
def test_a_damaged_run_is_reported_on_or_named(cli, run, name, content, tmp_path):
    for path, raw in files(run).items():
        if path.parent == run:
            (tmp_path / path.name).write_bytes(content.encode() if path.name == name else raw)
    result = cli("report", tmp_path)
    assert result.code == 0 or (result.code, name in result.err) == (2, True)


def test_escape_codes_do_not_reach_the_terminal(cli, tmp_path):
    write_lerobot(data := tmp_path / "a\x1b]0;title\x07")
    results = [cli("inspect", data), cli("inspect", data / "\x1b[2J")]
    shown = "".join(result.out + result.err for result in results)
    assert "\\x1b]0;title" in shown
    assert not {"\x1b", "\x07"} & {*shown}


def test_what_is_shared_names_no_home_folder(cli, push_data, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("HOME", str(home))
    first, second = (tmp_path_factory.mktemp("shared") for _ in range(2))
    etude.train_preset("skills-tiny", data=push_data, out=first, steps=1)
    for pause in (1, None):
        options = {"init": first, "steps": 2, "stop_after": pause}
        etude.train_preset("skills-tiny", data=push_data, out=second, **options)
    origin = second / "checkpoints/step-00000001"
    etude.train_preset("skills-tiny", resume_from=origin, out=home / "again")
    assert cli("report", first, second).code == 0

    for path in (second / "model/config.json", second / "report.html", first / "comparison.html"):
        assert str(home) not in path.read_text()
        assert "~/shared" in path.read_text()
    assert json.loads(cli("eval", second, "--json").out)["held_out"]


@pytest.mark.parametrize(
    ("private", "public"),
    [
        ("https://ann:pw@host/a.tar?X-Amz-Signature=1", "https://host/a.tar"),
        ("https://token@host/a.tar", "https://host/a.tar"),
        ("s3://key:secret@bucket/a::https://ann:pw@host/b", "s3://bucket/a::https://host/b"),
        ("hf://datasets/ann/set@main/a", "hf://datasets/ann/set@main/a"),
        ("from /home/ann/data and /home/anna", "from ~/data and /home/anna"),
    ],
)
def test_what_is_shared_holds_no_credentials(private, public, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert shareable({"data": [private]}) == {"data": [public]}
