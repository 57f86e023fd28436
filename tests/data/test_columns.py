import itertools

import pytest

from ldlm_core import InputError, load_corpus
from tests.data.user_files import FRAME, HEADER, NUMBERED, ROWS, TEXTS, UNLABELLED, as_csv, rows_of


def test_a_label_that_could_name_a_column_makes_no_header(save):
    rows = [(text.rstrip("."), label.replace("good", "comment")) for text, label in ROWS]
    assert rows_of(load_corpus(save(as_csv(rows)), label_column=2)) == sorted(rows)


def test_named_columns_settle_what_is_ambiguous(save):
    table = FRAME.set_axis(["My Answer", "mood"], axis=1)
    path = save(table.assign(reply=table["My Answer"] + " Thanks.", shop=["a", "b"] * 90).to_csv())
    with pytest.raises(InputError, match=r"'My Answer', 'reply'.*text_column"):
        load_corpus(path)
    assert not load_corpus(path, text_column="my_answer").labels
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
