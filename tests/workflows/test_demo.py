from etude.report.ranking import Ranking
from etude.workflows.demo import run_demo


def test_the_demo_records_trains_ranks_and_reports_and_can_be_repeated(tmp_path):
    report = run_demo(tmp_path / "demo", "world-tiny", episodes=6)
    page = report.read_text()
    assert page.count("<video") == 6
    assert 'class="baseline"' in page
    assert "Real success" in page
    policies = Ranking.read(tmp_path / "demo/ranking").policies
    assert [(policy.imagined.episodes, policy.real.episodes) for policy in policies] == [(2, 2)] * 5
    assert run_demo(tmp_path / "demo", "world-tiny", episodes=6).read_text() == page
