"""What counts as success, and the success classifier that learns it beside the frames."""

import json

import numpy as np
import pytest
import torch

import etude
from etude.data.label_files import read_labels
from etude.data.recording import Recording, write_lerobot
from etude.errors import DataError, RunError
from tests.engine.recipes import weights
from tests.families.world.lamp import lit
from tests.workflows.dial import CAMERA, STATE, record, train

QUICK = {"steps": 4, "val_fraction": 0}
IDS = ["0", "1", "2", "10"]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return record(tmp_path_factory.mktemp("dial") / "data", count=8)


@pytest.fixture(scope="module")
def classified(labelled):
    return train("world-tiny", labelled, labelled.with_name("run"), **QUICK)


def write_labels(path, outcomes):
    path.write_text("episode,success\n" + "".join(f"{k},{int(v)}\n" for k, v in outcomes.items()))
    return [str(path)]


def test_it_learns_the_lamps_rule(lamp_run):
    """Blue twice in a row. Both are needed: the frame, and the action."""
    model = etude.load(lamp_run)
    shown, actions = np.divmod(np.arange(9), 3)
    codes = model.tokenizer.quantizer.codes(
        torch.tensor(model.tokenizer.encode(lit(shown)))[:, None]
    )
    probabilities, state = model.judge.read(
        codes[[0] * 9], codes, torch.tensor(actions)[:, None], torch.eye(3)[shown]
    )
    assert (probabilities > 0.5).tolist() == [False] * 8 + [True]
    assert state.argmax(dim=1).tolist() == actions.tolist()


def test_it_changes_no_weight_of_the_frames(labelled, classified, tmp_path):
    plain, both = (
        weights(train("world-tiny", labelled, tmp_path, judge=False, **QUICK)),
        weights(classified),
    )
    assert any(name.startswith("judge.") for name in both.keys() - plain.keys())
    torch.testing.assert_close({name: both[name] for name in plain}, plain, rtol=0, atol=0)


def test_flags_rewards_and_a_file_of_labels_teach_the_same(labelled, classified, tmp_path):
    outcomes = {episode.id: episode.success for episode in etude.open_dataset(labelled)}
    won = sum(outcomes.values())
    assert etude.load(classified).judge.outcomes.tolist() == [8 - won, won]
    assert 0 < won < 8

    labels = write_labels(tmp_path / "labels.csv", outcomes)
    for outcome, settings in {"next.reward": {}, None: {"labels": labels}}.items():
        data = record(tmp_path / f"{outcome}-data", count=8, outcome=outcome)
        run = train("world-tiny", data, tmp_path / f"{outcome}-run", **QUICK, **settings)
        torch.testing.assert_close(weights(run), weights(classified), rtol=0, atol=0)


def test_labels_and_a_least_reward_overrule_the_data(labelled, tmp_path):
    labels = write_labels(tmp_path / "labels.csv", dict.fromkeys(range(8), False))
    settings = QUICK | {"labels": labels, "pick.exclude": ["3"]}
    run = train("world-tiny", labelled, tmp_path / "run", stop_after=2, **settings)
    assert etude.load(run).judge.outcomes.tolist() == [7, 0]
    write_labels(tmp_path / "labels.csv", dict.fromkeys(range(8), True))
    with pytest.raises(RunError, match="other --labels"):
        train("world-tiny", labelled, run, **settings)

    paid = record(tmp_path / "paid", count=8, outcome="next.reward")
    run = train("world-tiny", paid, tmp_path / "strict", success_reward=2, **QUICK)
    assert etude.load(run).judge.outcomes.tolist() == [8, 0]
    with pytest.raises(DataError, match="needs rewards"):
        train("world-tiny", labelled, tmp_path / "unpaid", success_reward=1, **QUICK)


def test_a_run_resumes_once_its_file_of_labels_is_gone(labelled, tmp_path):
    labels = write_labels(tmp_path / "labels.csv", dict.fromkeys(range(8), False))
    flags = {"data": labelled, "out": tmp_path / "run"}
    train("world-tiny", labelled, flags["out"], stop_after=2, labels=labels, **QUICK)
    (tmp_path / "labels.csv").unlink()
    resumed = etude.load(etude.train_preset("world-tiny", **flags).folder)
    assert (resumed.source.step, resumed.judge.outcomes.tolist()) == (4, [8, 0])


def test_a_model_without_one_can_pass_its_weights_on(labelled, tmp_path):
    run = train("world-tiny", labelled, tmp_path / "old", judge=False, **QUICK)
    assert etude.load(train("world-tiny", labelled, tmp_path / "new", init=str(run), **QUICK)).judge


def test_a_faulty_state_stops_no_run_that_never_asked_for_it(labelled, tmp_path):
    def damaged(episode):
        columns = {key: episode[key][:].copy() for key in (CAMERA, STATE, "action", "next.success")}
        columns[STATE][:: 1 + int(episode.id)] = np.nan
        return Recording("", columns)

    write_lerobot(
        tmp_path / "data", map(damaged, etude.open_dataset(labelled)), fps=10, robot_type="dial"
    )
    run = train("world-tiny", tmp_path / "data", tmp_path / "run", **QUICK)
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["skipped_steps"] == 0
    assert all(value.isfinite().all() for value in weights(run).values())


@pytest.mark.parametrize(
    "text",
    [
        "episode,success\n0,1\n1,0\n10,1\n",
        "\ufeffMonday\r\n\r\nNote;Episode ID;Success?\r\na;0;YES\r\nb;1;no\r\n;2;\r\nc;10;Y",
        "0,1\n1,0\n10,1\n",
        "id,episode_number,success\n1,0,1\n2,1,0\n3,10,1\n",
        "episode_name,episode,success\nfirst try,0,1\nslip,1,0\nlast,10,1\n",
        "episode_000000.mp4\tpass\nepisode_000001.mp4\tfail\nepisode_000010.mp4\tpass\n",
        ",episode_index,is_success\n0,0.0,True\n1,1.0,False\n2,10.0,True\n3,10.0,True\n",
    ],
)
def test_labels_are_read_as_people_write_them(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "labels.csv", IDS) == {"0": True, "1": False, "10": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode,success\n0,0.7\n", "episode '0' as '0.7'"),
        ("episode,success\n7,1\n", "episode '7', which its data set does not have"),
        ("episode,success\n1,1\n01,0\n", "episode 1 both ways"),
        ("episode,demo,success\n0,1,1\n", "episode and demo name different episodes"),
        ("episode,failed\n0,1\n", "needs the columns"),
        ("episode,success\n", "labels no episode"),
        ("", "needs the columns"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_labels(tmp_path / "labels.csv", IDS)
