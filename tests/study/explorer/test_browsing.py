import shutil
from pathlib import Path

import pytest

from ldlm_core import InputError
from ldlm_core.study.explorer.browsing import Query, Side, facets, page_of
from ldlm_core.study.explorer.sources import find_sources


@pytest.fixture
def sides(results):
    return [Side(source, "model") for source in find_sources(results=results)]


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
def test_a_query_selects(sides, query, rows):
    assert query.select(sides[0].samples).index.tolist() == rows


def test_any_column_that_tells_samples_apart_is_a_facet(sides):
    assert facets(sides[1:]) == {"level": [0, 0.5]}
    assert facets(sides) == {"label": [None, "negative", "positive"], "level": [None, 0, 0.5]}


def test_pages_follow_the_longer_side(sides):
    page = page_of(sides, Query(), number=99, size=10)
    assert (page.number, page.count) == (2, 3)
    assert page.sheets[0].rows.empty
    assert page.sheets[1].rows["text"].tolist() == [f"Take {i}" for i in range(20, 25)]
    assert page.sheets[0].notes[-1] == "3 of 3 match · their median perplexity is 25.0"


def test_every_committed_record_is_found_from_any_folder_and_read(tmp_path, monkeypatch):
    records = sorted((Path(__file__).parents[3] / "book/results/runs").iterdir())
    monkeypatch.chdir(tmp_path)
    sources = find_sources()
    assert [source.folder for source in sources] == records
    for source in sources:
        side = Side(source, source.samples["variant"][0])
        assert len(page_of([side], Query(), 0, 10).sheets[0].rows) == 10


def test_a_given_run_comes_first_and_once(local_run, finished_run, results):
    scoring = finished_run.scoring_path.name
    unscored = shutil.copytree(local_run, local_run.with_name("unscored"))
    shutil.rmtree(unscored / scoring)
    found = [(s.name, s.has_samples, bool(s.open_run)) for s in find_sources(local_run, results)]
    assert found == [
        (f"{local_run.name}/{scoring}", True, True),
        ("unscored", False, True),
        ("a", True, False),
        ("b", True, False),
    ]


@pytest.mark.parametrize(("name", "words"), [("run", "not a run folder"), ("results", "holds no")])
def test_a_wrong_folder_is_refused(tmp_path, name, words):
    with pytest.raises(InputError, match=words):
        find_sources(**{name: tmp_path})
