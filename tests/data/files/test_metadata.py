import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.files.metadata import json_values, read_json
from etude.data.files.paths import inside, natural_key
from etude.data.limits import MAX_METADATA_BYTES
from etude.errors import DataError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


@seeded
@given(
    st.lists(st.lists(values, max_size=2), max_size=4),
    st.sampled_from(["\n", " \n\n "]),
    st.booleans(),
)
def test_json_values_are_read_back_wherever_lines_break(items, gap, spread):
    texts = [json.dumps(item, indent=2 if spread else None, ensure_ascii=False) for item in items]
    assert list(json_values(gap.join(texts), "x")) == items


@pytest.mark.parametrize("depth", [202, 1_000_000])
def test_endless_nesting_is_refused(depth):
    with pytest.raises(DataError, match="recursion limit"):
        list(json_values("[" * depth + "]" * depth, "x"))


def test_a_fault_in_json_lines_is_named_by_its_line_in_the_file():
    with pytest.raises(DataError, match="trailing comma at line 4 column 9"):
        list(json_values('{"a": 1}\n\n{"a": 2}\n{"a": 3,}\n', "x"))


def test_a_vast_file_is_refused(tmp_path):
    with (tmp_path / "info.json").open("wb") as file:
        file.truncate(MAX_METADATA_BYTES + 1)
    with pytest.raises(DataError, match="larger than 268,435,456"):
        read_json(tmp_path / "info.json")


@seeded
@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "a", "C:", " "])).map("".join))
def test_no_path_in_metadata_leads_outside(tmp_path_factory, relative):
    root = tmp_path_factory.getbasetemp() / "set"
    try:
        path = inside(root, relative, "x")
    except DataError:
        return
    assert path.resolve().is_relative_to(root.resolve())


@seeded
@given(st.lists(st.integers(0, 10**6)))
def test_names_sort_by_their_numbers(numbers):
    names = [f"Frame_{number}.png" for number in numbers]
    assert sorted(names, key=natural_key) == [f"Frame_{number}.png" for number in sorted(numbers)]
