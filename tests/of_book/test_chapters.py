"""The chapters on other results than the project's, which `make book` covers."""

import json
import re
import runpy
from pathlib import Path

import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup
from IPython.core.interactiveshell import InteractiveShell
from made_up_results import write_grid, write_run

from book.helpers import charts, page
from ldlm_core.runtime.progress import log

ROOT = Path(__file__).parents[2]
CHAPTERS = {p.stem: p.read_text() for p in sorted(ROOT.glob("book/chapters/*.ipynb"))}
HOSTILE = "</script><img src=x onerror=alert(1)> $\\oops{$ **a** & _b_"


def cells_for_a_reader(chapter):
    extension = runpy.run_path(str(ROOT / "book/_extensions/own_conclusions.py"))
    return json.loads(extension["without_conclusions"](CHAPTERS[chapter]))["cells"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """A chapter's output, from the results in tmp_path."""
    monkeypatch.setenv("LDLM_RESULTS_DIR", str(tmp_path))
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(page, "for_a_phone", lambda figure: figure)
    monkeypatch.setattr(page, "as_svg", lambda figure: "")  # drawing takes most of the time
    shell = InteractiveShell.instance()

    def output_of(chapter):
        parts = []
        monkeypatch.setattr(page, "display", lambda shown, raw: parts.append(shown["text/html"]))
        for cell in cells_for_a_reader(chapter):
            if cell["cell_type"] == "code":
                shell.run_cell("".join(cell["source"])).raise_error()
        return BeautifulSoup("".join(parts), "html.parser")

    yield output_of
    InteractiveShell.clear_instance()


def test_every_page_is_in_the_contents():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text())
    listed = [toc["root"], *(c["file"] for part in toc["parts"] for c in part["chapters"])]
    pages = [*ROOT.glob("book/[cm]*/*.md"), *ROOT.glob("book/chapters/*.py")]
    assert sorted(listed) == sorted(str(p.relative_to(ROOT).with_suffix("")) for p in pages)


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_readers_book_has_none_of_our_conclusions(chapter):
    assert not re.search(r"\{eval\}|assert ", json.dumps(cells_for_a_reader(chapter)))


@pytest.mark.parametrize("chapter", sorted(set(CHAPTERS) - {"background", "metrics"}))
def test_an_empty_folder_is_said_to_be_empty(read, chapter):
    output = read(chapter)
    assert "No record" in output.text
    assert not output.select("figcaption:not(:has(.ldlm-published)) .ldlm-ours")


@pytest.mark.parametrize(
    "chapter", ["comparing", "size", "lora", "encoder", "control", "inference"]
)
def test_a_whole_grid_lacks_nothing(read, tmp_path, chapter):
    write_grid(tmp_path, encoder_gain=0.1)
    write_run(tmp_path, "again", seed=1)
    output = read(chapter)
    assert "No record" not in output.text
    assert output.select("figure .ldlm-ours")
    assert not re.search(r"\bnan\b", output.text, re.IGNORECASE)


def test_the_effects_follow_the_records(read, tmp_path):
    write_grid(tmp_path, encoder_gain=0.1, noise=0.001)
    assert read("size").text.count("+0.20 (+0.20 to +0.20)") == 4


@pytest.mark.parametrize("chapter", ["encoder", "control", "appendix", "gallery"])
def test_a_lone_run_of_hostile_text_stays_text(read, tmp_path, chapter):
    names = {"dataset": HOSTILE, "encoder": HOSTILE, "labels": (HOSTILE, "NA")}
    write_run(tmp_path, "<b>$x$", text=HOSTILE, **names)
    output = read(chapter)
    assert not output.select("[onerror], b")
    data = [json.loads(tag.string) for tag in output.select("script[type='application/json']")]
    assert HOSTILE in data[0][0]["texts"] if data else "<b>$x$" in output.text


def test_a_name_in_a_chart_is_no_formula():
    cells = pd.DataFrame({"x": [1, 2], "y": [1.0, 2.0], "by": HOSTILE})
    assert "<svg" in page.as_svg(page.for_a_phone(charts.lines(cells, "x", "y", by="by")))
