"""A program written against the release keeps working."""

import json
import re
import shutil
from pathlib import Path

import papermill
import pytest
import yaml
from release import released_use

import ldlm_core
from ldlm_core import Config, InputError, RunError, load_corpus, load_run, recover, run_experiment
from ldlm_core.config import is_active
from ldlm_core.recovery.studies import plan
from ldlm_core.study.grid.plan import read_grid
from ldlm_core.study.sweeps import flatten, read_sweep

ROOT = Path(__file__).parents[2]


def test_every_name_takes_what_it_took(release):
    assert all(hasattr(ldlm_core, name) for name in release.names)
    assert issubclass(InputError, ValueError) and issubclass(RunError, RuntimeError)
    for name, before in release.signatures.items():
        now = released_use.signature(name)
        added = [parameter for parameter in now if parameter not in before]
        assert [parameter for parameter in now if parameter in before] == before, name
        assert all(kind == "KEYWORD_ONLY" and "_empty" not in value for _, kind, value in added)


def test_a_corpus_and_a_recovery_keep_their_shape(tiny):
    corpus = load_corpus(dataset="demo", text_column="auto", label_column="auto", split_seed=0)
    assert (corpus.name, corpus.labels) == ("demo", ("negative", "positive"))
    assert (corpus.synthetic, corpus.dropped) == (True, {})
    for split in (corpus.train, corpus.validation, corpus.test):
        assert list(split) == ["text", "label"]
    settings = {"layer": 0, "dimension": 16, "optimiser": "adam", "steps": 2, "learning_rate": 0.1}
    settings |= {"margin": 0.1, "beams": 2, "max_tokens": 5, "seed": 1, "projection_seed": 1}
    table = recover(texts=["We loved"], model=tiny["gpt2"], device="cpu", **settings)
    assert list(table) == ["text", "recovered", "exact_match", "prefix_match", "bleu"]


@pytest.mark.parametrize("preset", released_use.PRESETS)
def test_a_preset_keeps_its_meaning(release, preset):
    before, now = release.presets[preset], Config(preset=preset).model_dump()
    assert now.items() >= before.items()
    added = {name: Config.model_fields[name].default for name in now.keys() - before}
    added = {name: own for name, own in added.items() if is_active(Config(preset=preset), name)}
    assert dict(Config(preset=preset)).items() >= added.items()


def test_every_notebook_keeps_its_parameters(release):
    notebooks = list(release.code.glob("notebooks/*.ipynb"))
    assert len(notebooks) == 12
    for old in notebooks:
        before, now = map(papermill.inspect_notebook, (old, ROOT / "notebooks" / old.name))
        for name, parameter in before.items():
            assert now[name]["default"] == parameter["default"], (old.name, name)


def test_every_command_keeps_its_flags(release):
    for command, before in release.flags.items():
        assert set(released_use.flags(command)) >= set(before) > {"--help"}
    before, now = (
        set(re.findall(r"(?m)^([a-z-]+):", (folder / "Makefile").read_text()))
        for folder in (release.code, ROOT)
    )
    assert now >= before > {"run", "book"}


def test_grid_files_mean_the_same_cells(release):
    for name, before in release.grids.items():
        cells = read_grid(release.code / "params" / f"{name}.yaml").cells
        assert cells == {cell: Config(**settings) for cell, settings in before.items()}


def test_the_variables_name_the_folders(config, tmp_path, monkeypatch):
    """LDLM_RESULTS_DIR is the book's, whose own tests set it."""
    for name in ("RUNS", "CACHE", "DATA"):
        monkeypatch.setenv(f"LDLM_{name}_DIR", str(tmp_path / name))
    assert run_experiment(config).path.parent == tmp_path / "RUNS"
    assert list((tmp_path / "CACHE").rglob("latents.bin"))
    (tmp_path / "DATA/e2e").mkdir(parents=True)
    (tmp_path / "DATA/e2e/trainset.csv").touch()
    with pytest.raises(InputError, match=r"DATA.e2e.trainset.csv is damaged"):
        load_corpus("e2e")


def test_a_copy_of_the_experiment_notebook_runs(release, run_notebook, tiny, tmp_path):
    config = released_use.config_of("compact", tiny).replace(lora=True, level_samples=10)
    settings = config.model_dump(include=set(release.presets["smoke"]))
    asked = {"template": "The ___ is ___.", "rewrite": "The film.", "level": 0.7}
    notebook = shutil.copy(release.code / "notebooks/run_experiment.ipynb", tmp_path)
    terminal = run_notebook(notebook, "-y", yaml.dump(settings | asked))
    (folder,) = (tmp_path / "runs").iterdir()
    assert f"Results: {load_run(folder).scoring_path}" in terminal
    assert terminal.count("Filled in: The ") == terminal.count("Rewritten: ") == 5


def test_a_copy_of_the_explorer_notebook_runs(release, run_cells, displayed):
    run = release.root.joinpath("finished/runs", *release.folders["plain"])
    notebook = release.code / "notebooks/inspect_samples.ipynb"
    run_cells(notebook, run=str(run), results=str(release.code / "book/results"))
    shown = displayed[-1]
    first = json.loads((run / "samples.jsonl").read_text().splitlines()[0])["text"]
    assert "application/vnd.jupyter.widget-view+json" in shown._repr_mimebundle_()
    shown.wait()
    assert first in re.sub("<.+?>", "", shown.browse.pane.body.value)


def test_recipe_and_recovery_files_mean_the_same_cells(release):
    for file in release.code.glob("params/rec*.yaml"):
        old, new = (yaml.safe_load(f.read_text()) for f in (file, ROOT / "params" / file.name))
        if "trials" in old:
            assert flatten(read_sweep({}, old["trials"])) == old["trials"] == new["cells"]
        elif "studies" in old:
            assert plan(old["shared"], old["studies"]) == plan(**new)
