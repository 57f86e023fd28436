"""A user's files, written here as people and programs save them."""

import csv
import gzip
import io
import itertools
import json
import tempfile
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import Config, InputError, load_corpus
from ldlm_core.data import rows as limits
from ldlm_core.data.corpus import limit_training, random_subset
from ldlm_core.data.text import clean_text, label_name
from ldlm_core.experiment.records import load_training_corpus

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


@pytest.fixture
def save(tmp_path):
    def write(content, name="reviews.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "reviews.csv"
    path.write_bytes(as_csv().encode())
    return load_corpus(path)


def test_one_file_is_split_within_each_class(clean):
    assert rows_of(clean) == sorted(ROWS)
    assert (clean.name, clean.labels, clean.dropped) == ("reviews", tuple(WORDS), {})
    for split, size in zip(clean.splits.values(), (48, 6, 6), strict=True):
        assert Counter(split["label"]) == dict.fromkeys(WORDS, size)


NUMBERED = [(n, *row) for n, row in enumerate(ROWS)]
SAME = {
    "bom.csv": as_csv().encode("utf-8-sig"),
    "utf16.csv": as_csv().encode("utf-16"),
    "utf16_big.csv": ("\ufeff" + as_csv()).encode("utf-16-be"),
    "windows.csv": as_csv(lineterminator="\r\n", delimiter=";").encode("cp1252"),
    "mac.CSV": unicodedata.normalize("NFD", as_csv(lineterminator="\r")),
    "excel_unicode.txt": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "renamed.txt": as_csv(),
    "no_extension": as_csv().encode("utf-16"),
    "records.1": FRAME.to_json(orient="records", lines=True),
    "quoted.tsv": as_csv(delimiter="\t"),
    "breaks.csv": as_csv([HEADER, *((t.replace(" was ", "\r\nwas "), c) for t, c in ROWS)]),
    "title.csv": as_csv([["Review"], ["Exported", "May"], [], HEADER, [], *ROWS, ["", ""]]),
    "sep.csv": "sep=;\n" + as_csv(delimiter=";"),
    "fenced.csv": f"```csv\n{as_csv()}```\n",
    "case.csv": as_csv([(" TEXT", "Label "), (ROWS[0][0], " BAD "), *ROWS[1:]]),
    "joined.csv": as_csv([HEADER, *ROWS[:90], HEADER, *ROWS[90:]]),
    "no_header.csv": as_csv(ROWS),
    "no_header_ids.csv": as_csv(NUMBERED),
    "german.csv": as_csv([["Umfrage"], ("Nr", "Meinung", "Klasse"), *NUMBERED], delimiter=";"),
    "index.csv": FRAME.to_csv(),
    "unnamed.csv": pd.DataFrame(ROWS).to_csv(),
    "extras.csv": FRAME.assign(note="Seen by the staff", shop=["a", "b"] * 90).to_csv(),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    **{f"{o}.json": FRAME.to_json(orient=o) for o in ("records", "columns", "index", "split")},
    **{f"{o}.json": FRAME.to_json(orient=o) for o in ("table", "values")},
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


PLAIN = {
    "lines.txt": "\r\n\r\n".join(TEXTS),
    "headed.txt": "\n".join(["Sentence", *TEXTS]),
    "unquoted.csv": "\n".join(["text", *TEXTS]),
    "bare.csv": "\n".join(TEXTS),
    "quoted.csv": as_csv([text] for text in TEXTS),
    "row_numbers.csv": FRAME[["text"]].to_csv(),
    "bare_row_numbers.csv": as_csv(enumerate(TEXTS)),
    "not_labels.csv": FRAME[["text"]]
    .assign(shop_id=[1, 2] * 90, day=["2024-01-01", "2024-01-02"] * 90, score=range(180))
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


def test_a_label_that_could_name_a_column_makes_no_header(save):
    rows = [(text.rstrip("."), label.replace("good", "comment")) for text, label in ROWS]
    assert rows_of(load_corpus(save(as_csv(rows)))) == sorted(rows)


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


@given(st.integers(-(10**9), 10**9))
def test_a_whole_number_has_one_name(number):
    assert {label_name(n) for n in (number, float(number), f" {number}.00")} == {str(number)}


@given(st.text(st.characters(codec=None)))
def test_clean_text_is_one_encodable_line_and_stays_so(text):
    cleaned = clean_text(text)
    assert len(cleaned.encode().splitlines()) <= 1
    assert clean_text(cleaned) == cleaned


def test_dropped_rows_are_counted_and_explained(save, caplog):
    extra = [
        ("", "good"),
        ("#NAME?", "good"),
        ("Nobody judged this.", ""),
        ("Nor this.",),
        ("R wrote this.", "NA"),
        (ROWS[0][0].upper(), ROWS[0][1]),
        (ROWS[1][0], "good"),
    ]
    corpus = load_corpus(save(as_csv([["My survey"], HEADER, *ROWS, *extra])))
    assert rows_of(corpus) == sorted([ROWS[0], *ROWS[2:]])
    assert corpus.dropped == {
        "above the table": 1,
        "no text": 1,
        "a spreadsheet error": 1,
        "no label": 3,
        "the same sentence with different labels": 2,
        "a repeat of an earlier sentence": 1,
    }
    assert "Dropped 3 rows: no label (first at reviews.csv, line 185)." in caplog.messages


def test_a_common_none_is_a_class(save):
    assert load_corpus(save(as_csv().replace(",fair", ",None"))).labels == ("bad", "good", "none")


def test_the_split_follows_the_seed_and_survives_an_edit(save, clean):
    held_out = set(clean.test["text"])
    assert set(load_corpus(save(as_csv()), split_seed=1).test["text"]) != held_out
    assert set(load_corpus(save(as_csv([HEADER, *ROWS[::-1]]))).test["text"]) == held_out
    edited = load_corpus(save(as_csv([HEADER, ("Another one.", "bad"), *ROWS[1:]])))
    assert edited.fingerprint != clean.fingerprint
    assert len(set(edited.test["text"]) - held_out) <= 1


def test_named_columns_settle_what_is_ambiguous(save):
    table = FRAME.set_axis(["My Answer", "mood"], axis=1)
    path = save(table.assign(reply=table["My Answer"] + " Thanks.", shop=["a", "b"] * 90).to_csv())
    with pytest.raises(InputError, match=r"'My Answer', 'reply'.*text_column"):
        load_corpus(path)
    with pytest.raises(InputError, match=r"'mood', 'shop'.*label_column"):
        load_corpus(path, text_column="my_answer")
    with pytest.raises(InputError, match="Did you mean 'mood'"):
        load_corpus(path, text_column="my_answer", label_column="mod")
    with pytest.raises(InputError, match="both the text and the labels"):
        load_corpus(path, text_column="reply", label_column="reply")
    for label_column, rows in {"Mood": ROWS, "none": UNLABELLED}.items():
        corpus = load_corpus(path, text_column="my_answer", label_column=label_column)
        assert rows_of(corpus) == sorted(rows)


def test_columns_without_a_header_go_by_position(save):
    corpus = load_corpus(save(as_csv(NUMBERED)), text_column="2", label_column=3)
    assert rows_of(corpus) == sorted(ROWS)


NOTICES = {
    "windows.csv": "read as Windows-1252",
    "no_header.csv": "has no header",
    "german.csv": "taking 'Klasse' as the labels",
    "book.xlsx": "reading the sheet 'data', and not 'notes'",
}


@pytest.mark.parametrize("name", NOTICES)
def test_a_guess_comes_with_a_notice(save, caplog, name):
    load_corpus(save(SAME[name], name))
    assert any(NOTICES[name] in r.message for r in caplog.records if r.levelname == "WARNING")


def test_another_code_page_is_never_read_in_silence(save, caplog):
    load_corpus(save((as_csv() + "Суп был холодный.,good").encode("cp1251", "replace")))
    assert "If its letters look wrong, save it as UTF-8" in caplog.text


def test_a_column_of_splits_is_neither_labels_nor_silently_ignored(save, caplog):
    corpus = load_corpus(save(FRAME[["text"]].assign(part=["train", "test"] * 90).to_csv()))
    assert corpus.labels == ()
    assert "the splits in column 'part' are not followed" in caplog.text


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
    "workbook.csv": (SAME["book.xlsx"], "isn't text"),
    "no_mark.csv": (as_csv().encode("utf-16-le"), "byte-order mark"),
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
    monkeypatch.setattr(limits, limit, 150)
    with pytest.raises(InputError, match="past the limit"):
        load_corpus(save(SAME[name], name))


def test_a_compressed_file_is_measured_unpacked(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    padded = FRAME.assign(text=FRAME["text"] + " " * 500)
    workbook = save(as_xlsx(a=padded.to_numpy().tolist()), "big.xlsx")
    for path in (workbook, save(padded.to_parquet(compression="gzip"), "big.parquet")):
        assert path.stat().st_size < limits.MAX_BYTES
        with pytest.raises(InputError, match="unpacked"):
            load_corpus(path)


def save_folder(save, **files):
    for name, rows in files.items():
        path = save(as_csv([HEADER, *rows]), f"shop/{name}.csv")
    return path.parent


@pytest.mark.parametrize("name", ["validation", "Dev", "reviews_val", "valid-00000-of-00001"])
def test_a_folder_keeps_its_splits(save, name):
    files = {"train": ROWS[:120], name: ROWS[120:150], "test": ROWS[150:]}
    corpus = load_corpus(save_folder(save, **files))
    assert corpus.name == "shop"
    assert [list(s.itertuples(False, None)) for s in corpus.splits.values()] == [*files.values()]


def test_a_missing_split_comes_from_train_and_no_sentence_leaks(save, caplog):
    corpus = load_corpus(save_folder(save, train=ROWS[:156], test=ROWS[150:]))
    assert corpus.test["text"].tolist() == TEXTS[150:]
    assert rows_of(corpus) == sorted(ROWS)
    assert Counter(corpus.validation["label"]) == dict.fromkeys(WORDS, 5)
    assert corpus.dropped == {"also in a held-out split": 6}
    assert "has no validation file" in caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"reviews": ROWS}, r"no training file.*'reviews.csv'"),
        ({"train": ROWS, "dev": ROWS, "val": ROWS}, "several validation files"),
        ({"train": ROWS[:174], "test": ROWS[174:]}, "test split has 6 usable"),
        ({"train": ROWS[:150], "test": ROWS[150::3]}, "test has fewer of 'fair', 'good'"),
        ({"train": ROWS[:150], "test": [(t, -1) for t in TEXTS[150:]]}, "train has fewer of '-1'"),
        ({"train": ROWS[:150], "test": UNLABELLED[150:]}, r"test.csv: only 0 of 30 rows"),
    ],
)
def test_a_folder_that_could_not_be_scored_is_refused(save, files, cause):
    with pytest.raises(InputError, match=cause):
        load_corpus(save_folder(save, **files))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("SST.csv", "own-SST"),
        ("e2e-2.csv", "own-e2e-2"),
        ("a b (1).csv", "a_b_1"),
        ("$.csv", "own"),
    ],
)
def test_the_name_is_safe_and_never_a_built_in_one(save, file, name):
    assert load_corpus(save(as_csv(), file)).name == name


