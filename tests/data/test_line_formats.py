import re
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import Config, InputError, load_corpus
from ldlm_core.study.experiment.corpora import load_training_corpus
from tests.data.user_files import (
    EXTRA_ROWS,
    NUMBERS,
    ROWS,
    TEXTS,
    UNLABELLED,
    as_csv,
    as_lines,
    load_content,
    rows_of,
)

MARKED = [
    ("{text};{label}", "{text};{label}", ROWS),
    ("{text}@{label}", "{text}@{label}", sorted(ROWS, key=lambda row: row[1])),
    ("{label} | {text}", "{label}|{text}", ROWS),
    ("{label}, {text}", "{label},{text}", NUMBERS),
    ("{text} {label}", "{text} {label}", NUMBERS),
    ("__label__{label} {text}", "__label__{label} {text}", NUMBERS),
    ("{label} {text}", "{label} {text}", [(text, f"place:{label}") for text, label in ROWS]),
    ("name : Aromi | food : Chinese||{text}", "{}||{text}", UNLABELLED),
]


@pytest.mark.parametrize(("written", "suggested", "rows"), MARKED)
def test_labels_inside_lines_are_refused_with_the_format_that_reads_them(
    save, written, suggested, rows
):
    path = save(as_lines(written, rows), "lines.txt")
    with pytest.raises(InputError, match=re.escape(f"set line_format={suggested!r}")):
        load_corpus(path)
    assert rows_of(load_corpus(path, line_format=suggested)) == sorted(rows)
    assert load_corpus(path, line_format="{text}").labels == ()


@pytest.mark.parametrize(
    "lines",
    [
        TEXTS,
        [f"{('The', 'A', 'I')[n % 3]} bus {n} was late {'.!?'[n % 3]}" for n in range(120)],
        [f"{('THE', 'OUR')[n % 2]} BUS {n} WAS {('LATE', 'FULL')[n % 2]}" for n in range(120)],
        [f"Well, bus {n} came at 10:30; it was {('late', 'full')[n % 2]}" for n in range(120)],
    ],
)
def test_ordinary_sentences_need_no_line_format(save, lines):
    corpus = load_corpus(save("\n".join(lines), "lines.txt"))
    assert rows_of(corpus) == sorted((line, None) for line in lines)


@pytest.mark.parametrize(
    ("written", "line_format"),
    [
        ("7;{label};{text};May", "{id};{Label};{text};{}"),
        ("{label}\t{text}", r"{label}\t{text}"),
        (" {{{label}}} <{text}> \r\n", "{{{label}}} <{text}>"),
    ],
)
def test_a_line_format_skips_other_parts(save, clean, written, line_format):
    path = save(as_lines(written), "lines")
    assert load_corpus(path, line_format=line_format).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("line_format", "name", "cause"),
    [
        ("{text};{label}", "a.txt", "line 3 doesn't fit .*No semicolon'"),
        ("__label__{label} {text}", "a.txt", "line 3 has several labels"),
        ("{text};{label}", "a.json", "is for a text file"),
        ("text;label", "a.txt", "needs {text} once"),
        ("{label};{text};{label}", "a.txt", "at most once"),
        ("{label}{text}", "a.txt", "nothing stands between"),
        ("{text};{label", "a.txt", "can't be used"),
        ("{text:5}", "a.txt", "more than a name"),
        ("{text};{lable}", "a.txt", "misspelt {label}"),
    ],
)
def test_a_line_format_that_does_not_fit_is_refused(save, line_format, name, cause):
    path = save("__label__a Late;bad\n\n__label__a __label__b No semicolon", name)
    with pytest.raises(InputError, match=cause):
        load_corpus(path, line_format=line_format)


def test_line_format_is_a_setting(save, clean):
    path = save("sentence;mood\n" + as_lines("{text};{label}"), "a.txt")
    config = Config(
        dataset=str(path), train_limit=0, **yaml.safe_load('line_format: "{text};{label}"')
    )
    assert load_training_corpus(config).fingerprint == clean.fingerprint
    with pytest.raises(InputError, match="built in"):
        load_corpus("demo", line_format="{text}")


@given(EXTRA_ROWS, st.sampled_from([";", ",", " ", "||", "\t"]), st.booleans())
def test_any_lines_give_their_rows_by_their_format(extra, separator, label_first):
    form = separator.join(["{label}", "{text}"] if label_first else ["{text}", "{label}"])
    rows = [*extra, *ROWS]
    assert rows_of(load_content(as_lines(form, rows), "a", line_format=form)) == sorted(rows)


@given(st.lists(st.sampled_from(["{text}", "{label}", "{}", *"{};:! "])).map("".join))
def test_any_line_format_is_used_or_refused(line_format):
    with suppress(InputError):
        load_content(as_lines("{text};{label}"), "a.txt", line_format=line_format)


def test_a_line_format_reads_the_quoted_cells_of_a_one_column_csv(save, clean):
    path = save(as_csv([f"{text};{label}"] for text, label in ROWS))
    assert load_corpus(path, line_format="{text};{label}").fingerprint == clean.fingerprint
