import pytest


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    """Drawing them would take longer than these runs do. The report has its own tests."""
    monkeypatch.setattr("etude.report.page.draw_charts", lambda rows: [])
