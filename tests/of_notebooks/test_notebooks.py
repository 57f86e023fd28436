"""The experiment's notebook through papermill, as users run it, and the others' cells."""

import ast
import itertools
import json
import re
import shutil
from pathlib import Path

import papermill
import pytest
import yaml
from matplotlib.figure import Figure

import ldlm_core
from book.helpers.study import Study
from ldlm_core import Config, load_run, storage
from ldlm_core.models.device import Compute
from ldlm_core.study.collect import collect
from ldlm_core.study.notebook import NAMES, read_parameters
from ldlm_core.study.request import Request
from ldlm_core.study.rescoring import Rescoring
from notebooks.helpers.benchmark.steps import STRATA

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
MANUAL = NOTEBOOKS.parent / "book/manual/notebooks.md"


@pytest.fixture
def small(config):
    return {"preset": "smoke", "dataset": "demo", "encoder": config.encoder}


def nodes_of(name):
    return list(ast.walk(ast.parse((NOTEBOOKS / f"{name}.py").read_text())))


def outputs(tmp_path):
    cells = json.loads((tmp_path / "out.ipynb").read_text())["cells"]
    return [output for cell in cells for output in cell.get("outputs", [])]


def figures(tmp_path):
    return sum("image/png" in output.get("data", {}) for output in outputs(tmp_path))


def test_the_smoke_preset_runs_on_the_real_models(real_models, run_notebook, tmp_path):
    settings = ("-y", "learning_rate: 1e-4")
    terminal = run_notebook(
        "run_experiment", *settings, preset="smoke", dataset="demo", self_conditioning="false"
    )
    (folder,) = (tmp_path / "runs").iterdir()
    run = load_run(folder)
    assert (run.config.self_conditioning, run.config.learning_rate) == (False, 1e-4)
    assert "Training the denoiser: step 40/40" in terminal
    assert f"Results: {run.scoring_path}" in terminal
    assert "MAUVE (test)" in json.dumps(outputs(tmp_path))
    assert figures(tmp_path) == 1


def test_the_quick_preset_takes_a_file_without_labels(run_cells, tiny, demo, tmp_path):
    (tmp_path / "own.txt").write_text("\n".join(demo.train["text"][:400]))
    models = {"encoder": tiny["classifier"], "writer": tiny["gpt2"], "oracle": tiny["gpt2"]}
    models["judge"] = tiny["judge"]
    brief = {"vector_size": 8, "steps": 5, "writer_steps": 30, "samples": 10, "sampling_steps": 3}
    answers = run_cells("run_experiment", preset="quick", dataset="own.txt", **models, **brief)
    assert answers["answers"]["Request"].str.startswith("Like “").tolist() == [True] * 3


def test_steering_is_measured_beside_its_rivals(run_cells, sentence_run, tiny, tmp_path):
    judges = {"classifier": tiny["classifier"], "judge": tiny["judge"]}
    shutil.copytree(sentence_run.path, tmp_path / "runs" / sentence_run.path.name)
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(sentence_run.config.model_dump() | judges))
    found = run_cells("steer_sentences", settings="run.yaml", n=20, strengths="1")["found"]
    obeyed = {trial["method"]: trial["obeyed"] for trial in found["trials"]}
    assert obeyed["real text"] == 1 and obeyed["copy"] == 0
    assert min(obeyed["guides"], obeyed["generate afresh"]) > 0.7 > obeyed["unguided"]
    assert obeyed["plain writer, same choice of drafts"] > 0.9 > obeyed["plain writer, one draft"]
    assert found["trials"][-2]["bleu"] == pytest.approx(100)


