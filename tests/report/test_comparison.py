import base64
import re

from tests.engine.recipes import rows, run
from tests.report.test_page import MARKUP, Marked, Page


def table_rows(path):
    found = re.findall(r"<tr[^>]*><th>(.*?)</th>(.*?)</tr>", path.read_text())
    return {label: re.findall(r"<td[^>]*>(.*?)</td>", cells) for label, cells in found}


def test_runs_are_set_side_by_side(tmp_path, cli):
    first, second = tmp_path / "_a/run", tmp_path / "<b>/run"
    run(first, lr=0.02)
    run(second, Marked, stop_after=8, **{"optimizer.clip": 5})
    result = cli("report", first, second, first)
    assert result.out.splitlines()[2:] == [f"Comparison: {first}/comparison.html"]

    table, page = table_rows(first / "comparison.html"), Page(first / "comparison.html")
    assert (table["lr"], table["optimizer.clip"]) == (["0.02", "0.01"], ["1.0", "5.0"])
    assert not {"batch_size", "out"} & table.keys()
    assert table["Steps"] == ["12", "8"]
    assert table["loss"] == [f"{rows(each)[-1]['val/loss']:#.4g}" for each in (first, second)]
    assert MARKUP in page.text
    chart = base64.b64decode(page.sources[0].partition(",")[2]).decode()
    assert ("_a/run" in chart, "&lt;b&gt;/run" in chart) == (True, True)

    assert "not a run folder" in cli("report", first, tmp_path).err
    assert "ending in .html" in cli("report", first, second, "--out", first / "run.json").err
