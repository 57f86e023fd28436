"""Marks, the training text, HTML and CSV: none of it needs a model."""

import csv
import io
import math
import threading
from html.parser import HTMLParser

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ldlm_core.evaluation import memorisation
from ldlm_core.study.explorer import marks, markup
from ldlm_core.study.explorer.background import LatestJob
from ldlm_core.study.explorer.sheet import Sheet
from ldlm_core.study.explorer.training_text import TrainingText
from ldlm_core.study.report import as_csv

TRAINING = ["The cat sat on the mat.", "It isn't a bad film.", "Dogs bark"]
awkward = st.text("ab <>&\"'=+-@;,$\t\r\n１＝", max_size=12)


@pytest.fixture(scope="module")
def training():
    return TrainingText(TRAINING)


def marked(text, found):
    return [text[mark.start : mark.end] for mark in found]


def sheet_of(text):
    row = {"text": text, "run": text, "label": text, "nearest": text, "similarity": -0.5}
    return Sheet(text, [text], pd.DataFrame([row]), [marks.found(text, "a")], ["label", "run"])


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
def test_changed_words_are_marked(before, text, expected):
    assert marked(text, marks.changed(text, before)) == expected


def test_a_search_is_no_regular_expression():
    text = "Good (in  parts). GOOD."
    assert marked(text, marks.found(text, "good")) == ["Good", "GOOD"]
    assert marked(text, marks.found(text, "(in parts")) == ["(in  parts"]
    assert marks.found(text, "g.od") == marks.found(text, " ") == []


def test_memorised_four_grams_are_the_metrics(training):
    text = "A cat sat on the rug. It isn't a dog."
    assert marked(text, training.memorised(text)) == ["cat sat on the", "It isn't a"]
    assert training.memorisation(text) == memorisation([text], TRAINING) == 2 / 10
    assert training.memorised("the cat sat on") == []  # case counts


@given(st.lists(st.sampled_from(["cat", "sat", "on", "the", "mat.", " ", "\n", "é"]), max_size=9))
def test_a_mark_covers_text_that_is_in_training(training, words):
    text = " ".join(words)
    assert all(piece in TRAINING[0] for piece in marked(text, training.memorised(text)))


def test_the_nearest_sentence_has_the_textbook_cosine(training):
    assert training.nearest("dogs BARK") == ("Dogs bark", 1)
    assert training.nearest("The mat sat")[0] == TRAINING[0]
    assert training.nearest("Zebras gallop") == training.nearest("") == (None, None)
    # One term in common, of three each; two of the text's terms are in no training sentence.
    seen, unseen = 1 + math.log(4 / 2), 1 + math.log(4 / 1)
    cosine = seen**2 / (math.sqrt(3) * seen * math.hypot(seen, unseen, unseen))
    assert training.nearest("Dogs howl") == ("Dogs bark", pytest.approx(cosine, abs=1e-3))


def test_overlapping_marks_keep_both_kinds():
    both = [marks.Mark(0, 3, "memorised"), marks.Mark(2, 4, "found")]
    assert markup.sentence("ab<de", both) == (
        '<mark class="ldlm-memorised">ab</mark><mark class="ldlm-found ldlm-memorised">&lt;</mark>'
        '<mark class="ldlm-found">d</mark>e'
    )


@given(awkward)
@example('<img src=x onerror="alert(1)">&amp;</table>')
def test_text_stays_text_in_html(text):
    sheet = sheet_of(text)
    assert Parsed(markup.sentence(text, sheet.marks[0])).text == text
    pieces = markup.table([sheet]), markup.frame(sheet, 0), markup.problem(ValueError(text))
    page = Parsed("".join(pieces) + markup.scale_ends(text, text))
    assert page.tags <= {"table", "thead", "tr", "th", "td", "div", "mark", "class", "dir", "role"}
    assert page.text.count(text) >= 10


@given(awkward, st.sampled_from(",;\t"))
@example("=1+1", ",")
@example('a;"=1+1', ";")
@example("a\n @b", ";")
def test_no_exported_text_is_a_formula_however_the_file_is_split(text, delimiter):
    file = io.StringIO(as_csv(sheet_of(text).rows).decode("utf-8-sig"), newline="")
    cells = {cell for row in csv.reader(file, delimiter=delimiter) for cell in row} - {"-0.5"}
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for cell in cells)


def test_ordinary_text_and_numbers_are_exported_unchanged():
    texts = ['Café, "well-known"; 2+2=4\nNA', "- dull"]
    table = pd.read_csv(io.BytesIO(as_csv(pd.concat(sheet_of(text).rows for text in texts))))
    assert table["text"].tolist() == [texts[0], "'- dull"]
    assert table["similarity"].tolist() == [-0.5, -0.5]


def test_only_the_latest_job_is_reported_and_submitting_never_waits():
    started, release, ran, reported = threading.Event(), threading.Event(), [], []
    jobs = LatestJob(lambda: None, reported.append)
    jobs.submit(lambda: started.set() or release.wait())
    started.wait()
    for name in ("overtaken", "latest"):
        jobs.submit(lambda name=name: ran.append(name) or name)
    release.set()
    jobs.wait()
    assert ran == reported == ["latest"]
    jobs.submit(lambda: 1 / 0)
    jobs.wait()
    assert isinstance(reported[-1], ZeroDivisionError)
