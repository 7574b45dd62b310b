from etude.workflows.demo import run_demo


def test_the_demo_records_trains_and_reports_and_can_be_repeated(tmp_path):
    report = run_demo(tmp_path / "demo", "world-tiny", episodes=6)
    page = report.read_text()
    assert "<video" in page
    assert 'class="baseline"' in page
    assert run_demo(tmp_path / "demo", "world-tiny", episodes=6).read_text() == page
