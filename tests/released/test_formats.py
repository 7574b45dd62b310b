"""What version 1 of each format holds still opens, and gives the same answers.

Each archive is a tiny run, paused at step 2 of 4, with `answers.npz`: what its model answered
then, and what it answered once finished. They are never made again. A new version adds its own.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import etude
from etude.data.read_config import ReadConfig
from etude.engine.checkpoints.checkpoint import FILES
from etude.engine.checkpoints.record import Record
from etude.families.table import FAMILIES, PRESETS
from etude.storage.checksums import file_checksum
from etude.storage.settings import from_plain, migrated, to_plain
from tests.released.data import write_data
from tests.released.keys import promised
from tests.workflows.answers import answer

CHECKPOINT = "checkpoints/step-00000002"


def unpacked(kind, folder):
    with tarfile.open(Path(__file__).parent / f"version-1/{kind}.tar.xz") as archive:
        archive.extractall(folder / "run", filter="data")
    return folder / "run", dict(np.load(folder / "run/answers.npz"))


@pytest.mark.parametrize("kind", [*FAMILIES, "policy-with-camera"])
def test_a_model_answers_as_it_did(kind, tmp_path):
    run, expected = unpacked(kind, tmp_path)

    for folder in (run, *run.glob("checkpoints/*")):
        model = etude.load(folder, "cpu")
        if kind == "elevation":  # It is uncalibrated, and so would now withhold these intervals.
            model.calibration.objects.fill_(1)
        np.testing.assert_allclose(answer(model), expected["paused"], atol=5e-3)


@pytest.mark.parametrize("kind", FAMILIES)
def test_json_has_the_keys_that_the_manual_promises(kind, tmp_path):
    run, data = unpacked(kind, tmp_path)[0], write_data(kind, tmp_path)

    scored = etude.evaluate(run, data, include_trained=True)
    assert promised("eval", f"eval {kind}") <= scored.to_dict().keys()
    assert promised("inspect") <= etude.inspect(data).to_dict().keys()


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_checkpoint_resumes_to_the_same_end(kind, tmp_path, cli):
    run, expected = unpacked(kind, tmp_path)
    data = write_data(kind, tmp_path)
    result = cli("train", run / "config.yaml", "--data", data, "--out", run, "--stop-after", "None")

    assert "Resuming from step 2" in result.err
    assert np.abs(expected["finished"] - expected["paused"]).max() > 0.02
    np.testing.assert_allclose(answer(etude.load(run, "cpu")), expected["finished"], atol=5e-3)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_run_resumes_by_name_after_its_preset_has_changed(kind, tmp_path, monkeypatch):
    run, expected = unpacked(kind, tmp_path)
    family, name = FAMILIES[kind], f"{kind}-tiny"
    for table in (family.presets, PRESETS):
        monkeypatch.setitem(table, name, family.presets[f"{kind}-base"])
    etude.train_preset(name, data=write_data(kind, tmp_path), out=run)

    np.testing.assert_allclose(answer(etude.load(run, "cpu")), expected["finished"], atol=5e-3)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_world_run_whose_config_asks_for_a_classifier_that_it_lacks_resumes(by_name, tmp_path):
    """Version 1 wrote `judge: true` into any older run that it resumed, and added no network."""
    run, expected = unpacked("world", tmp_path)
    with (run / "config.yaml").open("a") as file:
        file.write("judge: true\nlabels: []\nsuccess_reward: null\n")
    source = "world-tiny" if by_name else run / "config.yaml"
    etude.train_preset(source, data=write_data("world", tmp_path), out=run, stop_after=None)

    model = etude.load(run, "cpu")
    assert model.judge is None
    np.testing.assert_allclose(answer(model), expected["finished"], atol=5e-3)


@pytest.mark.parametrize("kind", [*FAMILIES, "policy-with-camera"])
def test_migrations_leave_no_setting_to_its_default(kind, tmp_path):
    model = etude.load(unpacked(kind, tmp_path)[0], "cpu")
    family, record = FAMILIES[model.kind], Record.of_model(model.source.folder)
    config = record.values(family.config)

    assert migrated(family.spec, model.source.description["spec"], 1) == to_plain(model.spec)
    assert config == to_plain(from_plain(family.config, config))


@pytest.mark.parametrize(
    ("kind", "fingerprint"),
    [("tokenizer", "e5f6d3d29745f7ca9cd7"), ("elevation", "27a017892bff5daff5ba")],
)
def test_a_run_finds_in_a_folder_of_views_what_it_found_then(kind, fingerprint, tmp_path):
    """Version 1 read them by object only for elevation models. The fingerprints are its own."""
    config = Record.of_run(unpacked(kind, tmp_path)[0]).values(FAMILIES[kind].config)
    read = from_plain(ReadConfig, config["read"])

    assert etude.open_dataset(write_data("elevation", tmp_path), read).fingerprint == fingerprint


@pytest.mark.parametrize(
    "name", ["run.json", "config.yaml", "model/config.json", f"{CHECKPOINT}/state.json"]
)
def test_a_newer_version_is_refused_and_left_alone(name, tmp_path, cli):
    run, _ = unpacked("skills", tmp_path)
    stored = (run / name).read_text()
    if name.endswith(".json"):
        (run / name).write_text(json.dumps(json.loads(stored) | {"format_version": 99}))
    else:
        (run / name).write_text(stored.replace("format_version: 1", "format_version: 99"))
    sums = {file: file_checksum(run / CHECKPOINT / file) for file in FILES}
    (run / CHECKPOINT / "checksums.json").write_text(json.dumps(sums))
    before = {path: path.read_bytes() for path in run.rglob("*.*") if path.suffix != ".lock"}

    data = ["--data", write_data("skills", tmp_path)]
    resume = ["train", run / "config.yaml", *data, "--out", run, "--stop-after", "None"]
    result = cli(*(["eval", run, *data] if name.startswith("model") else resume))

    assert result.code == 2
    assert "format version 99" in result.err
    assert "Upgrade etude" in result.err
    assert {path: path.read_bytes() for path in before} == before


def test_an_old_model_is_not_scored_on_its_training_episodes(tmp_path):
    run, data = unpacked("tokenizer", tmp_path)[0], write_data("tokenizer", tmp_path)
    with pytest.raises(etude.EtudeError, match="also training data"):
        etude.evaluate(run, data)
    assert etude.evaluate(run, data, include_trained=True).to_dict()["psnr"] > 0
