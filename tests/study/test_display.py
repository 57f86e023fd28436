import shutil

import pandas as pd
import pytest

from ldlm_core import load_run
from ldlm_core.models.files import write_record
from ldlm_core.study import display


def test_text_stays_text_in_a_table(monkeypatch):
    shown = {}
    monkeypatch.setattr(display, "display", lambda content, raw: shown.update(content))
    display.show(pd.DataFrame({"Text": ["<b>$5 or $6</b> " + "long " * 40 + "end"]}))
    assert "&lt;b&gt;<span>$</span>5 or <span>$</span>6" in shown["text/html"]
    assert "long end" in shown["text/html"]


def test_the_metrics_table_shows_the_recorded_score_beside_the_reference(finished_run):
    table = display.metrics_table(finished_run.scores)
    assert table.loc[(20, "model"), "Diversity ↑"] == f"{finished_run.metrics['diversity']:.3f}"
    assert "±" in table.loc[(10, "reference"), "Diversity ↑"]


def test_a_class_named_none_stays_apart_from_no_label():
    rows = {"text": ["A.", "B."], "label": ["(none)", None], "perplexity": 1.0}
    shown = display.samples_table(pd.DataFrame(rows).assign(variant="model", seed=0), per_label=1)
    assert shown["Label"].tolist() == ["(none)", "(No label)"]


@pytest.mark.parametrize("failure", ["diverged", "collapsed"])
def test_a_failed_runs_summary_says_so_first(finished_run, tmp_path, failure):
    assert "FAILED" not in display.summary(finished_run)
    run = load_run(shutil.copytree(finished_run.path, tmp_path / "copy"))
    write_record(run.scoring_path / "result.json", run.result | {"failure": failure})
    first_line = display.summary(run).splitlines()[0]
    assert "FAILED" in first_line and failure in first_line


def test_under_papermill_the_live_view_samples_nothing(config, monkeypatch):
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    display.LiveTraining(config)([{"step": 1}], lambda n: pytest.fail("It sampled."))