def test_a_missing_file_is_told_from_a_misspelt_name(save, tmp_path, monkeypatch):
    monkeypatch.chdir(save(as_csv()).parent)
    with pytest.raises(InputError, match=r"no file or folder at .*Did you mean 'reviews.csv'"):
        load_corpus("review.csv")
    with pytest.raises(InputError, match=r"not one of auto, e2e, sst, demo.*Did you mean 'demo'"):
        load_corpus("dmeo")
    with pytest.raises(InputError, match="not one of"):
        load_corpus("")


def test_a_built_in_corpus_does_not_ignore_a_files_settings(demo, caplog):
    with pytest.raises(InputError, match="built in"):
        load_corpus("demo", label_column="none")
    assert load_corpus("demo", split_seed=1).fingerprint == demo.fingerprint
    assert "split_seed has no effect" in caplog.text


def test_a_training_limit_keeps_every_class(save, demo):
    common = [(f"Sentence number {n}.", "common") for n in range(2000)]
    corpus = load_corpus(save(as_csv([HEADER, *common, *ROWS[:60]])))
    counts = Counter(limit_training(corpus, 32).train["label"])
    assert (counts.total(), len(counts), min(counts.values())) == (32, 4, 5)
    with pytest.raises(InputError, match="at least 20"):
        limit_training(corpus, 19)
    assert limit_training(demo, 8).train.equals(random_subset(demo.train, 8))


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


