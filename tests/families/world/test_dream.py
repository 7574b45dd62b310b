import av
import numpy as np
import pytest

import etude
from etude.errors import DataError
from etude.families.world.config import ActionSpace
from etude.families.world.dream import read_actions
from tests.families.world.lamp import colours_of


def frames_of(video):
    with av.open(video) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


class Spec:
    actions, stride = ActionSpace(discrete=False, size=2), 1


def test_the_imagined_row_follows_the_true_one(cli, either_run, tmp_path):
    assert cli("dream", either_run, "--out", tmp_path / "a.mp4", "--steps", 7).code == 0
    true, imagined = np.array_split(frames_of(tmp_path / "a.mp4"), 2, axis=1)
    assert len(true) == 2 + 7 + 6  # It pauses at the end.
    assert colours_of(imagined) == colours_of(true)


def test_python_gives_the_commands_video(cli, lamp_run, tmp_path):
    cli("dream", lamp_run, "--out", tmp_path / "a.gif", "--steps", 3)
    video = etude.dream(etude.load(lamp_run), steps=3)
    assert video.as_image_file() == (tmp_path / "a.gif").read_bytes()


def test_actions_come_from_a_file(cli, either_run, tmp_path):
    (tmp_path / "plan.csv").write_text("2\n1\n1\n0\n")
    flags = ["--actions", tmp_path / "plan.csv", "--out", tmp_path / "a.mp4"]
    assert cli("dream", either_run, *flags).code == 0
    assert colours_of(frames_of(tmp_path / "a.mp4"))[1:5] == [2, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "0.5,1\n-2,1e-4\n"),
        ("a.csv", "\ufeffdx,dy\r\n0.5,1\r\n-2,1e-4\r\n"),
        ("a.CSV", "Step;x;y\n0;0,5;1\n1;-2;0,0001\n"),
        ("a.csv", ",0,1\n0,0.5,1\n1,-2,0.0001\n"),
        ("a.csv", "time,action_0,action_1,reward\n0,0.5,1,0\n0.1,-2,1e-4,1\n"),
        ("a.tsv", "0.5\t1\n-2\t1e-4"),
        ("a.json", "[[0.5, 1], [-2, 1e-4]]"),
        ("a.json", '{"actions": [[0.5, 1], [-2, 1e-4]]}'),
        ("a.jsonl", '{"action": [0.5, 1]}\n{"action": [-2, 1e-4]}\n'),
    ],
)
def test_a_file_of_actions_is_read_however_it_was_saved(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    np.testing.assert_allclose(read_actions(tmp_path / name, Spec)[:, 0], [[0.5, 1], [-2, 1e-4]])


@pytest.mark.parametrize("text", ["", "x,y\n", "1,2,3\n", "x,y\n1,\n2,3\n", "x,y\n1,2\n3,oops\n"])
def test_a_wrong_file_of_actions_is_named(tmp_path, text):
    (tmp_path / "plan.csv").write_text(text)
    with pytest.raises(DataError, match=r"plan\.csv"):
        read_actions(tmp_path / "plan.csv", Spec)


def test_dream_explains_mistakes(cli, lamp_run, push_data, tmp_path):
    out = ["--out", tmp_path / "a.mp4"]
    for message, arguments in {
        "Name a world model": [lamp_run / "tokenizer", *out],
        "are 2 wide": [lamp_run, *out, "--data", push_data],
        "no file of actions": [lamp_run, *out, "--actions", tmp_path / "absent.csv"],
        "takes no temperature": [lamp_run, *out, "--temperature", 1],
        "ending in .mp4": [lamp_run, "--out", tmp_path / "a.txt"],
    }.items():
        result = cli("dream", *arguments)
        assert result.code == 2
        assert message in result.err
    assert not list(tmp_path.iterdir())
