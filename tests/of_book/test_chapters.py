"""The chapters on a reader's own results. `make book` covers them on the project's."""

import json
import re
import runpy
from pathlib import Path

import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup
from IPython.core.interactiveshell import InteractiveShell
from made_up_results import write_grid, write_run, write_thesis_grid

from book.helpers import charts, page
from ldlm_core import InputError
from ldlm_core.models.files import write_record
from ldlm_core.models.progress import log

ROOT = Path(__file__).parents[2]
CHAPTERS = {p.stem: p.read_text() for p in sorted(ROOT.glob("book/chapters/*.ipynb"))}
OPENING = "from book.helpers import chapter, page; study = chapter.open_study(None)"
HOSTILE = "</script><img src=x onerror=alert(1)> $\\oops{$ **a** & _b_"


def cells_for_a_reader(chapter):
    extension = runpy.run_path(str(ROOT / "book/_extensions/own_conclusions.py"))
    return json.loads(extension["without_conclusions"](CHAPTERS[chapter]))["cells"]


@pytest.fixture
def run_code(tmp_path, monkeypatch):
    """Run cells in a new kernel, on the results in tmp_path, and return the page that they make."""
    monkeypatch.setenv("LDLM_RESULTS_DIR", str(tmp_path))
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(page, "for_a_phone", lambda figure: figure)
    monkeypatch.setattr(page, "as_svg", lambda figure: "")  # drawing takes most of the time

    def page_of(*cells):
        InteractiveShell.clear_instance()
        shell, parts = InteractiveShell.instance(), []
        monkeypatch.setattr(page, "display", lambda shown, raw: parts.append(shown["text/html"]))
        for cell in cells:
            shell.run_cell(cell).raise_error()
        return BeautifulSoup("".join(parts), "html.parser")

    yield page_of
    InteractiveShell.clear_instance()


@pytest.fixture
def read(run_code):
    """Run a chapter, and return its page."""
    return lambda chapter: run_code(
        *("".join(c["source"]) for c in cells_for_a_reader(chapter) if c["cell_type"] == "code")
    )


@pytest.mark.parametrize(
    ("cell", "error"),
    [
        ("1 / 0", ZeroDivisionError),
        ("{}['mauve']", KeyError),
        ("assert False", AssertionError),
        ("never_defined", NameError),
        ("study.record('damaged')", InputError),
    ],
)
def test_a_cell_that_crashes_stops_the_chapter(run_code, tmp_path, cell, error):
    (tmp_path / "damaged.json").write_text("{")
    with pytest.raises(error):
        run_code(OPENING, "speed = study.record('speed')", cell)


def test_a_missing_record_skips_only_the_cells_that_need_it(run_code):
    cells = ["speed = study.record('speed')", "gain = speed['speedup']", "gain + 1"]
    notices = run_code(OPENING, *cells, "page.notice('The end.')").select(".ldlm-notice")
    assert [notice.text for notice in notices[1:]] == [
        "No record: The results folder has no speed.json.",
        "The end.",
    ]


def test_every_page_is_in_the_contents():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text())
    listed = [toc["root"], *(c["file"] for part in toc["parts"] for c in part["chapters"])]
    pages = [*ROOT.glob("book/[cm]*/*.md"), *ROOT.glob("book/chapters/*.py")]
    assert sorted(listed) == sorted(str(p.relative_to(ROOT).with_suffix("")) for p in pages)


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_a_readers_book_has_none_of_our_conclusions(chapter):
    assert not re.search(r"\{eval\}|assert ", json.dumps(cells_for_a_reader(chapter)))


# In a reader's book, the chapters that are left out read no record.
@pytest.mark.parametrize("chapter", sorted(set(CHAPTERS) - {"background", "findings", "limits"}))
def test_an_empty_folder_is_said_to_be_empty(read, chapter):
    output = read(chapter)
    assert "No record" in output.text
    assert not output.select("figcaption:not(:has(.ldlm-published)) .ldlm-ours")


@pytest.mark.parametrize("chapter", ["replication", "questions", "appendix"])
def test_a_whole_grid_lacks_nothing(read, tmp_path, chapter):
    write_grid(tmp_path, encoder_gain=0.1)
    write_run(tmp_path, "again", seed=1)
    output = read(chapter)
    missing = [own.text for own in output.select(".ldlm-notice") if "No record" in own.text]
    assert all(re.search("gpt2-large|corpora/|recovery/", own) for own in missing)  # of no grid
    assert output.select("figure .ldlm-ours")
    assert not re.search(r"\bnan\b", output.text, re.IGNORECASE)


def test_a_finished_thesis_grid_fills_each_of_the_thesiss_tables(read, tmp_path):
    write_thesis_grid(tmp_path)
    figures = {own.figcaption.text: own for own in read("replication").select("figure")}

    def rows(subject, by="Ours, full size"):
        (figure,) = (own for caption, own in figures.items() if subject in caption)
        cells = ([cell.text for cell in row.select("td")] for row in figure.select("tr"))
        return [row for row in cells if by in row]

    for table in ("The baseline", "4.1, which", "Table 4.2", "4.3", "4.4", "4.5", "A.2, of", "A.3"):
        assert len(rows(table)) == len(rows(table, "Thesis")) > 0
    assert rows("The baseline")[1][2:4] == ["BART-base (512, 10)", "0.700 ± 0.014"]
    assert rows("beats its partner")[-1][2:5] == ["15", "100%", "100%"]


def test_a_frozen_decoders_table_links_to_its_own_samples(read, tmp_path):
    write_run(tmp_path, "mine")
    links = [own["href"] for own in read("appendix").select("a")]
    assert links == [f"gallery.html#run=mine&by={own}" for own in ("frozen+decoder", "model")]


def test_a_warning_stops_our_own_book(run_code, monkeypatch):
    monkeypatch.delenv("LDLM_RESULTS_DIR")
    with pytest.raises(RuntimeError, match="has a warning: Too few"):
        run_code(OPENING, "chapter.log.warning('Too few.')")


def test_no_chapter_crashes_on_a_lone_run_without_labels_or_decoder_tuning(read, tmp_path):
    write_run(tmp_path, "mine", dataset="e2e", tune_decoder=False)
    for chapter in sorted(set(CHAPTERS) - {"background", "metrics"}):
        read(chapter)


@pytest.mark.parametrize("chapter", ["replication", "questions"])
def test_runs_without_mauve_are_a_missing_record(read, tmp_path, chapter):
    write_run(tmp_path, "large")
    write_run(tmp_path, "small", dim=128, layers=2)
    for file in tmp_path.glob("runs/*/scores.csv"):
        file.write_text(re.sub(r"(?m)^mauve,[^,]*", "mauve,", file.read_text()))
    assert re.search("No record: .*MAUVE", read(chapter).text)


def test_runs_outside_every_grid_are_a_missing_record(read, tmp_path):
    write_run(tmp_path, "mine")
    write_record(tmp_path / "grids/planned.json", {"cells": {"unfinished": {}}})
    assert "no finished cell of a grid" in read("questions").text


def test_the_effects_follow_the_records(read, tmp_path):
    write_grid(tmp_path, encoder_gain=0.1, noise=0.001)
    assert read("questions").text.count("+0.20 (+0.20 to +0.20)") == 4


@pytest.mark.parametrize("chapter", ["appendix", "gallery"])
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