def test_an_adapted_run_shows_its_monitor_and_controls(run_cells, displayed, small, config):
    adapted = {"oracle": config.oracle, "lora": "true", "tune_decoder": "true"}
    asked = {"template": "The ___ is ___.", "rewrite": "The film.", "level": 0.7, "guidance": 2}
    variables = run_cells("run_experiment", **small, **adapted, **asked)
    # Running again in this kernel takes none of the later cells' variables for a parameter.
    assert read_parameters(variables, variables["parameters"]) == variables["parameters"]
    answers = variables["answers"]
    assert answers["Request"].tolist() == ["Filled in"] * 5 + ["Rewritten"] * 5
    assert sum(isinstance(shown, Figure) for shown in displayed) == 2
    assert "pure_noise" in str(displayed)
    assert "### The encoder" in str(displayed) and "### Levels" not in str(displayed)


def test_the_tour_of_own_parts_uses_each(run_cells, config):
    run = run_cells("own_parts", encoder=config.encoder, oracle=config.oracle, steps=60)["run"]
    assert set(run.result["own_code"]) == {
        "my_schedule:sigmoid",
        "my_denoiser:Convolutions",
        "my_metric:length_gap",
    }
    losses = run.history["validation_loss"].dropna()
    assert losses.iloc[-1] < 0.9 * losses.iloc[0]
    gaps = run.scores.query("metric == 'my_metric:length_gap'").groupby("variant")["value"].mean()
    assert set(gaps.index) == {"model", "reference"} and gaps.between(0, 5).all()


def test_a_misspelt_parameter_stops_the_notebook(run_notebook, tmp_path):
    terminal = run_notebook("run_experiment", fails=True, encodr="t5_small")
    assert "Did you mean 'encoder'?" in terminal
    assert not (tmp_path / "runs").exists()


def test_papermill_sees_every_setting():
    listed = papermill.inspect_notebook(NOTEBOOKS / "run_experiment.ipynb")
    assert list(listed) == [*Config.model_fields, *Request.model_fields]


@pytest.mark.parametrize("name", sorted(path.stem for path in NOTEBOOKS.glob("*.py")))
def test_every_notebook_checks_the_parameters_that_it_declares(name):
    declared = papermill.inspect_notebook(NOTEBOOKS / f"{name}.ipynb")
    (call,) = (
        node
        for node in nodes_of(name)
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "notebook.read_parameters"
    )
    models = {"Config": Config, "Request": Request, "Rescoring": Rescoring}
    checked = eval(ast.unparse(call.args[1]), models)
    assert set(checked.split() if isinstance(checked, str) else checked) == set(declared)


@pytest.mark.parametrize("name", NAMES)
def test_the_notebooks_that_users_copy_import_only_documented_names(name):
    used = set()
    for node in nodes_of(name):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ldlm_core"):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names if alias.name.startswith("ldlm_core")}
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("display", "notebook"):
            used.add(f"ldlm_core.study.{ast.unparse(node)}")
    rows = re.findall(r"(?m)^\| `([\w.]+)", MANUAL.read_text())
    documented = {f"ldlm_core.study.{row}" for row in ["display", "notebook", *rows]}
    documented |= {f"ldlm_core.{public}" for public in ldlm_core.__all__}
    assert used and used <= documented


def test_the_manuals_short_experiment_runs(config, displayed, monkeypatch, capsys):
    monkeypatch.setattr("ldlm_core.study.notebook.show_progress", lambda: None)
    monkeypatch.setattr("ldlm_core.Config", lambda **_: config)
    exec(re.search(r"(?s)```python\n(.*?)```", MANUAL.read_text())[1], {})
    assert "Results: " in capsys.readouterr().out


