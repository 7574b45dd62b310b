"""train, eval and report, as a user types them."""

import json
import shutil

import numpy as np
import pytest
import torch

import etude
from etude.cli.main import main
from etude.errors import import_extra
from etude.families.table import PRESETS
from tests.engine.recipes import assert_same_run, files, rows, weights

SHORT = ["--steps", "4", "--parent.steps", "3"]


@pytest.fixture(scope="module")
def trained(push_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    assert main(["train", "world-tiny", "--data", str(push_data), "--out", str(out), *SHORT]) == 0
    return out


def test_the_parent_is_trained_first_and_travels_with_the_model(trained, tmp_path):
    assert (rows(trained / "tokenizer")[-1]["step"], rows(trained)[-1]["step"]) == (3, 4)
    alone = etude.load(shutil.copytree(trained / "model", tmp_path / "alone"))
    images = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    assert np.array_equal(
        alone.tokenizer.encode(images), etude.load(trained / "tokenizer").encode(images)
    )


def test_a_runs_config_trains_the_same_run_from_anywhere(cli, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("train", trained / "config.yaml", "--out", "again").code == 0
    assert_same_run(trained, tmp_path / "again")


def test_a_given_parent_or_a_warm_start_trains_no_other(cli, trained, push_data, tmp_path):
    command = ["train", "world-tiny", "--data", push_data, *SHORT, "--out"]
    assert cli(*command, tmp_path / "a", "--tokenizer", trained / "tokenizer").code == 0
    assert_same_run(trained, tmp_path / "a")
    assert cli(*command, tmp_path / "b", "--init", trained, "--lr", 0).code == 0
    for name, value in weights(trained, "best").items():
        seen_twice = name == "judge.outcomes"  # It counts the episodes that were trained on.
        assert np.allclose(weights(tmp_path / "b")[name], 2 * value if seen_twice else value)
    assert not list(tmp_path.glob("*/tokenizer"))


def test_pausing_resuming_and_finishing(cli, trained, push_data, tmp_path):
    moved = shutil.copytree(push_data, tmp_path / "moved")
    command = ["train", "world-tiny", "--out", tmp_path / "run", *SHORT, "--data"]
    assert "Paused at step 2" in cli(*command, push_data, "--stop-after", 2).err
    assert "Resuming from step 2" in cli(*command, moved).err
    assert_same_run(trained, tmp_path / "run")
    again = cli(*command, moved)
    assert (again.code, "has finished at step 4" in again.err) == (0, True)


def test_eval_says_which_model_and_agrees_with_the_report(cli, trained):
    result = json.loads(cli("eval", trained, "--json").out)
    assert result["model"] == str(trained / "best")
    stored = json.loads((trained / "evaluation.json").read_text())["figures"]
    assert [result[f["key"]] for f in stored] == pytest.approx([f["value"] for f in stored])
    checkpoint = trained / "checkpoints/step-00000004"
    assert cli("eval", checkpoint).out.startswith(f"{checkpoint} (world, step 4)")
    assert "psnr_mean_image" in json.loads(cli("eval", trained / "tokenizer", "--json").out)


def test_python_trains_and_evaluates_as_the_commands_do(cli, trained, push_data, tmp_path):
    run = etude.train_preset(
        "world-tiny", data=push_data, out=tmp_path, steps=4, parent={"steps": 3}
    )
    assert_same_run(trained, run.folder)
    printed = json.loads(cli("eval", trained, "--json").out)
    assert etude.evaluate(trained).to_dict() == printed
    assert etude.evaluate(etude.load(trained)).to_dict() == printed


@pytest.mark.parametrize("preset", PRESETS)
def test_help_fits_two_screens_and_help_all_has_the_rest(cli, preset):
    brief, whole = (cli("train", preset, flag).out for flag in ("--help", "--help-all"))
    assert len(brief.splitlines()) <= 70
    assert all(f"--{name.replace('_', '-')} " in whole for name in ("optimizer.clip", "ema.decay"))
    assert "--batch-size" in brief


def test_eval_needs_data_when_nothing_was_held_out(cli, push_data, tmp_path):
    flags = ["--data", push_data, "--out", tmp_path, "--epochs", 0.05, "--val-fraction", 0]
    assert cli("train", "tokenizer-tiny", *flags).code == 0
    result = cli("eval", tmp_path)
    assert (result.code, "held no episodes out" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train --data DATA", "Name a preset"),
        ("train world-tny --data DATA --out NEW", "Did you mean world-tiny?"),
        ("train absent.yaml --data DATA --out NEW", "absent.yaml: No such file"),
        ("train world-tiny --data DATA --out NEW --stpes 3", "Did you mean --steps?"),
        ("train world-tiny --data DATA --out NEW --clip 3", "Did you mean --optimizer.clip?"),
        ("train world-tiny --data DATA --out NEW --steps many", "--steps"),
        ("train world-tiny --data DATA --out NEW --batch-size 0", "batch-size must be above 0"),
        ("train world-tiny --data DATA --out NEW --device cuda:99", "--device cuda:99 needs"),
        ("train world-tiny --data DATA --out NEW --tokenizer /absent", "no model at /absent"),
        ("train world-tiny --data DATA --out NEW --init /absent", "no model at /absent"),
        ("train world-tiny --data DATA --out NEW --weights 1 2", "--weights has 2 values"),
        ("train world-tiny --data /absent/data --out NEW", "/absent/data"),
        ("train world-tiny --data STRANGE --out NEW", "strange"),
        ("train world-tiny --out NEW", "--data"),
        ("train world-tiny --data DATA", "--out"),
        ("train world-tiny --data DATA --out STRANGE/notes.txt", "is a file"),
        (
            "train world-tiny --data DATA --out RUN --steps 4 --parent.steps 3 --seed 1",
            "--seed: was 0, now 1",
        ),
        ("train tokenizer-tiny --data DATA --out RUN", "another kind of run (world-tiny)"),
        ("train tokenizer-tiny --data DATA --out NEW --codebook.decay 0.9", "does nothing here"),
        ("train world-tiny --data DATA --out NEW --parent.quantizer.codes 9", "does nothing here"),
        ("eval RUN --env push", "--env does not apply to a world model"),
        ("eval STRANGE", "holds no model.safetensors"),
        ("eval", "MODEL"),
        ("report STRANGE", "not a run folder"),
    ],
)
def test_a_mistake_gets_a_short_error_and_changes_nothing(
    cli, trained, push_data, tmp_path, command, message
):
    (tmp_path / "strange").mkdir()
    (tmp_path / "strange/notes.txt").write_text("Not data.")
    places = {
        "DATA": push_data,
        "RUN": trained,
        "NEW": tmp_path / "new",
        "STRANGE": tmp_path / "strange",
    }
    words = [word.partition("/") for word in command.split()]
    before = files(tmp_path), files(trained)
    result = cli(*(f"{places.get(head, head)}{slash}{rest}" for head, slash, rest in words))
    error = result.err[result.err.index("Error: ") :]
    assert (result.code, result.out) == (2, "")
    assert message in error
    assert len(error.splitlines()) <= 4
    assert (files(tmp_path), files(trained)) == before
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", "half", "damaged or incomplete"),
        ("config.json", "{", "is damaged"),
        ("config.json", '{"format_version": 99}', "Upgrade etude"),
        ("config.json", '{"format_version": 1, "kind": "world"}', "describes no world model"),
        ("config.json", '{"model_type": "bert"}', "etude did not write it"),
    ],
)
def test_a_broken_model_folder_is_explained(trained, tmp_path, file, content, message):
    folder = shutil.copytree(trained / "model", tmp_path / "model")
    (folder / file).write_text(content)
    with pytest.raises(etude.EtudeError, match=message):
        etude.load(folder)