def with_labels(labels):
    return as_csv([HEADER, *zip(TEXTS, itertools.cycle(labels))])


@pytest.mark.parametrize(
    "labels",
    [
        *(("2", "3", cell) for cell in ("2,3", "2, 3", "2;3", "2 3", "[2, 3]", "[2 3]", "1,2,3")),
        *(("joy", "anger", cell) for cell in ("Joy|anger", "joy, anger", "['joy', 'fear']")),
        ("1", "2", "2,3"),
        ("0", "1", "1,0"),
        ("2", "3", "(2,3)"),
        ("bad", "good", "2,3"),
        ("2", "5", "2,5"),
        ("1,2", "1,3", "2,3"),
        ("__label__a", "__label__b", "__label__a __label__c"),
    ],
)
def test_several_labels_in_a_cell_are_refused(save, labels):
    with pytest.raises(InputError, match=r"line [24]: .* is several labels"):
        load_corpus(save(with_labels(labels)))


@pytest.mark.parametrize(
    "classes",
    [
        {"1,0": "1", "1,3": "1.3", "3,0": "3"},
        {"0": "0", "0,5": "0.5", "1": "1"},
        {"3,5": "3.5", "4": "4", "4,5": "4.5", "5": "5"},
        {"1": "1", "1,3": "1.3", "1,7": "1.7", "3": "3"},
        {"(1,0)": "-1", "0,0": "0", "1,0": "1", "NA": "na"},
        {"0": "0", "0,33": "0.33", "1": "1"},
        *(
            dict(zip(names, names, strict=True))
            for names in (
                ("home", "home, garden", "sci/tech", "very good", "good"),
                ("food|bad", "food|good", "staff|bad", "staff|good"),
                ("(0, 5]", "(5, 9]", "1,000", "10-20"),
                ("[0, 0, 1]", "[0, 1, 0]", "['a, b']"),
            )
        ),
    ],
)
def test_a_comma_in_one_label_is_kept(save, classes):
    assert set(load_corpus(save(with_labels(classes))).labels) == set(classes.values())


