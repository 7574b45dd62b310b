import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.data.files.delimited import parse_delimited
from etude.errors import DataError

seeded = settings(derandomize=True, database=None, deadline=None)
EXPECTED = {"file_name": ["a.png", "b.png"], "x": [0.0001, -1234.5], "y": [2, 3]}


@pytest.mark.parametrize(
    "text",
    [
        "file_name,x,y\na.png,1e-4,2\nb.png,-1234.5,3",
        "File Name ; X ; Y\na.png ; 0,0001 ; 2\nb.png ; −1.234,5 ; 3\n",
        "sep=|\nfile_name|x|y\na.png|.0001|+2\nb.png|-1 234.5|3\n",
        'Run 7,,\n\nfile_name,x,y,\na.png,1.00E-04,2,\n,,,\nb.png,"-1,234.50",3,\n# Exported\n',
        ",file_name,x,y\n0,a.png,0.0001,2\n1,b.png,-1234.5,3\n",
        "file_name\tx\ty\na.png\t1e-4\t2\nfile_name\tx\ty\nb.png\t-1234.5\t3\n",
    ],
)
def test_one_table_however_it_was_saved(text):
    assert parse_delimited(text, "t.csv") == EXPECTED


@pytest.mark.parametrize("title", ["Shots", "Shots,,", "Shots\n\nBy Ada", "Exported,2024"])
@pytest.mark.parametrize("sparse", ["b.png", "b.png,,", "b.png,,mug"])
def test_a_title_is_passed_over_however_sparse_the_rows(title, sparse):
    table = "\n".join(["file,angle,object", *[sparse] * 5, "a.png,30,pan"])
    found = parse_delimited(f"{title}\n{table}", "t.csv")
    assert found == parse_delimited(table, "t.csv")
    assert found["angle"] == [None] * 5 + [30]


def test_a_title_over_sparse_text():
    found = parse_delimited("Labels\nfile,label\na\nb\nc\nd,cat\n", "t.csv")
    assert found == {"file": [*"abcd"], "label": [None, None, None, "cat"]}


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("file,label\na,cat\nb,dog\nc,\n", {"file": [*"abc"], "label": ["cat", "dog", None]}),
        ("1,,\n,2,\n3,4,5\n", {"0": [1, None, 3], "1": [None, 2, 4], "2": [None, None, 5]}),
        ("x,,z\n1,7,3\n", {"x": [1], "(column 2)": [7], "z": [3]}),
        ('x\n"[1. -2.]"\n"(3, 4e1)"\n"[[5], [6]]"', {"x": [[1, -2], [3, 40], [[5], [6]]]}),
        (f"x\n{'1' * 100_000}a\n", {"x": ["1" * 100_000 + "a"]}),
    ],
    ids=["sparse last row", "gaps without headings", "unnamed column", "lists", "endless digits"],
)
def test_no_cell_is_lost(text, columns):
    assert parse_delimited(text, "t.csv") == columns


def test_a_file_from_savetxt():
    assert parse_delimited("1.0e+00 2.5e+00\n3.0e+00 4.0e+00\n", "t") == {
        "0": [1, 3],
        "1": [2.5, 4],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;y\n1,234;5\n", "line 2: the mark in 1,234 could be"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4 has more cells"),
        ("x,y\n1,2\nsee,my,notes\n5,6\n", "line 3 has more cells"),
        ("file,task\na,pick, place\nb,lift\nc,push\n", "line 2 has more cells"),
        ("1,250;0.5\n2;0.25\n", "line 1: the mark in 1,250 could be"),
        ("x;y\n0,5;1.250\n", "line 2: the mark in 1.250 could be"),
        ("x\n0,5\n1,5\n", "line 2 has more cells"),
        ('episode,note\n0,"5 inch\n1,ok\n2,ok\n', "line 2: .* quotation marks"),
        ("x,X\n1,2\n", "two columns called x"),
    ],
)
def test_what_is_ambiguous_is_refused(text, cause):
    with pytest.raises(DataError, match=cause):
        parse_delimited(text, "t.csv")


@seeded
@given(
    st.lists(
        st.tuples(st.text('ab ,;|"\né'), st.floats(allow_nan=False), st.integers(-99, 99)),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(rows, delimiter, quoting):
    rows, file = [(f"x{text}x", number, count) for text, number, count in rows], io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([("task", "value", "count"), *rows])
    assert list(zip(*parse_delimited(file.getvalue(), "t").values(), strict=True)) == rows


@seeded
@given(st.text('01.,;"\n e-[]()a\t'))
def test_any_text_gives_even_columns_or_a_clear_error(text):
    try:
        columns = parse_delimited(text, "t.csv")
    except DataError:
        return
    assert len({len(column) for column in columns.values()}) <= 1


@pytest.mark.parametrize(
    ("text", "first_column"),
    [
        ("0\n2\n0\n", [0, 2, 0]),
        ("0,1\n2,3\n0,1\n", [0, 2, 0]),
        (",0,1\n0,5,6\n1,7,8\n", [5, 7]),
        ("0,1\n0.5,1.0\n0.0,1.0\n", [0.5, 0]),
    ],
)
def test_a_first_row_of_numbers_is_data_unless_pandas_wrote_it(text, first_column):
    assert parse_delimited(text, "t.csv")["0"] == first_column
