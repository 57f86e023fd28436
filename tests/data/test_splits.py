from collections import Counter

import pandas as pd
import pytest

from ldlm_core import InputError, load_corpus
from tests.data.user_files import FRAME, HEADER, ROWS, TEXTS, WORDS, as_csv, rows_by_split, rows_of


def test_one_file_is_split_within_each_class(clean):
    assert rows_of(clean) == sorted(ROWS)
    assert (clean.name, clean.labels, clean.dropped) == ("reviews", tuple(WORDS), {})
    for split, size in zip(clean.splits.values(), (48, 6, 6), strict=True):
        assert Counter(split["label"]) == dict.fromkeys(WORDS, size)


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


def with_splits(name="split", values=("train", "validation", "test")):
    return FRAME.assign(**{name: [values[0]] * 120 + [values[1]] * 30 + [values[2]] * 30})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("split", ("train", "validation", "test")),
        ("Data_Split", ("Training", " DEV", "Testing")),
        ("splitset_label", ("train_set", "Val set", "test-set")),
        ("part", ("train", "valid", "test")),
    ],
)
def test_a_column_of_splits_is_followed(save, name, values):
    corpus = load_corpus(save(with_splits(name, values).to_csv()))
    assert rows_by_split(corpus) == [ROWS[:120], ROWS[120:150], ROWS[150:]]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "shop/train.csv"])
def test_a_column_of_splits_is_no_label_and_a_missing_split_comes_from_train(save, name):
    table = with_splits(values=("train", "train", "test")).drop(columns="label")
    lines = table.to_json(orient="records", lines=True)
    path = save(lines if name == "a.jsonl" else table.to_csv(index=False, header=False), name)
    corpus = load_corpus(path.parent if "/" in name else path)
    assert (corpus.labels, corpus.test["text"].tolist()) == ((), TEXTS[150:])
    assert (len(corpus.train), len(corpus.validation)) == (135, 15)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("split", (0, 1, 2), "line 2: column 'split' gives the split as '0'"),
        ("split", ("train", "", "test"), "line 122: .* as ''"),
        ("part", ("train", "tset", "test"), "line 122: .* as 'tset'"),
        ("part", ("train", "train", "eval"), "line 152: .* as 'eval'"),
        ("is_test", (False, False, True), "column 'is_test'"),
        ("split", ("dev", "dev", "test"), "train split has 0 usable"),
    ],
)
def test_unclear_splits_are_refused(save, name, values, cause):
    with pytest.raises(InputError, match=cause):
        load_corpus(save(with_splits(name, values).to_csv()))


def test_a_column_of_splits_must_agree_with_its_files_name(save):
    save(as_csv(), "shop/train.csv")
    with pytest.raises(InputError, match="as 'train', where it must be test"):
        load_corpus(save(with_splits().to_csv(), "shop/test.csv").parent)


def test_a_column_that_only_resembles_splits_is_not_followed(save, clean):
    assert load_corpus(save(FRAME.assign(split="test").to_csv())).fingerprint == clean.fingerprint
    for name, classes in {"topic": ("testing", "training"), "mode": ("bus", "train")}.items():
        table = FRAME[["text"]].assign(**{name: classes * 90})
        assert load_corpus(save(table.to_csv()), label_column=name).labels == classes


def test_a_column_of_flags_is_never_ignored(save, clean):
    path = save(FRAME.assign(test=[0, 0, 1] * 60).to_csv())
    with pytest.raises(InputError, match=r"'test' gives the split as '0'.*split_column=none"):
        load_corpus(path)
    assert load_corpus(path, split_column="none").fingerprint == clean.fingerprint


def test_copies_that_differ_only_in_spacing_are_one_sentence(save, clean):
    spaced = FRAME.assign(text=FRAME["text"].str.replace(".", " ."))
    assert load_corpus(save(pd.concat([FRAME, spaced]).to_csv())).fingerprint == clean.fingerprint
