import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.errors import ConfigError
from etude.storage.config_files import read_yaml, write_yaml

TEXT = "lr: 1e-4\nname: café\nschedule:\n  warmup: 10\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("indent", ["  ", "\t", "\N{NO-BREAK SPACE}"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, indent, newline):
    (tmp_path / "a.yaml").write_bytes(
        TEXT.replace("  ", indent).replace("\n", newline).encode(encoding)
    )
    assert read_yaml(tmp_path / "a.yaml") == {
        "lr": 1e-4,
        "name": "café",
        "schedule": {"warmup": 10},
    }


def test_scalars_that_old_yaml_misreads_stay_text(tmp_path):
    (tmp_path / "a.yaml").write_text("a: [off, no, 010, 1:30, 2026-01-02, true, 0.5]")
    assert read_yaml(tmp_path / "a.yaml")["a"] == [
        "off",
        "no",
        "010",
        "1:30",
        "2026-01-02",
        True,
        0.5,
    ]


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.text("01e.:-+\t\N{NO-BREAK SPACE}"),
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text("ab"), st.one_of(scalars, st.lists(scalars))))
def test_what_is_written_is_read_back(tmp_path_factory, values):
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    write_yaml(path, values)
    assert read_yaml(path) == values


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3 is not valid YAML: a is set twice"),
        ("a: [1", "line 2 is not valid YAML"),
        ("steps:1000", "with a space after"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("a: " + "[" * 5000, "nest"),
        ("a: &a [*a]", "deeper than 32"),
        (LAUGHS, "over 200,000 values"),
        ("#" * 4_000_001, "larger than 4,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_yaml(tmp_path / "a.yaml")


def test_text_stays_as_it_was_typed(tmp_path):
    (tmp_path / "a.yaml").write_text(
        'out: 2024_01_05\nids: [1_0, 0x1f]\ntask: "a\tb\xa0c"', "utf-8"
    )
    typed = {"out": "2024_01_05", "ids": ["1_0", "0x1f"], "task": "a\tb\xa0c"}
    assert read_yaml(tmp_path / "a.yaml") == typed


@pytest.mark.parametrize("raw", ["a: café\nb: ".encode() + b"\xff", "\na: кубик".encode("cp1251")])
def test_text_in_no_known_encoding_is_refused(tmp_path, raw):
    (tmp_path / "a.yaml").write_bytes(raw)
    with pytest.raises(ConfigError, match="not UTF-8 text at line 2"):
        read_yaml(tmp_path / "a.yaml")


def test_a_tab_among_spaces_is_one_level(tmp_path):
    (tmp_path / "a.yaml").write_text("ema:\n  decay: 0.9\n\tevery: 2\n")
    assert read_yaml(tmp_path / "a.yaml") == {"ema": {"decay": 0.9, "every": 2}}
