from html.parser import HTMLParser

import numpy as np

import etude
from etude.report.curves import group
from tests.engine.recipes import Regression, run

MARKUP = '<img src=x onerror="alert(1)"> $\\frac$'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link")
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


class Marked(Regression):
    def forward(self, batch, phase, step):
        loss = super().forward(batch, phase, step)["loss"]
        return {"loss": loss, MARKUP: loss}

    def report(self, batch):
        return {MARKUP: etude.Video(np.zeros((2, 8, 8, 3), np.uint8), caption=f"Task: {MARKUP}")}


def test_the_page_needs_no_other_file_and_keeps_text_as_text(tmp_path, cli, charts):
    run(tmp_path / "<b>run", Marked)
    (tmp_path / "<b>run/report.html").unlink()
    assert cli("report", tmp_path / "<b>run").out == f"Report: {tmp_path}/<b>run/report.html\n"
    page = Page(tmp_path / "<b>run/report.html")
    kinds = {source.partition(";")[0] for source in page.sources}
    assert kinds == {"data:video/mp4", "data:image/svg+xml"}
    for text in ("<b>run", f"Task: {MARKUP}", "Validation at step 12", "batch_size: 8"):
        assert text in page.text


def test_a_score_shares_its_chart_with_its_baselines():
    keys = ["step", "train/lr", "val/psnr", "val/psnr_repeat_last", "train/loss", "val/loss"]
    assert list(group([*keys, "train/loss_scale"]).items()) == [
        ("loss", ["train/loss", "val/loss"]),
        ("psnr", ["val/psnr", "val/psnr_repeat_last"]),
        ("lr", ["train/lr"]),
        ("loss_scale", ["train/loss_scale"]),
    ]
