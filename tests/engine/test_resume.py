"""Pausing, resuming, extending and refusing, in one process."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import etude
from etude.storage.config_files import read_yaml
from tests.engine.recipes import (
    RECIPES,
    Gan,
    Points,
    Regression,
    Stateful,
    assert_same_run,
    config,
    files,
    rows,
    run,
    saved_steps,
    weights,
)


@pytest.mark.parametrize("recipe", RECIPES.values())
@pytest.mark.parametrize("changes", [{}, {"precision": "fp16", "optimizer.name": "muon"}])
def test_pausing_and_changing_workers_changes_no_bit(tmp_path, caplog, recipe, changes):
    changes = changes | {"log_every": 5, "ema.decay": 0.9}
    straight = run(tmp_path / "straight", recipe, **changes)
    for stop_after, workers in [(3, 2), (4, 0), (9, 1), (None, 0)]:
        paused = run(tmp_path / "paused", recipe, stop_after=stop_after, workers=workers, **changes)
    assert "Resuming from step 9" in (tmp_path / "paused/log.txt").read_text()
    assert_same_run(tmp_path / "straight", tmp_path / "paused")
    torch.testing.assert_close(paused.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_the_seed_matters(tmp_path):
    run(tmp_path / "0"), run(tmp_path / "1", seed=1)
    for key in ("train/index", "train/noise"):
        assert rows(tmp_path / "0")[0][key] != rows(tmp_path / "1")[0][key]
    assert len({row["train/noise"] for row in rows(tmp_path / "0")}) == 12


def test_a_finished_run_says_so_loads_its_weights_and_writes_nothing(tmp_path, caplog):
    first = run(tmp_path, Stateful)
    before = files(tmp_path)
    caplog.clear()
    torch.testing.assert_close(run(tmp_path, Stateful).state_dict(), first.state_dict())
    assert "has finished at step 12" in caplog.text
    assert files(tmp_path) == before


def test_changes_are_refused_and_listed(tmp_path):
    run(tmp_path, stop_after=4)
    before = files(tmp_path)
    with pytest.raises(etude.EtudeError) as refusal:
        run(tmp_path, lr=0.5, optimizer={"clip": 2}, log_every=3)
    listed = str(refusal.value).splitlines()[1:-1]
    assert listed == ["  --lr: was 0.01, now 0.5", "  --optimizer.clip: was 1.0, now 2.0"]
    for arguments, message in [
        ({"data": Points(51)}, "training data is not the same"),
        ({"recipe": Gan}, "has another network"),
        ({"steps": 20}, "add --extend"),
        ({"steps": 20, "extend": True}, "has not finished"),
    ]:
        with pytest.raises(etude.EtudeError, match=message):
            run(tmp_path, **arguments)
    assert files(tmp_path) == before


def test_tensors_with_other_values_are_other_data(tmp_path):
    class Line(Regression):
        def forward(self, batch, phase, step):
            return {"loss": self.net(batch[0]).square().mean(1)}

    etude.train(Line(), TensorDataset(torch.ones(9, 4)), config(tmp_path, stop_after=1))
    with pytest.raises(etude.EtudeError, match="training data is not the same"):
        etude.train(Line(), TensorDataset(torch.zeros(9, 4)), config(tmp_path))


def test_a_folder_of_someone_elses_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(etude.EtudeError, match=r"would overwrite its config\.yaml"):
        run(tmp_path)
    assert files(tmp_path) == {tmp_path / "config.yaml": b"mine"}


def test_extending_adds_a_segment_that_the_config_reproduces(tmp_path):
    run(tmp_path / "a", steps=10)
    with pytest.raises(etude.EtudeError, match="above the 10 steps"):
        run(tmp_path / "a", steps=8, extend=True)
    run(tmp_path / "a", steps=20, extend=True, stop_after=13)
    run(tmp_path / "a", steps=20, extend=True)
    segments = read_yaml(tmp_path / "a/config.yaml")["schedule"]["segments"]
    assert segments == [10]
    assert rows(tmp_path / "a")[10]["train/lr"] == 0.01

    run(tmp_path / "b", steps=20, schedule={"segments": segments})
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_going_back_to_an_older_step_takes_a_new_folder(tmp_path):
    run(tmp_path / "a")
    older = tmp_path / "a/checkpoints/step-00000008"
    with pytest.raises(etude.EtudeError, match="Choose a new --out"):
        run(tmp_path / "a", resume_from=older)
    with pytest.raises(etude.EtudeError, match="--lr: was"):
        run(tmp_path / "b", resume_from=older, lr=1)
    assert not (tmp_path / "b").exists()
    run(tmp_path / "b", resume_from=older, stop_after=9)
    assert saved_steps(tmp_path / "b") == [8, 9]
    run(tmp_path / "b", resume_from=older)
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("keep", "steps"),
    [
        ({"keep_last": 2}, [10, 12]),
        ({"keep_last": 1, "keep_every": 5}, [5, 10, 12]),
        ({"keep_last": None}, [2, 4, 6, 8, 10, 12]),
    ],
)
def test_retention(tmp_path, keep, steps):
    run(tmp_path, save_every=2, checkpoints=keep)
    assert saved_steps(tmp_path) == steps


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize("damage", [flip_a_bit, truncate, lambda path: path.unlink()])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(tmp_path, caplog, damage):
    run(tmp_path / "whole")
    for file in (tmp_path / "whole/checkpoints/step-00000012").iterdir():
        out = shutil.copytree(tmp_path / "whole", tmp_path / file.name)
        damage(out / file.relative_to(tmp_path / "whole"))
        caplog.clear()
        run(out)
        assert "step-00000012 is damaged" in caplog.text
        assert "Resuming from step 8" in caplog.text
        assert_same_run(tmp_path / "whole", out)


def test_a_run_with_no_whole_checkpoint_is_left_alone(tmp_path):
    run(tmp_path, stop_after=4)
    truncate(tmp_path / "checkpoints/step-00000004/state.safetensors")
    before = files(tmp_path)
    with pytest.raises(etude.EtudeError, match="Every checkpoint"):
        run(tmp_path)
    assert files(tmp_path) == before


def test_metrics_past_the_checkpoint_and_a_torn_line_are_dropped(tmp_path):
    run(tmp_path / "straight")
    run(tmp_path / "torn", stop_after=4)
    with (tmp_path / "torn/metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "train/loss": 9}\n{"step": 6, "tra')
    run(tmp_path / "torn")
    assert_same_run(tmp_path / "straight", tmp_path / "torn")


def test_a_run_from_a_later_release_is_refused(tmp_path):
    run(tmp_path, stop_after=4)
    facts = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(facts | {"format_version": 2}))
    with pytest.raises(etude.EtudeError, match=r"format version 2.*Upgrade"):
        run(tmp_path)


def test_init_is_strict_unless_asked_and_then_lists_what_it_skipped(tmp_path, caplog):
    source = run(tmp_path / "source", Regression(outputs=1))
    with pytest.raises(etude.EtudeError, match=r"net.2.weight has shape \[1, 17\], not \[4, 17\]"):
        run(tmp_path / "new", init=tmp_path / "source")
    run(tmp_path / "new", init=tmp_path / "source/model", init_partial=True, lr=0)
    assert "Skipped 2 weights" in caplog.text
    assert torch.equal(weights(tmp_path / "new")["net.0.weight"], source.net[0].weight)
    assert torch.equal(weights(tmp_path / "new")["net.2.weight"], Regression().net[2].weight)


def test_init_brings_the_statistics_that_fit_made_for_it(tmp_path):
    source = run(tmp_path / "source", Stateful)
    warm = run(tmp_path / "new", Stateful, Points(20), init=tmp_path / "source")
    assert torch.equal(warm.offset, source.offset)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_bad_sample_stops_the_run_unless_skipping_is_asked_for(tmp_path, workers):
    data = Points(bad=[3, 17])
    with pytest.raises(etude.BadSampleError, match=r"^point \d+ is torn.\n.*--bad-samples skip.$"):
        run(tmp_path / "a", data=data, workers=workers)
    run(tmp_path / "a", data=data, bad_samples="skip", stop_after=5, workers=workers)
    run(tmp_path / "a", data=data, bad_samples="skip")
    run(tmp_path / "b", data=data, bad_samples="skip")
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert rows(tmp_path / "a")[-1]["bad_samples"] >= 2


def test_a_loader_is_refused_with_the_reason(tmp_path):
    with pytest.raises(etude.EtudeError, match="not a loader"):
        etude.train(Regression(), torch.utils.data.DataLoader(Points()), config(tmp_path))


def test_the_callers_generators_go_on_where_they_were(tmp_path):
    def draws(between):
        recipe = Regression()
        random.seed(1)
        np.random.seed(1)
        between(recipe)
        return random.random(), np.random.random(), torch.rand(1).item()

    assert draws(lambda recipe: run(tmp_path, recipe)) == draws(lambda recipe: None)


def test_an_average_of_a_buffer_that_starts_infinite_resumes(tmp_path):
    class Lowest(Regression):
        def __init__(self):
            super().__init__()
            self.register_buffer("lowest", torch.tensor([torch.inf, -torch.inf]))

        def after_step(self, totals):
            self.lowest[0] = self.lowest[0].minimum(totals["loss"])

    run(tmp_path / "straight", Lowest, **{"ema.decay": 0.9})
    for stop_after in (5, None):
        run(tmp_path / "paused", Lowest, stop_after=stop_after, **{"ema.decay": 0.9})
    assert_same_run(tmp_path / "straight", tmp_path / "paused")
    assert weights(tmp_path / "paused")["lowest"].isfinite().tolist() == [True, False]


def test_another_random_split_is_refused(tmp_path):
    run(tmp_path, data=Subset(Points(), range(40)), stop_after=2)
    with pytest.raises(etude.EtudeError, match="training data is not the same"):
        run(tmp_path, data=Subset(Points(), range(10, 50)))


def test_a_layer_that_lost_its_bias_is_another_network(tmp_path):
    run(tmp_path, stop_after=2)
    changed = Regression()
    changed.net[0].bias = None
    with pytest.raises(etude.EtudeError, match="has another network"):
        run(tmp_path, changed)


def test_a_run_outlives_the_checkpoint_that_it_came_from(tmp_path):
    run(tmp_path / "a")
    origin = shutil.copytree(tmp_path / "a", tmp_path / "b") / "checkpoints/step-00000008"
    run(tmp_path / "c", resume_from=origin, stop_after=8)
    assert (tmp_path / "c/model/model.safetensors").exists()
    shutil.rmtree(tmp_path / "b")
    run(tmp_path / "c", resume_from=origin)
    torch.testing.assert_close(weights(tmp_path / "c"), weights(tmp_path / "a"), rtol=0, atol=0)


def test_patience_needs_something_to_judge(tmp_path):
    with pytest.raises(etude.EtudeError, match="needs held-out data"):
        etude.train(Regression(), Points(), config(tmp_path, **{"validation.patience": 1}))
