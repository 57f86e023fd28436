"""The report's numbers, groups and files, on records whose scores are planted."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from made_up_results import write_run

from ldlm_core import InputError, load_results
from ldlm_core.study import figures
from ldlm_core.study.report import as_latex, comparable_groups, format_number, save_report

LONG = "A sentence that goes on for longer than a line of the page can hold, " * 3 + "finally."


@pytest.fixture(autouse=True)
def _no_rendering(monkeypatch):
    monkeypatch.setattr(figures, "as_pdf", lambda figure: b"")  # the tutorial's test renders them


def write_rates(folder, prefix="", **common):
    for rate, mauve in {1e-4: 0.5, 3e-4: 0.4997}.items():
        for seed in range(2):
            settings = {"learning_rate": rate, "seed": seed, "tune_decoder": False, **common}
            write_run(folder, f"{prefix}{rate}-{seed}", mauve + seed / 10, **settings)


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 4))
@example(-0.00049, 3)
def test_a_number_keeps_its_sign_and_is_zero_only_if_it_is(value, decimals):
    read = float(format_number(value, decimals).replace(",", ""))
    assert (read > 0, read < 0) == (value > 0, value < 0)
    assert read == pytest.approx(value, abs=0.51 * 10**-decimals)


def test_small_settings_and_effects_reach_the_notebook_and_its_files(
    run_cells, displayed, tmp_path
):
    write_rates(tmp_path / "results")
    run_cells("compare_runs")
    shown = "".join(item["text/plain"] for item in displayed if isinstance(item, dict))
    for text in (shown, (tmp_path / "report/effects.tex").read_text()):
        assert {"0.0001", "0.0003", "-0.0003"} <= set(re.findall(r"-?[\d.]+", text))
    scores = pd.read_csv(tmp_path / "report/scores.csv")
    assert scores["learning_rate"].tolist() == [1e-4, 3e-4]
    assert scores["mean"].tolist() == pytest.approx([0.55, 0.5497])


def test_runs_that_cant_be_compared_are_reported_apart(tmp_path):
    write_rates(tmp_path)
    write_rates(tmp_path, "oracle", record={"provenance": {"oracle_revision": "another"}})
    write_rates(tmp_path, "old", record={"scoring_version": 1})
    write_rates(tmp_path, "edited", record={"provenance": {"data_fingerprint": "edited"}})
    write_rates(tmp_path, "large", n=500, dataset="e2e")
    write_rates(tmp_path, "small", n=300, dataset="e2e")
    groups = comparable_groups(load_results(tmp_path), where="n > 100")
    assert len({group.title for group in groups}) == 6
    for group in groups:
        assert group.scores["models"].tolist() == [2, 2]
        assert group.effects["effect"].tolist() == pytest.approx([0, -0.0003])


def test_a_failed_model_is_counted_but_not_averaged(tmp_path):
    write_run(tmp_path, "good", 0.5)
    write_run(tmp_path, "bad", 0.1, seed=1, record={"failure": "diverged"})
    (group,) = comparable_groups(load_results(tmp_path))
    assert group.scores.loc[0, ["mean", "models", "failed"]].tolist() == [0.7, 1, 1]


def test_a_report_replaces_the_one_before_and_nothing_else(tmp_path):
    write_rates(tmp_path)
    write_rates(tmp_path, "e2e", dataset="e2e")
    results, folder = load_results(tmp_path), tmp_path / "report"
    save_report(comparable_groups(results), folder)
    assert len(list(folder.glob("effects-group[12].*"))) == 6
    (folder / "effects.txt").write_text("My notes")
    save_report(comparable_groups(results, where="dataset == 'sst'"), folder)
    groups = comparable_groups(results, where="dataset == 'sst' and learning_rate < 2e-4")
    save_report(groups, folder)
    kept = ".report.json effects.txt samples.csv samples.tex scores.csv scores.tex training.pdf"
    assert sorted(path.name for path in folder.iterdir()) == kept.split()
    with pytest.raises(InputError, match=r"overwrite scores\.csv"):
        save_report(groups, results["folder"][0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "dims > 1"}, "not a query"),
        ({"where": "dim >"}, "not a query"),
        ({"where": "dim"}, "not a query"),
        ({"where": "dim < 0"}, "No run matches"),
        ({"metric": "muave"}, "No score has the metric"),
    ],
)
def test_a_wrong_request_is_refused(tmp_path, options, message):
    write_run(tmp_path, "a")
    with pytest.raises(InputError, match=message):
        comparable_groups(load_results(tmp_path), **options)


def test_text_stays_text_in_latex():
    latex = as_latex(pd.DataFrame({"a_b": [r"[1] 50% & $5 \input{x} --"], "value": [-2e-7]}))
    assert r"{[1] 50\% \& \$5 \textbackslash input\{x\} -{}-} & $-2 \times 10^{-7}$ \\" in latex
    assert r"{a\_b}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX Live with Cyrillic fonts")
@pytest.mark.parametrize("text", ["Café -- 50% & “so” on", "Суп был холодный, но «ёмкий»."])
def test_latex_compiles_within_the_page_under_the_preamble_that_it_names(tmp_path, text):
    table = pd.DataFrame({"learning_rate": [1e-5], "Sentence 1": [LONG], "Sentence 2": [text]})
    latex = as_latex(table)
    preamble = latex.splitlines()[0].removeprefix("% Needs ")
    body = r"\begin{document}\noindent\input{table}\end{document}"
    (tmp_path / "table.tex").write_text(latex)
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}" + preamble + body)
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    log = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert not re.search(b"Overfull|Missing character", log)


@pytest.mark.parametrize(("hold_out", "split"), [(True, "held_out"), (False, "test")])
def test_held_out_text_is_the_default_reference_only_if_it_was_unseen(tmp_path, hold_out, split):
    write_run(tmp_path, "a", dataset="e2e", hold_out=hold_out)
    (group,) = comparable_groups(load_results(tmp_path).replace("validation", "held_out"))
    assert group.protocol["reference"] == split


def test_the_scores_name_their_runs_first_and_a_factor_can_be_chosen(tmp_path):
    write_rates(tmp_path, "sst")
    results = load_results(tmp_path)
    (group,) = comparable_groups(results, factor="learning_rate")
    assert list(group.scores)[:2] == ["runs", "mean"]
    assert {run for own in group.scores["runs"] for run in own.split(", ")} == set(results["run"])
    assert set(group.effects["factor"]) == {"learning_rate"}
    with pytest.raises(InputError, match="only adds other scores"):
        comparable_groups(results, factor="plain_writer")
