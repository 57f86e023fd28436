"""A small labelled corpus, and helpers that write it as people and programs save files."""

import csv
import io
import itertools
import tempfile
from pathlib import Path

import openpyxl
import pandas as pd
from hypothesis import strategies as st

from ldlm_core import load_corpus
from ldlm_core.models.text import clean_text

THINGS = ("soup", "café", "terrace", "menu", "waiter", "bread", "music", "salad", "pie", "view")
WORDS = {"bad": ("cold", "dull"), "fair": ("plain", "usual"), "good": ("lovely", "fresh")}
FORMS = ("The {} was {}.", "Well, the {} was {}, I thought.", 'A {}; "{}" for £5, it’s said.')
ROWS = [
    (form.format(thing, words[n]), label)
    for thing, form, n in itertools.product(THINGS, FORMS, (0, 1))
    for label, words in WORDS.items()
]
ROWS[40:43] = [("NA", "fair"), ("null", "good"), ("1984", "bad")]
TEXTS = [text for text, _ in ROWS]
UNLABELLED = [(text, None) for text in TEXTS]
HEADER = ("text", "label")
FRAME = pd.DataFrame(ROWS, columns=HEADER)


def as_csv(rows=(HEADER, *ROWS), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


def as_xlsx(**sheets):
    book, buffer = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def rows_of(corpus):
    return sorted(row for split in corpus.splits.values() for row in split.itertuples(False, None))


NUMBERED = [(n, *row) for n, row in enumerate(ROWS)]


def as_lines(form, rows=ROWS):
    return "\n".join(form.format(text=text, label=label) for text, label in rows)


NUMBERS = [(text, str(list(WORDS).index(label))) for text, label in ROWS]


def load_content(content, name, **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_corpus(path, **settings)


SENTENCES = st.text(st.sampled_from(list("ab é湯1 ,;|\"'\\{}#")) | st.characters(codec="utf-8"))
EXTRA_ROWS = st.lists(
    st.tuples(SENTENCES.map(clean_text).filter(bool), st.sampled_from(list(WORDS))),
    max_size=5,
    unique_by=lambda row: row[0].casefold(),
)


def rows_by_split(corpus):
    return [list(split.itertuples(False, None)) for split in corpus.splits.values()]
