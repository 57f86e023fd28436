"""Every format gives the same corpus, however it was saved, or a refusal that names the cause."""

import csv
import gzip
import json
import unicodedata
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import InputError, load_corpus
from ldlm_core.data import readers
from ldlm_core.data.rows import RowFile
from tests.data.user_files import (
    EXTRA_ROWS,
    FRAME,
    HEADER,
    NUMBERED,
    ROWS,
    SENTENCES,
    TEXTS,
    UNLABELLED,
    as_csv,
    as_xlsx,
    load_content,
    rows_of,
)

SAME = {
    "bom.csv": as_csv().encode("utf-8-sig"),
    "joined_boms.csv": "".join(
        "\ufeff" + as_csv([HEADER, *rows], quoting=csv.QUOTE_ALL) for rows in (ROWS[:90], ROWS[90:])
    ),
    "windows.csv": as_csv(lineterminator="\r\n", delimiter=";"),
    "mac.CSV": unicodedata.normalize("NFD", as_csv(lineterminator="\r")),
    "excel_unicode.txt": as_csv(delimiter="\t", lineterminator="\r\n"),
    "renamed.txt": as_csv(),
    "no_extension": as_csv(),
    "records.1": FRAME.to_json(orient="records", lines=True),
    "quoted.tsv": as_csv(delimiter="\t"),
    "breaks.csv": as_csv([HEADER, *((t.replace(" was ", "\r\nwas "), c) for t, c in ROWS)]),
    "title.csv": as_csv([["Review"], ["Exported", "May"], [], HEADER, [], *ROWS, ["", ""]]),
    "sep.csv": "sep=;\n" + as_csv(delimiter=";"),
    "fenced.csv": f"```csv\n{as_csv()}```\n",
    "case.csv": as_csv([(" TEXT", "Label "), (ROWS[0][0], " BAD "), *ROWS[1:]]),
    "joined.csv": as_csv([HEADER, *ROWS[:90], HEADER, *ROWS[90:]]),
    "index.csv": FRAME.to_csv(),
    "extras.csv": FRAME.assign(note="Seen by the staff", shop=["a", "b"] * 90).to_csv(),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    **{f"{o}.json": FRAME.to_json(orient=o) for o in ("records", "columns", "index", "split")},
    "table.json": FRAME.to_json(orient="table"),
    "lists.json": json.dumps(FRAME.to_dict("list")),
    "keys.jsonl": FRAME.to_json(orient="records", lines=True).replace('"text"', '"Text"', 5),
    "arrow.parquet": FRAME.assign(words=FRAME["text"].str.split()).to_parquet(),
    "category.parquet": FRAME.astype({"label": "category"}).to_parquet(row_group_size=50),
    "book.xlsx": as_xlsx(notes=[["Read me"]], data=[["Survey"], [], HEADER, *ROWS]),
    "typed.xlsx": as_xlsx(a=[HEADER, *((1984 if t == "1984" else t, c) for t, c in ROWS)]),
    "return.xlsx": as_xlsx(a=[HEADER, *((t.replace(" ", "_x000D_\n"), c) for t, c in ROWS)]),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_clean_corpus(save, clean, name):
    assert load_corpus(save(SAME[name], name)).fingerprint == clean.fingerprint


UNNAMED_LABELS = {
    "no_header.csv": (as_csv(ROWS), 2),
    "no_header_ids.csv": (as_csv(NUMBERED), 3),
    "german.csv": (as_csv([["Umfrage"], ("Nr", "Meinung", "Klasse"), *NUMBERED]), "klasse"),
    "unnamed.csv": (pd.DataFrame(ROWS).to_csv(), "1"),
    "values.json": (FRAME.to_json(orient="values"), 2),
    "patients.csv": (as_csv([("text", "patient"), *ROWS]), "patient"),
}


@pytest.mark.parametrize("name", UNNAMED_LABELS)
def test_a_column_without_a_labels_name_is_used_only_if_given(save, clean, caplog, name):
    content, column = UNNAMED_LABELS[name]
    path = save(content, name)
    assert not load_corpus(path).labels and "set label_column" in caplog.text
    assert load_corpus(path, label_column=column).fingerprint == clean.fingerprint


PLAIN = {
    "lines.txt": "\r\n\r\n".join(TEXTS),
    "headed.txt": "\n".join(["Sentence", *TEXTS]),
    "titled.txt": "\n".join(["Our reviews", "", "Text", *TEXTS]),
    "unquoted.csv": "\n".join(["text", *TEXTS]),
    "bare.csv": "\n".join(TEXTS),
    "quoted.csv": as_csv([text] for text in TEXTS),
    "row_numbers.csv": FRAME[["text"]].to_csv(),
    "bare_row_numbers.csv": as_csv(enumerate(TEXTS)),
    "not_labels.csv": FRAME[["text"]]
    .assign(
        shop_id=[1, 2] * 90,
        fold=[0, 1, 2] * 60,
        day=["2024-01-01", "2024-01-02"] * 90,
        score=range(180),
    )
    .to_csv(),
    "strings.json": json.dumps(TEXTS),
    "sentences": "\n".join(TEXTS),
    "reviews.dev.0": "\n".join(TEXTS),
    "joined.txt": "\n".join(["text", *TEXTS[:90], "text", *TEXTS[90:]]),
    "joined.csv": "\n".join(["text", *TEXTS[:90], "text", *TEXTS[90:]]),
}


@pytest.mark.parametrize("name", PLAIN)
def test_sentences_stay_whole_and_get_no_labels(save, name):
    assert rows_of(load_corpus(save(PLAIN[name], name))) == sorted(UNLABELLED)


def test_a_text_file_is_not_cut_at_commas_even_if_every_line_has_one(save):
    texts = ["Warm, content", *(f"Sentence number {n}, {'ab'[n % 2]}, yes" for n in range(120))]
    corpus = load_corpus(save("\n".join(texts), "lines.txt"))
    assert rows_of(corpus) == sorted((text, None) for text in texts)


@pytest.mark.parametrize("quotes", [('"Yes" we said.', "No."), ('"Come in.', 'Sit down."')])
def test_quotes_in_an_unquoted_tsv_are_text(save, quotes):
    rows = [*((text, "good") for text in quotes), *ROWS]
    content = "\n".join(map("\t".join, [HEADER, *rows]))
    assert rows_of(load_corpus(save(content, "glue.tsv"))) == sorted(rows)


def test_numbers_are_the_same_labels_in_every_format(save):
    whole = FRAME.assign(label=FRAME["label"].map({"bad": -1, "fair": 0, "good": 1}))
    real = whole.astype({"label": float})
    files = {
        "a.csv": whole.to_csv(),
        "b.csv": real.to_csv(sep=";", decimal=","),
        "c.csv": as_csv([HEADER, *((text, f" {n}") for text, n in whole.to_numpy())]),
        "a.json": real.to_json(orient="records"),
        "a.parquet": real.to_parquet(),
        "a.xlsx": as_xlsx(a=[HEADER, *whole.to_numpy().tolist()]),
    }
    corpora = [load_corpus(save(content, name)) for name, content in files.items()]
    assert {corpus.labels for corpus in corpora} == {("-1", "0", "1")}
    assert len({corpus.fingerprint for corpus in corpora}) == 1


def test_a_guess_comes_with_a_notice(save, caplog):
    load_corpus(save(SAME["book.xlsx"], "book.xlsx"))
    load_corpus(save(as_csv(ROWS)))
    assert "reading the sheet 'data', and not 'notes'" in caplog.text
    assert "has no header" in caplog.text


REFUSED = {
    "ragged.csv": ("\n".join(map(",".join, [HEADER, *ROWS])), "line 8 has 4 cells where 2"),
    "ragged_bare.csv": ("\n".join(map(",".join, ROWS)), r"cells where \d are expected"),
    "quote.csv": (as_csv().replace("\n", '\n"', 1), "line 2: a quote isn't closed"),
    "small.csv": (as_csv([HEADER, *ROWS[:99]]), "99 usable, distinct sentences.*100"),
    "copies.txt": ("The same again.\n" * 200, "1 usable"),
    "typo.csv": (as_csv() + "Nice.,godo\n", r"'godo'.*line 182.*Did you mean 'good'"),
    "ids.csv": (FRAME.assign(label=range(180)).to_csv(), "ids or measurements"),
    "sparse.csv": (FRAME.assign(label=["a", "", ""] * 60).to_csv(), "only 60 of 180 rows"),
    "two.csv": (as_csv([("text", "text"), *zip(TEXTS, TEXTS, strict=True)]), "several columns"),
    "numbers.csv": (as_csv([("a", "b"), *enumerate(range(200))]), "no column of sentences"),
    "multi.json": (json.dumps([{"text": t, "labels": [c]} for t, c in ROWS]), "holds a list"),
    "cut.jsonl": (SAME["lines.jsonl"][:-9], "line 180 isn't valid JSON"),
    "splits.json": (json.dumps({"train": [{"text": "a"}], "test": [{"text": "b"}]}), "several"),
    "deep.json": ("[" * 100_000, "can't be read"),
    "sheets.xlsx": (as_xlsx(a=[HEADER, *ROWS], b=[HEADER, *ROWS]), "several sheets: 'a', 'b'"),
    "cut.xlsx": (SAME["book.xlsx"][:-99], "can't be read as .xlsx"),
    "cut.parquet": (SAME["arrow.parquet"][:-99], "can't be read as .parquet"),
    "workbook.csv": (SAME["book.xlsx"], "isn't utf-8 text"),
    "stray.csv": (as_csv().encode().replace(b"\n", b"\n\xe9", 1), "line 2 isn't utf-8.*cp1252"),
    "utf16.txt": ("Plain text.".encode("utf-16-le"), "encoding=utf-16"),
    "tagged.conllu": ("1\tThen\tthen\tADV\n", "CoNLL"),
    "nested.json": (json.dumps([{"notes": [{"text": t}]} for t in TEXTS]), "'notes' are nested"),
    "long.txt": ("One.\n" + "word " * 20_001, "line 2 is past the limit of 100,000 characters"),
    "long.json": (json.dumps(["word " * 20_001]), "record 1 is past the limit"),
    "empty.csv": ("", "is empty"),
    "blank.txt": ("\ufeff \n", "is empty"),
    "header.csv": ("text,label\n", "a header and no rows"),
    "old.xls": ("x", "save it as one of"),
    "reviews.csv.gz": (gzip.compress(as_csv().encode(), mtime=0), "Unpack it"),
    "gzipped": (gzip.compress(as_csv().encode(), mtime=0), "Unpack it"),
    "zipped.0": (SAME["book.xlsx"], "Unpack it"),
    "nothing": ("", "is empty"),
    "empty.json": ("", "is empty"),
    "empty.xlsx": ("", "is empty"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_cause(save, name):
    content, cause = REFUSED[name]
    with pytest.raises(InputError, match=cause):
        load_corpus(save(content, name))


@pytest.mark.parametrize("name", ["bom.csv", "lines.jsonl", "arrow.parquet", "book.xlsx"])
@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_every_format_has_the_limits(save, monkeypatch, name, limit):
    monkeypatch.setattr(readers, limit, 150)
    with pytest.raises(InputError, match="past the limit"):
        load_corpus(save(SAME[name], name))


def test_a_compressed_file_is_measured_unpacked(save, monkeypatch):
    monkeypatch.setattr(readers, "MAX_BYTES", 50_000)
    padded = FRAME.assign(text=FRAME["text"] + " " * 500)
    workbook = save(as_xlsx(a=padded.to_numpy().tolist()), "big.xlsx")
    for path in (workbook, save(padded.to_parquet(compression="gzip"), "big.parquet")):
        assert path.stat().st_size < readers.MAX_BYTES
        with pytest.raises(InputError, match="unpacked"):
            load_corpus(path)


@pytest.mark.parametrize(
    ("name", "content", "sentence"),
    [
        ("bare.csv", "\n".join([*TEXTS, "1"]), "1"),
        ("labelled.csv", as_csv([*((t, n % 3) for n, t in enumerate(TEXTS)), ("1", "2")]), "1"),
        ("ids.csv", as_csv([("id", "text"), *enumerate([*TEXTS, "text"])]), "text"),
        ("pandas.csv", pd.DataFrame([*TEXTS, "0"]).to_csv(), "0"),
        ("lines.txt", "\n".join([*TEXTS, "text"]), "text"),
        ("strings.json", json.dumps([*TEXTS, "text"]), "text"),
    ],
    ids=lambda value: value[:12],
)
def test_a_sentence_that_equals_a_columns_name_is_kept(save, name, content, sentence):
    corpus = load_corpus(save(content, name))
    assert [text for text, _ in rows_of(corpus)] == sorted([*TEXTS, sentence])


WRITERS = {
    "a.csv": lambda rows: as_csv([HEADER, *rows]),
    "semicolons.csv": lambda rows: as_csv([HEADER, *rows], delimiter=";"),
    "a.tsv": lambda rows: as_csv([HEADER, *rows], delimiter="\t"),
    "a.json": lambda rows: json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows]),
    "a.parquet": lambda rows: pd.DataFrame(rows, columns=HEADER).to_parquet(),
}


@given(EXTRA_ROWS, st.sampled_from(list(WRITERS)))
def test_any_table_gives_its_rows(extra, name):
    rows = [*extra, *ROWS]
    assert rows_of(load_content(WRITERS[name](rows), name)) == sorted(rows)


@given(st.sampled_from(list(SAME)), st.floats(0, 1), st.integers(0, 50), st.binary(max_size=8))
def test_a_damaged_file_is_read_or_refused(name, where, lost, added):
    content = SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode()
    place = int(where * len(content))
    with suppress(InputError):
        corpus = load_content(content[:place] + added + content[place + lost :], name)
        assert len(rows_of(corpus)) <= len(ROWS) + len(added)


@given(st.binary() | SENTENCES, st.sampled_from(["", ".0", ".txt", ".csv", ".json", ".xlsx"]))
def test_any_scrap_is_refused(content, suffix):
    with pytest.raises(InputError):
        load_content(content, f"scrap{suffix}")


SCRIPTS = {
    "cp1251": "Суп номер {} был холодный, и официант опоздал.",
    "gbk": "第{}碗汤是凉的，服务员也来得很晚。",
    "shift_jis": "{}番のスープは冷たくて、店員も遅かった。",
    "cp1250": "Zupa numer {} była zimna, a kelner się spóźnił.",
    "cp1252": "Die Suppe Nummer {} war kühl, und die Soße kostete 5 €.",
    "utf-16-be": "Суп номер {} был холодный.",
}


@pytest.mark.parametrize("encoding", SCRIPTS)
def test_text_in_another_encoding_keeps_its_letters(save, encoding):
    rows = [(SCRIPTS[encoding].format(n), ("bad", "good")[n % 2]) for n in range(120)]
    path = save(as_csv([HEADER, *rows]).encode(encoding))
    assert rows_of(load_corpus(path, encoding=encoding)) == sorted(rows)
    with pytest.raises(InputError, match="encoding="):
        load_corpus(path)


LINES = ["The film was dull.", "Text", "", "We hated it, and we left.", "Sentence", "a\xa0b\tc"]


def test_each_line_of_a_text_file_is_one_input(save):
    assert read_texts(save("\n".join(LINES), "a.txt")) == [*LINES[:-1], "a\xa0b c"]


def test_a_table_of_inputs_needs_the_column_that_is_asked_for(save):
    path = save("source,text\nfilm dull,The film was dull.\n")
    assert read_texts(path, "source") == ["film dull"]
    for content in ("We hated it, and we left.\nIt rained, so we left.\n", "One line.\nAnother.\n"):
        with pytest.raises(InputError, match="has no column 'text'"):
            read_texts(save(content))


SAMPLES = ["", "The soup was cold.", "", "", "We loved the view.", "The soup was cold.", ""]
SAMPLE_FRAME = pd.DataFrame({"text": SAMPLES, "seed": range(len(SAMPLES))})
SAMPLE_FILES = {
    "a.txt": "\n".join(SAMPLES) + "\n",
    "windows.txt": "\r\n".join(SAMPLES) + "\r\n",
    "excel.csv": "\n".join(["My samples", "", "text", *SAMPLES]) + "\n",
    "pandas.csv": SAMPLE_FRAME[["text"]].to_csv(index=False),
    "spaced.csv": SAMPLE_FRAME.to_csv(lineterminator="\n\n"),
    "doubled_returns.csv": SAMPLE_FRAME[["text"]].to_csv(index=False, lineterminator="\r\r\n"),
    "empty_rows.csv": as_csv([HEADER, *((text, text and "good") for text in SAMPLES)]),
    "a.json": json.dumps([text or None for text in SAMPLES]),
    "a.jsonl": SAMPLE_FRAME[["text"]].to_json(orient="records", lines=True),
    "a.parquet": SAMPLE_FRAME.replace("", None).to_parquet(),
    "a.xlsx": as_xlsx(a=[list(SAMPLE_FRAME), *SAMPLE_FRAME.to_numpy().tolist()]),
}


@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_samples_keep_their_order_repeats_and_empty_rows(save, name):
    assert read_texts(save(SAMPLE_FILES[name], name)) == SAMPLES


def test_samples_are_never_taken_from_the_prompts_beside_them(save):
    assert read_texts(save(as_csv([("prompt", "text"), *((t, "") for t in TEXTS)]))) == [""] * 180
    path = save(as_csv([("prompt", "output"), *zip(TEXTS, TEXTS[::-1], strict=True)]))
    with pytest.raises(InputError, match="text_column"):
        read_texts(path)
    assert read_texts(path, "output") == TEXTS[::-1]


def read_texts(path, column="text"):
    return RowFile(path, column).inputs.tolist()
