"""The manual works as written.

A page's `sh` and `python` blocks run, in order, in one folder. Other blocks need the reader's own
files or hours, so of their commands only the flags are checked.
"""

import re
import runpy
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from etude.cli import parsing
from etude.families.table import PRESETS
from etude.workflows.presets import family_of, resolve

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RUNNABLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(text):
    for line in re.findall(r"^(?: {4})?etude (\w.*)", text.replace("\\\n", ""), re.MULTILINE):
        yield shlex.split(line, comments=True)


def at_tiny_size(words):
    if words[0] == "train" and "--steps" not in words:
        config = resolve(words[1])
        has_parent = family_of(config).parent and config.uses_parent
        return [*words, "--steps", "4", *(["--parent.steps", "4"] if has_parent else [])]
    matches = (sorted(Path().glob(word)) if "*" in word else [word] for word in words)
    return [match for found in matches for match in found]


@pytest.mark.parametrize("name", [n for n, p in PAGES.items() if RUNNABLE.search(p.read_text())])
def test_the_examples_run(name, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, block in RUNNABLE.findall(PAGES[name].read_text()):
        if language == "python":
            Path("block.py").write_text(block)
            names = runpy.run_path("block.py", names)
        for words in commands(block) if language == "sh" else ():
            result = cli(*at_tiny_size(words))
            assert result.code == 0, f"etude {shlex.join(words)}\n{result.err}"


@pytest.mark.parametrize("name", PAGES)
def test_every_command_has_only_real_flags(name, cli, monkeypatch):
    parse = parsing.tyro.cli

    def parse_and_stop(*args, **options):
        parse(*args, **options)
        raise StopIteration

    monkeypatch.setattr(parsing.tyro, "cli", parse_and_stop)
    blocks = re.findall(r"^```.*?^```|(?:^ {4}.*?\n)+", PAGES[name].read_text(), re.M | re.S)
    for words in commands("\n".join(blocks)):
        if words[0] == "train" and words[1].endswith(".yaml"):
            words[1] = next(iter(PRESETS))
        with suppress(StopIteration):
            pytest.fail(f"etude {shlex.join(words)}\n{cli(*words).err}")


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{path}#{anchor}"