def as_lines(form, rows=ROWS):
    return "\n".join(form.format(text=text, label=label) for text, label in rows)


NUMBERS = [(text, str(list(WORDS).index(label))) for text, label in ROWS]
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
def test_marked_lines_get_a_notice_whose_format_reads_them(save, caplog, written, suggested, rows):
    path = save(as_lines(written, rows), "lines.txt")
    assert load_corpus(path).labels == ()
    assert f"set line_format={suggested!r}" in caplog.text
    caplog.clear()
    assert rows_of(load_corpus(path, line_format=suggested)) == sorted(rows)
    assert load_corpus(path, line_format="{text}").labels == ()
    assert "line_format" not in caplog.text


@pytest.mark.parametrize(
    "lines",
    [
        TEXTS,
        [f"{('The', 'A', 'I')[n % 3]} bus {n} was late {'.!?'[n % 3]}" for n in range(120)],
        [f"{('THE', 'OUR')[n % 2]} BUS {n} WAS {('LATE', 'FULL')[n % 2]}" for n in range(120)],
        [f"Well, bus {n} came at 10:30; it was {('late', 'full')[n % 2]}" for n in range(120)],
    ],
)
def test_ordinary_sentences_get_no_notice(save, caplog, lines):
    load_corpus(save("\n".join(lines), "lines.txt"))
    assert "line_format" not in caplog.text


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
    ],
)
def test_a_line_format_that_does_not_fit_is_refused(save, line_format, name, cause):
    path = save("__label__a Late;bad\n\n__label__a __label__b No semicolon", name)
    with pytest.raises(InputError, match=cause):
        load_corpus(path, line_format=line_format)


def test_a_misspelt_label_field_gets_a_notice(save, caplog):
    load_corpus(save(as_lines("{text};{label}"), "a.txt"), line_format="{text};{lable}")
    assert "Did you mean 'label'" in caplog.text


def test_line_format_is_a_setting(save, clean):
    path = save("sentence;mood\n" + as_lines("{text};{label}"), "a.txt")
    config = Config(
        dataset=str(path), train_limit=0, **yaml.safe_load('line_format: "{text};{label}"')
    )
    assert load_training_corpus(config).fingerprint == clean.fingerprint
    with pytest.raises(InputError, match="built in"):
        load_corpus("demo", line_format="{text}")


def save_by_class(save, pattern, **splits):
    files = {"README": "About these reviews.", "LICENSE.txt": "Free to use."}
    for split, rows in splits.items():
        for n, (text, label) in enumerate(rows):
            name = pattern.format(split=split, label=label, n=n)
            files[name] = files.get(name, "") + text + "\n"
    paths = [save(content, f"shop/{name}") for name, content in files.items()]
    return paths[0].parent


