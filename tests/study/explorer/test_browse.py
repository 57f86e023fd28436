import re
import threading

import pytest

from ldlm_core import storage
from ldlm_core.evaluation import memorisation
from ldlm_core.models.files import read_record, write_record
from ldlm_core.study.explorer.browse import Query, find_facets
from ldlm_core.study.explorer.sources import TrainingIndex, find_sources


@pytest.fixture
def samples(results):
    return [source.samples.query("variant == 'model'") for source in find_sources(results=results)]


@pytest.mark.parametrize(
    ("query", "rows"),
    [
        (Query(), [0, 1, 2]),
        (Query(search="film"), [0, 1]),
        (Query(search="film (in"), [1]),
        (Query(equal={"label": "negative"}), [0]),
        (Query(equal={"label": None}), [2]),
        (Query(equal={"level": 0.5}), []),
        (Query(equal={"level": None}), [0, 1, 2]),
        (Query(words=(3, 5)), [0]),
        (Query(perplexity=(0, 10)), [1]),
        (Query(search="dull", perplexity=(0, 10)), []),
        (Query(order="lowest perplexity"), [1, 0, 2]),
        (Query(order="highest perplexity"), [0, 1, 2]),
        (Query(order="shortest"), [2, 0, 1]),
    ],
)
def test_a_query_selects(samples, query, rows):
    assert query.select(samples[0]).index.tolist() == rows


def test_any_column_that_tells_samples_apart_is_a_facet(samples):
    assert find_facets(samples[1:]) == {"level": [0, 0.5]}
    expected = {"label": [None, "negative", "positive"], "level": [None, 0, 0.5]}
    assert find_facets(samples) == expected


def test_records_are_browsed_side_by_side_without_a_model(open_tab):
    page = open_tab("Browse")
    browse = page.browse
    assert page.generate is None
    browse.left.variant.value = "pure_noise"
    assert page.exported()["text"].tolist() == ["Film film film film"]
    browse.left.variant.value = "model"
    browse.right.run.label = "b"
    assert page.exported()["run"].tolist() == ["a"] * 3 + ["b"] * 25
    browse.facets["level"].label = "0.5"
    browse.search.value = "take 2"
    assert page.exported()["text"].tolist() == ["Take 21", "Take 23"]
    assert '<mark class="ldlm-found">Take 2</mark>1' in page.html()
    browse.search.value = "no such words"
    assert page.html().count("Nothing to show") == 2


def test_pages_follow_the_longer_list(open_tab):
    page = open_tab("Browse")
    page.browse.right.run.label = "b"
    page.wait()
    for _ in range(5):
        page.browse.pager.forward.click()
    assert re.findall(r"Take (\d+)<", page.html()) == ["20", "21", "22", "23", "24"]
    assert "Page 3 of 3" in page.browse.pager.position.value
    assert "3 of 3 match · their median perplexity is 25.0" in page.html()


def test_the_export_compares_every_row_with_the_training_text(open_tab, results, finished_run):
    training = finished_run.corpus().train["text"].tolist()
    texts = [*training[:20], *(f"{text} Zebras gallop." for text in training[20:25])]
    rows = [{"text": text, "variant": "model", "perplexity": 1} for text in texts]
    storage.write_lines(results / "runs/b/samples.jsonl", rows)
    page = open_tab("Browse")
    page.browse.left.run.label = "b"
    table = page.exported()
    assert page.html().count("Nearest in training") == 10
    assert table["memorisation"].tolist() == pytest.approx(
        [memorisation([t], training) for t in texts]
    )
    assert table["nearest"].tolist() == training[:25]
    assert (table["similarity"] == 1).tolist() == [True] * 20 + [False] * 5


def test_nothing_is_exported_until_the_comparison_is_done(open_tab, monkeypatch):
    page, may_finish, compare = open_tab("Browse"), threading.Event(), TrainingIndex.compare
    monkeypatch.setattr(TrainingIndex, "compare", lambda *a: may_finish.wait() and compare(*a))
    page.browse.left.run.label = "b"
    page.browse.pane.wait()
    body, link = page.browse.pane.body.value, page.browse.pane.export.value
    may_finish.set()
    assert "Take 0" in body and "Comparing with the training text" in body and not link
    assert "nearest" in page.exported()


def test_a_changed_training_text_is_not_compared(open_tab, results):
    record = read_record(results / "runs/a/result.json")
    record["provenance"]["data_fingerprint"] = "another"
    write_record(results / "runs/a/result.json", record)
    page = open_tab("Browse")
    assert "nearest" not in page.exported()
    assert "not on this machine, or has changed" in page.html()


def test_a_damaged_record_spoils_only_itself(open_tab, results):
    (results / "runs/a/samples.jsonl").write_text('{"text": "cut o')
    page = open_tab("Browse")
    assert "samples.jsonl is damaged" in page.html()
    page.browse.left.run.label = "b"
    assert len(page.exported()) == 25
