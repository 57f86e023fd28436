import base64
import io
import re
import shutil

import pandas as pd
import pytest

from ldlm_core import storage
from ldlm_core.models.files import read_record, write_record
from ldlm_core.study.collect import collect
from ldlm_core.study.explorer import Explorer
from ldlm_core.study.explorer.sources import find_sources


@pytest.fixture
def results(finished_run, tmp_path):
    """Make a results folder whose records `a` and `b` have samples that can be checked by eye."""

    def row(text, label, perplexity, variant="model", **more):
        return {"text": text, "label": label, "perplexity": perplexity, "variant": variant, **more}

    samples = {
        "a": [
            row("A dull film.", "negative", 40.0),
            row("A fine, fine FILM (in parts).", "positive", 10.0),
            row("", None, None),
            row("Film film film film", None, 300.0, variant="pure_noise"),
        ],
        "b": [row(f"Take {i}", None, 5.0 + i, level=i % 2 / 2, notes=[i]) for i in range(25)],
    }
    for name, rows in samples.items():
        (record,) = collect([finished_run.scoring_path], tmp_path / "results", name)
        storage.write_lines(record / "samples.jsonl", rows)
        result = read_record(record / "result.json")
        result["rows"]["samples"] = len(rows)
        write_record(record / "result.json", result)
    return tmp_path / "results"


@pytest.fixture
def local_run(finished_run):
    """Copy the finished run into this test's runs folder."""
    return shutil.copytree(finished_run.path, storage.runs_dir() / finished_run.path.name)


class Page(Explorer):
    """An explorer whose controls are set from Python. tests/browser/ works them in JupyterLab."""

    def html(self):
        self.wait()
        return self.pane().body.value

    def pane(self):
        return (self.browse, self.generate)[self.tabs.selected_index].pane

    def exported(self):
        html = self.html()
        assert self.pane().export.value, html
        file = base64.b64decode(re.search(r'base64,([^"]+)', self.pane().export.value)[1])
        return pd.read_csv(io.BytesIO(file), keep_default_na=False)


@pytest.fixture
def open_tab(results, demo, monkeypatch):
    """Give a function that opens the explorer at a tab, once the test has set its folders up."""
    monkeypatch.setattr(
        "ldlm_core.study.experiment.corpora.load_corpus", lambda *_, **__: demo
    )  # speed
    pages = []

    def open_at(title):
        pages.append(page := Page(find_sources(results=results)))
        page.tabs.selected_index = [page.tabs.get_title(i) for i in range(2)].index(title)
        page.wait()
        return page

    yield open_at
    for page in pages:
        page.wait()
