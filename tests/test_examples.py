import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "metric"), [("own_model", "distance"), ("gan", "off_ring")])
def test_an_example_learns(tmp_path, name, metric):
    subprocess.run([sys.executable, EXAMPLES / f"{name}.py", tmp_path], check=True)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last[f"val/{metric}"] < 0.1
    assert (tmp_path / "report.html").exists()