@pytest.mark.parametrize(
    "pattern", ["{label}.txt", "rt-polarity.{label}", "{label}_reviews.TXT", "{label}/{n}.txt"]
)
def test_a_file_or_subfolder_for_each_class(save, caplog, pattern):
    folder = save_by_class(save, pattern, train=ROWS)
    assert rows_of(load_corpus(folder)) == sorted(ROWS)
    assert "taking the names 'bad', 'fair', 'good' as the labels" in caplog.text
    assert rows_of(load_corpus(folder, label_column="none")) == sorted(UNLABELLED)


@pytest.mark.parametrize(
    "pattern",
    [
        "sentiment.{split}.{label}",
        "{split}-{label}.txt",
        "{split}/{label}.txt",
        "{split}/{label}/{n}",
    ],
)
def test_classes_keep_their_splits(save, pattern):
    splits = {"train": NUMBERS[:120], "dev": NUMBERS[120:150], "test": NUMBERS[150:]}
    corpus = load_corpus(save_by_class(save, pattern, **splits))
    read = [sorted(split.itertuples(False, None)) for split in corpus.splits.values()]
    assert read == [sorted(rows) for rows in splits.values()]


def test_a_text_in_a_file_may_have_several_lines_or_none(save):
    folder = save_by_class(
        save, "{label}/{n}.txt", train=[(t.replace(" ", "\n"), c) for t, c in ROWS]
    )
    save("", "shop/bad/empty.txt")
    assert rows_of(load_corpus(folder)) == sorted(ROWS)


def test_split_files_need_no_extension(save):
    corpus = load_corpus(save_by_class(save, "wiki.{split}", train=ROWS[:150], test=ROWS[150:]))
    assert (corpus.labels, corpus.test["text"].tolist()) == ((), TEXTS[150:])


def test_what_lies_beside_a_training_table_is_not_read(save, clean, caplog):
    for name in ("train.out", "test/notes.txt", "dev"):
        save("Something else.", f"shop/{name}")
    assert load_corpus(save_folder(save, train=ROWS)).fingerprint == clean.fingerprint
    assert "not reading 'dev', 'test', 'train.out'" in caplog.text


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("train_1.csv", "train_2.csv"), "labels of its own"),
        (("train-0-of-2.txt", "train-1-of-2.txt"), "several train files"),
        (("train.txt", "train_old.txt"), "several train files"),
        (("pos/train.txt", "neg/train.txt"), "one text a file, and has only 1"),
        (("pos/a.csv", "neg/a.csv"), "a.csv isn't a text file"),
    ],
)
def test_files_that_are_not_classes_are_refused(save, tmp_path, names, cause):
    for name in names:
        save(as_csv(), f"shop/{name}")
    with pytest.raises(InputError, match=cause):
        load_corpus(tmp_path / "shop")


def load_content(content, name, **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_corpus(path, **settings)


WRITERS = {
    "a.csv": lambda rows: as_csv([HEADER, *rows]),
    "semicolons.csv": lambda rows: as_csv([HEADER, *rows], delimiter=";").encode("utf-16"),
    "a.tsv": lambda rows: as_csv([HEADER, *rows], delimiter="\t"),
    "a.json": lambda rows: json.dumps([dict(zip(HEADER, row, strict=True)) for row in rows]),
    "a.parquet": lambda rows: pd.DataFrame(rows, columns=HEADER).to_parquet(),
}
SENTENCES = st.text(st.sampled_from(list("ab é湯1 ,;|\"'\\{}#")) | st.characters(codec="utf-8"))
EXTRA_ROWS = st.lists(
    st.tuples(SENTENCES.map(clean_text).filter(bool), st.sampled_from(list(WORDS))),
    max_size=5,
    unique_by=lambda row: row[0].casefold(),
)


@given(EXTRA_ROWS, st.sampled_from(list(WRITERS)))
def test_any_table_gives_its_rows(extra, name):
    rows = [*extra, *ROWS]
    assert rows_of(load_content(WRITERS[name](rows), name)) == sorted(rows)


@given(EXTRA_ROWS, st.sampled_from([";", ",", " ", "||", "\t"]), st.booleans())
def test_any_lines_give_their_rows_by_their_format(extra, separator, label_first):
    form = separator.join(["{label}", "{text}"] if label_first else ["{text}", "{label}"])
    rows = [*extra, *ROWS]
    assert rows_of(load_content(as_lines(form, rows), "a", line_format=form)) == sorted(rows)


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


@given(st.lists(st.sampled_from(["{text}", "{label}", "{}", *"{};:! "])).map("".join))
def test_any_line_format_is_used_or_refused(line_format):
    with suppress(InputError):
        load_content(as_lines("{text};{label}"), "a.txt", line_format=line_format)