def test_the_benchmarks_ratios_follow_from_its_clock(
    run_cells, small, config, tmp_path, monkeypatch
):
    ticks = itertools.count()
    monkeypatch.setattr(Compute, "clock", lambda _: next(ticks))
    run_cells("benchmark", **small, oracle=config.oracle, n=20, rounds=1)
    speed = json.loads((tmp_path / "speed.json").read_text())
    assert set(speed["speedup"]) == {"train_fp32", "train", "sample_fp32", "sample", "generate"}
    assert speed["generation"]["n"] == 20
    assert set(speed["text_stages"]["same_sentences"].values()) == {1}
    assert speed["sampling_step_per_sentence"]["largest_difference"]["fp32"] < 1e-4
    # A second for every timed call. The baseline's hold one batch, and ours one a stratum.
    assert speed["training_step"]["seconds"]["baseline"]["median"] == 1 / 2
    assert speed["speedup"]["train"] == speed["speedup"]["train_fp32"] == STRATA
    # Against our 1 s: 20 of 32 sentences, 250 steps at 4 a second, and 1 s of decoding.
    assert speed["speedup"]["generate"] == pytest.approx(20 / 32 * (250 / 4 + 1))


def test_sampling_memory_doesnt_grow_with_n(run_cells, small, tmp_path):
    run_cells("scale", **small, n=600, rounds=1)
    scale = json.loads((tmp_path / "scale.json").read_text())
    memory = scale["sampling_working_memory_gb"]
    assert memory["6000"] <= 1.05 * memory["600"]
    assert scale["training"]["x10"]["sentences"] == 10 * scale["training"]["x1"]["sentences"]
    assert not list((tmp_path / "cache").rglob("latents.bin"))


def test_the_curve_has_a_point_for_each_setting(run_cells, small, config, tmp_path):
    run_cells(
        "sampling_steps", step_counts=[2, 4], **small, oracle=config.oracle, n=100, decoding_steps=4
    )
    points = json.loads((tmp_path / "sampling_steps.json").read_text())["points"]
    expected = [(2, "greedy"), (4, "greedy"), (4, "beam"), (4, "nucleus")]
    assert [(point["sampling_steps"], point["decoding"]) for point in points] == expected


def test_diagnostics_need_no_denoiser(run_cells, config, tmp_path):
    run_cells("latent_diagnostics", encoder=config.encoder, dataset="demo", n=20)
    record = json.loads((tmp_path / "latent_diagnostics.json").read_text())
    assert record["conditions"][0]["exact_match"] > 0.9
    assert not (tmp_path / "runs").exists()


def test_a_grids_models_are_timed_and_traced(run_cells, finished_run, config, tmp_path):
    shutil.copytree(finished_run.path, tmp_path / "runs" / finished_run.path.name)
    collect([finished_run.path], tmp_path / "results", "done")
    cells = {"done": {}, "due": {"seed": 1}, "control-due": {"seed": 2}}
    (tmp_path / "grid.yaml").write_text(yaml.dump({"base": config.model_dump(), "cells": cells}))
    run_cells(
        "inference_times",
        grid="grid.yaml",
        n=4,
        repeats=2,
        trajectories=2,
        trained=str(finished_run.path),
    )
    study = Study(tmp_path / "results")
    (timing,), (check,) = (study.records(k).values() for k in ("inference", "inference/trained"))
    assert {k: len(own["seconds"]) for k, own in timing["cells"].items()} == {"done": 2, "due": 2}
    assert [name.split()[-1] for name in check["cells"]] == ["trained", "untrained"]
    sizes = study.timed_cells(timing).loc["done", ["encoder_m", "denoiser_m"]]
    assert sizes.tolist() == study.runs.loc["done", sizes.index].tolist()
    second = storage.read_lines(tmp_path / "results/runs/done/trajectories.jsonl")[1]
    assert len(second["texts"]) == len(second["times"]) == config.sampling_steps
    assert second["texts"][-1:] == finished_run.generate(1, seed=1, label="negative")


def test_a_corpus_is_described_without_its_text(run_notebook, demo, tmp_path):
    run_notebook("describe_corpus", dataset="demo")
    text = (tmp_path / "corpora/demo.json").read_text()
    record = json.loads(text)
    assert sum(record["sentences_by_length"]) == len(demo.train)
    curve = [point["diversity"] for point in record["test_text"]]
    assert curve == sorted(curve, reverse=True)
    assert not any(sentence in text for sentence in demo.test["text"])
