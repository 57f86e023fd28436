import csv
import io
import threading
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ldlm_core.study.explorer.listing import (
    Listing,
    VectorMap,
    changed_spans,
    describe_edit,
    error_html,
    found_spans,
    search_pattern,
    sentence_html,
    table_html,
)
from ldlm_core.study.explorer.panels import ResultPane
from ldlm_core.study.report import as_csv

awkward = st.text("ab <>&\"'=+-@;,$\t\r\n１＝", max_size=12)


def covered(text, spans):
    return [text[start:end] for start, end in spans]


def listing_of(text):
    row = {"text": text, "run": text, "label": text, "nearest": text, "similarity": -0.5}
    return Listing(text, [text], pd.DataFrame([row]), ["label", "run"])


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags = "", set()
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *(name for name, _ in attrs)}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("before", "text", "expected"),
    [
        ("The film is bad.", "The film is very good.", ["very good"]),
        ("The film is bad.", "The film is bad!", ["!"]),
        ("The film is bad.", "A film isn't bad.", ["A", "isn't"]),
        ("The film is very bad.", "The film  is bad.", []),
        ("", "New", ["New"]),
    ],
)
def test_changed_words_are_highlighted(before, text, expected):
    assert covered(text, changed_spans(text, before)) == expected


@pytest.mark.parametrize(
    ("phrase", "expected"),
    [("good", ["Good", "GOOD"]), ("(in parts", ["(in  parts"]), ("g.od", []), (" ", [])],
)
def test_a_search_is_no_regular_expression(phrase, expected):
    text = "Good (in  parts). GOOD."
    assert covered(text, found_spans(text, search_pattern(phrase))) == expected


def test_overlapping_highlights_keep_both_kinds():
    assert (
        '<mark class="ldlm-memorised">ab</mark><mark class="ldlm-found ldlm-memorised">&lt;</mark>'
        '<mark class="ldlm-found">d</mark>e'
    ) in sentence_html({"text": "ab<de", "memorised_spans": [(0, 3)], "found_spans": [(2, 4)]})


@given(awkward)
@example('<img src=x onerror="alert(1)">&amp;</table>')
def test_text_stays_text_in_html(text):
    assert Parsed(sentence_html({"text": text, "found_spans": [(1, 3)]})).text == text
    page = Parsed(table_html([listing_of(text)]) + error_html(ValueError(text)))
    assert page.tags <= {"table", "thead", "tr", "th", "td", "div", "class", "dir", "role"}
    assert page.text.count(text) >= 7
    picture = VectorMap([text], np.zeros((1, 2)), np.ones((1, 2)), "").html(0)
    assert "<img" not in picture and Parsed(picture).text == text


@given(awkward, st.sampled_from(",;\t"))
@example("=1+1", ",")
@example('a;"=1+1', ";")
@example("a\n @b", ";")
def test_no_exported_text_is_a_formula_however_the_file_is_split(text, delimiter):
    file = io.StringIO(as_csv(listing_of(text).rows).decode("utf-8-sig"), newline="")
    cells = {cell for row in csv.reader(file, delimiter=delimiter) for cell in row} - {"-0.5"}
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for cell in cells)


def test_ordinary_text_and_numbers_are_exported_unchanged():
    texts = ['Café, "well-known"; 2+2=4\nNA', "- dull"]
    table = pd.read_csv(io.BytesIO(as_csv(pd.concat(listing_of(text).rows for text in texts))))
    assert table["text"].tolist() == [texts[0], "'- dull"]
    assert table["similarity"].tolist() == [-0.5, -0.5]


def test_only_the_latest_job_is_shown_and_submitting_never_waits():
    started, may_finish, ran, shown = threading.Event(), threading.Event(), [], []
    pane = ResultPane(on_shown=lambda listings: shown.extend(each.title for each in listings))
    pane.show(lambda: started.set() or (may_finish.wait() and [listing_of("slow")]))
    started.wait()
    for name in ("overtaken", "latest"):
        pane.show(lambda name=name: ran.append(name) or [listing_of(name)])
    may_finish.set()
    pane.wait()
    assert ran == shown == ["latest"]
    pane.show(lambda: 1 / 0)
    pane.wait()
    assert "ZeroDivisionError" in pane.body.value


def test_an_edit_says_what_it_deleted_or_that_it_changed_nothing():
    edits = ("It was good.", "It was not good.", "It was not bad.")
    found = [describe_edit(text, "It was not good.") for text in edits]
    assert found == ["deleted: not", "unchanged", None]