@pytest.mark.parametrize("flag", ["--init", "--tokenizer"])
def test_a_run_resumes_without_the_model_that_it_started_from(
    cli, trained, push_data, tmp_path, monkeypatch, flag
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / "model", "start")
    command = ["train", "world-tiny", "--data", push_data, *SHORT, "--out", "run", flag, "start"]
    assert cli(*command, "--stop-after", 2).code == 0
    shutil.rmtree("start")
    assert "Resuming from step 2" in cli(*command).err
    assert not (tmp_path / "run/tokenizer").exists()


def test_resuming_with_another_tokenizer_is_refused(cli, trained, push_data, tmp_path):
    assert (
        cli("train", "tokenizer-tiny", "--data", push_data, "--out", tmp_path, "--steps", 1).code
        == 0
    )
    result = cli(
        "train",
        "world-tiny",
        "--data",
        push_data,
        *SHORT,
        "--out",
        trained,
        "--tokenizer",
        tmp_path,
    )
    assert (result.code, "the tokenizer is not the same" in result.err) == (2, True)


def test_data_that_has_moved_is_still_known(cli, trained, push_data, tmp_path):
    moved = shutil.copytree(push_data, tmp_path / "moved")
    assert cli("eval", trained, "--data", moved).out == cli("eval", trained).out
    assert cli("eval", trained, "--data", moved, "--held-out").out == cli("eval", trained).out


def test_an_evaluation_that_was_cut_short_is_made_up_for(cli, trained, push_data, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "evaluation.json").unlink()
    assert cli("report", run).code == 0
    assert cli("train", "world-tiny", "--data", push_data, *SHORT, "--out", run).code == 0
    assert "Repeating the last frame" in (run / "report.html").read_text()


def test_a_world_model_takes_a_better_decoder_of_the_same_tokens(cli, trained, push_data, tmp_path):
    common = ["--data", push_data, "--steps", 2, "--out"]
    tuning = ["--init", trained / "tokenizer", "--decoder-only"]
    assert cli("train", "tokenizer-tiny", *common, tmp_path / "decoder", *tuning).code == 0
    starts = ["--init", trained, "--tokenizer", tmp_path / "decoder"]
    assert cli("train", "world-tiny", *common, tmp_path / "world", *starts).code == 0
    inside, tuned = etude.load(tmp_path / "world").tokenizer, etude.load(tmp_path / "decoder")
    torch.testing.assert_close(inside.state_dict(), tuned.state_dict(), rtol=0, atol=0)


def test_fine_tuning_takes_the_new_scenes_backdrop(cli, trained, tmp_path):
    np.save(tmp_path / "black.npy", np.zeros((40, 32, 32, 3), np.uint8))
    flags = ["--data", tmp_path / "black.npy", "--steps", 1]
    result = cli(
        "train",
        "tokenizer-tiny",
        *flags,
        "--init",
        trained / "tokenizer",
        "--out",
        tmp_path / "run",
    )
    assert result.code == 0
    assert not etude.load(tmp_path / "run").network.backdrop.any()


def test_a_missing_extra_is_not_taken_for_a_damaged_model(trained, monkeypatch):
    monkeypatch.setattr(
        "etude.families.world.family.WorldFamily.build", lambda *_: import_extra("no", "text")
    )
    with pytest.raises(etude.EtudeError, match=r"^This needs no\. .*\[text\]"):
        etude.load(trained)


def test_a_name_that_starts_with_a_tilde_is_just_a_name(cli, push_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("train", "skills-tiny", "--data", push_data, "--steps", 1, "--out", "~try").code == 0
    assert cli("report", "~try").code == 0
    assert etude.load("~try").kind == "skills"
    assert (tmp_path / "~try/report.html").is_file()
