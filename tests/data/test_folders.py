from collections import Counter

import pytest

from ldlm_core import InputError, load_corpus
from tests.data.user_files import (
    HEADER,
    NUMBERS,
    ROWS,
    TEXTS,
    UNLABELLED,
    WORDS,
    as_csv,
    as_lines,
    rows_by_split,
    rows_of,
)


def save_folder(save, **files):
    for name, rows in files.items():
        path = save(as_csv([HEADER, *rows]), f"shop/{name}.csv")
    return path.parent


@pytest.mark.parametrize("name", ["validation", "Dev", "reviews_val", "valid-00000-of-00001"])
def test_a_folder_keeps_its_splits(save, name):
    files = {"train": ROWS[:120], name: ROWS[120:150], "test": ROWS[150:]}
    corpus = load_corpus(save_folder(save, **files))
    assert corpus.name == "shop"
    assert rows_by_split(corpus) == [*files.values()]


def test_a_missing_split_comes_from_train_and_no_sentence_leaks(save, caplog):
    corpus = load_corpus(save_folder(save, train=ROWS[:156], test=ROWS[150:]))
    assert corpus.test["text"].tolist() == TEXTS[150:]
    assert rows_of(corpus) == sorted(ROWS)
    assert Counter(corpus.validation["label"]) == dict.fromkeys(WORDS, 5)
    assert corpus.dropped == {"also in a held-out split": 6}
    assert "has no validation split" in caplog.text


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


@pytest.mark.parametrize(
    ("text_file", "label_file"),
    [
        ("{}_text.txt", "{}_labels.txt"),
        ("{}.txt", "{}.labels"),
        ("{}.txt", "{}_emotion.txt"),
        ("X_{}.txt", "y_{}.txt"),
        ("{}/sentences.txt", "{}/label.txt"),
    ],
)
def test_a_file_of_labels_is_read_line_by_line(save, tmp_path, text_file, label_file):
    splits = {"train": ROWS[:120], "val": ROWS[120:150], "test": ROWS[150:]}
    for split, rows in splits.items():
        save(as_lines("{text}", rows), "shop/" + text_file.format(split))
        save(as_lines("{label}", rows) + "\n\n", "shop/" + label_file.format(split))
    assert rows_by_split(load_corpus(tmp_path / "shop")) == list(splits.values())
    assert rows_of(load_corpus(tmp_path / "shop", label_column="none")) == sorted(UNLABELLED)


@pytest.mark.parametrize("headers", [[], [("text", "Sentiment")]])
def test_headers_and_empty_lines_do_not_shift_the_labels(save, headers):
    rows = [(text, label.replace("bad", "comment")) for text, label in ROWS]
    written = [*headers, *rows[:9], ("", "good"), *rows[9:50], ("No label.", ""), *rows[50:]]
    save(as_lines("{text}", written), "shop/text.txt")
    corpus = load_corpus(save(as_lines("{label}", written), "shop/labels.txt").parent)
    assert (rows_of(corpus), corpus.dropped) == (sorted(rows), {"no label": 1})


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train_text.txt": 180, "train_labels.txt": 179}, "180 rows of text.* 179 of labels"),
        ({"train_text.txt": 180, "train_labels.txt": 180, "train_id.txt": 180}, "several train"),
        ({"train.source": 180, "train.target": 179}, "179 rows of text.* 180 of sources"),
        ({"train.de": 180, "train.en": 180}, "parallel corpus"),
    ],
)
def test_files_that_go_together_line_by_line_are_never_classes(save, tmp_path, files, cause):
    for name, size in files.items():
        save(
            as_lines("{label}" if "labels" in name else name + " {text}", ROWS[:size]), f"a/{name}"
        )
    with pytest.raises(InputError, match=cause):
        load_corpus(tmp_path / "a")


def test_languages_in_files_of_different_lengths_are_classes(save):
    save("\n".join(TEXTS[:80]), "shop/de.txt")
    assert load_corpus(save("\n".join(TEXTS[80:]), "shop/en.txt").parent).labels == ("de", "en")
