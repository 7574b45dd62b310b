from dataclasses import replace

from etude.report.ranking import Ranking
from etude.sim.collect import collect_episodes
from etude.workflows.demo import NOISE, run_demo
from etude.workflows.presets import resolve
from etude.workflows.training import train_preset


def test_the_demo_records_trains_ranks_and_reports_and_can_be_repeated(tmp_path):
    report = run_demo(tmp_path / "demo", "world-tiny", episodes=6)
    page = report.read_text()
    assert page.count("<video") == 6
    assert 'class="baseline"' in page
    assert "Real success" in page
    policies = Ranking.read(tmp_path / "demo/ranking").policies
    assert [(policy.imagined.episodes, policy.real.episodes) for policy in policies] == [(2, 2)] * 5
    assert run_demo(tmp_path / "demo", "world-tiny", episodes=6).read_text() == page


def test_a_demo_that_an_earlier_release_began_is_finished(tmp_path):
    collect_episodes("push", tmp_path / "data", 3, NOISE)
    begun = {"data": (str(tmp_path / "data"),), "out": tmp_path, "judge": False, "stop_after": 39}
    train_preset(replace(resolve("world-tiny"), **begun))
    assert "<dd>40</dd>" in run_demo(tmp_path, "world-tiny", episodes=3).read_text()
