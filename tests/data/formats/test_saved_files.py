"""The files that people type, as editors and spreadsheets save them."""

import json
import unicodedata

import numpy as np
import pytest

from etude.errors import DataError
from tests.data import shard_writers
from tests.data.builders import (
    TASKS,
    assert_paired,
    encoded,
    frames_of,
    json_lines,
    opened,
    said,
    write,
    write_lerobot,
)

SAVES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: f"\n{text}\n  \n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
however_saved = pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
ACTIONS = np.array([[0.0001, -12.5], [1234.75, 2], [3, 4]], np.float32)
CSV = "x,y\n1e-4,-12.5\n1234.75,2\n3,4\n"


@pytest.fixture
def episodes(tmp_path):
    """Opens a folder with an episode of three frames for each side-car given."""

    def open_with(*contents, name="actions.csv"):
        for number, content in enumerate(contents):
            for step, frame in enumerate(frames_of(range(3))):
                write(tmp_path / f"ep{number}/{step}.png", encoded(frame))
            write(tmp_path / f"ep{number}/{name}", content)
        return opened(tmp_path)

    return open_with


@however_saved
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("actions.csv", CSV),
        ("log.jsonl", json_lines({"action": row} for row in ACTIONS.tolist())),
        ("log.json", json.dumps({"actions": ACTIONS.tolist()}, indent=1)),
    ],
)
def test_side_cars(episodes, save, name, text):
    np.testing.assert_array_equal(episodes(save(text), name=name)[0].actions, ACTIONS)


@pytest.mark.parametrize(
    "text",
    [
        "X;Y\n0,0001;-12,5\n1.234,75;2\n3;4\n",
        "y,x\n-12.5,1e-4\n2,1234.75\n4,3\n",
        "x,y,remarks\n1e-4,-12.5,ok\n1234.75,2,7\n3,4,ok\n",
        CSV.replace("-12.5", "(12.5)"),
        CSV.replace("-12.5", "12.5-"),
        CSV.replace("3,4", ",\n3,4"),
        CSV.replace("x,y", "0,1").replace(",2", ",2.0").replace("3,4", "3.0,4.0"),
        CSV.replace("3,4", "\uff13,\uff14"),
    ],
)
def test_one_episodes_table_may_be_typed_differently(episodes, text):
    np.testing.assert_array_equal(episodes(CSV, text)[1].actions, ACTIONS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CSV.replace("1234.75", "#DIV/0!"), "row 2: x is '#DIV/0!'"),
        (CSV.replace("y\n", "y\nm,m\n"), "row 1: x is 'm'"),
        (CSV.replace("1234.75", "n/a"), "NaN in episode ep1, step 1, dimension 0"),
        ("frame,x,y\n0,1,1\n2,1,1\n", "3 frames, but 2 rows"),
        ("x\n1\n2\n3\n", "1 wide in episode ep1"),
        ("0,1\n0.5,1.5\n2.5,3.5\n", "Line 1 of"),
        ("0,1\n1,1\n2,2\n3,3\n", "Line 1 of"),
        ("x,y\n1,1\n,\n3,3\n", "Line 3 of"),
        ("x,,y\n1,5,1\n2,5,2\n3,5,3\n", "numbers without a heading (column 2)"),
        ("x,y\n", "ep1 has no actions"),
        ("", "is empty"),
    ],
)
def test_a_spoilt_table_is_named_and_costs_only_its_episode(episodes, text, cause):
    dataset = episodes(CSV, text)
    assert cause in said(dataset, "error")
    assert {problem.episode for problem in dataset.problems} == {"ep1"}


@however_saved
def test_a_listing_finds_names_however_they_are_spelled(tmp_path, save):
    write(tmp_path / unicodedata.normalize("NFD", "café 1.png"), encoded(frames_of([0])[0]))
    write(tmp_path / "metadata.csv", save("file_name,label\nCafé\u00a01.PNG,Tür\n"))
    assert opened(tmp_path)[0]["label"][0] == "Tür"


@however_saved
def test_lerobot_metadata(tmp_path, save):
    for path in (write_lerobot(tmp_path, [3, 3]) / "meta").iterdir():
        write(path, save(path.read_text("utf-8")))
    dataset = opened(tmp_path)
    assert_paired(dataset, [3, 3])
    assert (dataset.problems, dataset[1].task) == ([], TASKS[1])


@however_saved
def test_shard_lists(tmp_path, save):
    shard_writers.write_shard(tmp_path / "é.tar", [7])
    listed = write(tmp_path / "list.json", save('[\n  "é.tar"\n]\n'))
    assert shard_writers.numbers_in(opened(listed)) == [7]


@pytest.mark.parametrize("text", ['["a.tar",\n]', '[\n// train\n"a.tar"]'])
def test_what_json_forbids_is_explained(tmp_path, text):
    with pytest.raises(DataError, match=r"not valid JSON: .* at line 2"):
        opened(write(tmp_path / "list.json", text))
