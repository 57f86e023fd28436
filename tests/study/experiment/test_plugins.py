"""A user's own model, denoiser, schedule, sampler and metric."""

import os
import sys

import pandas as pd
import pytest
import torch

from ldlm_core import Config, InputError, compare, load_results, load_run, run_experiment
from ldlm_core.evaluation.scorer import METRICS
from ldlm_core.models.flow import FlowSettings
from ldlm_core.models.latent_diffusion import DENOISERS
from ldlm_core.study.config import BUILT_IN_PARTS
from ldlm_core.study.display import metrics_table
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.grid.cell import cell_variables
from ldlm_core.study.grid.plan import read_grid
from ldlm_core.study.plugins import find_part

# The built-in parts under other names, so that the right results are known.
PARTS = """
import torch
from ldlm_core.models import LatentDiffusionLM
from ldlm_core.models.compact import CompactDenoiser
from ldlm_core.models.diffusion import ddim
from numbers_of_mine import POWER

class Compact(CompactDenoiser):
    pass

class Model(LatentDiffusionLM):
    pass

def cosine(t):
    return 1 / (1 + torch.tan(torch.pi * t / 2) ** POWER)

def sampler(*arguments):
    return ddim(*arguments)

def words(texts, real, scorer):
    return sum(len(text.split()) for text in texts) / len(texts)
"""
WRONG = """
import torch
class Narrow(torch.nn.Linear):
    def __init__(self, shape): super().__init__(shape.width, 5)
    def forward(self, z, *rest): return super().forward(z)
class Plain(Narrow):
    def __init__(self, shape): torch.nn.Linear.__init__(self, shape.width, shape.width)
def rising(t): return t
def short(t): return 1 - t[:10]
def last(estimate_x, z, noise, alpha, times): return z[:, -1]
def listing(texts, real, scorer): return [1.0]
def one_argument(texts): return 1
"""
OWN = {"denoiser": "mine:Compact", "schedule": "mine:cosine", "sampler": "mine:sampler"}


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    (folder := tmp_path / "code").mkdir()
    files = {"mine": PARTS, "wrong": WRONG, "numbers_of_mine": "POWER = 2", "broken": "def f(:"}
    for name, source in files.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    yield folder
    for name in files:
        sys.modules.pop(name, None)


def test_the_built_in_names_are_the_parts_that_exist():
    tables = (
        ["auto", "flow"],
        [*DENOISERS, "vector", "pretrained"],
        FlowSettings().schedules(),
        FlowSettings().samplers(),
        METRICS,
    )
    assert list(BUILT_IN_PARTS.values()) == list(map(tuple, tables))


def test_own_parts_give_what_their_built_in_twins_do(config):
    own = run_experiment(config.replace(**OWN, extra_metrics="mine:words, mauve"))
    twin = run_experiment(config.replace(denoiser="compact", schedule="cosine"))
    assert own.path != twin.path
    assert own.samples.equals(twin.samples) and own.metrics == twin.metrics
    texts = own.samples["text"][own.samples["label"].isna()]
    table = metrics_table(own.scores)
    assert (
        table.loc[(20, "model"), "mine:words (test)"] == f"{texts.str.split().str.len().mean():.3f}"
    )


def test_an_edit_changes_the_key_and_the_code_that_runs(config, code):
    def keys(**parts):
        return scoring_folder(config.replace(**parts)).parts[-2:]

    def alpha():
        return find_part("schedule", "mine:cosine")(torch.tensor(2 / 3)).item()

    before = keys(schedule="mine:cosine"), keys(extra_metrics=["mine:words"]), alpha()
    assert keys(schedule="mine:cosine") == before[0]
    (code / "numbers_of_mine.py").write_text("POWER = 4")  # the same size, in the same second
    assert keys(schedule="mine:cosine")[0] != before[0][0]
    training, scoring = keys(extra_metrics=["mine:words"])
    assert training == before[1][0] == keys()[0] and scoring != before[1][1]
    assert (before[2], alpha()) == pytest.approx((1 / 4, 1 / 10))


def test_an_edit_after_the_folder_is_named_is_refused(config, code):
    experiment = Experiment(config.replace(schedule="mine:cosine"))
    (code / "numbers_of_mine.py").write_text("POWER = 4")
    with pytest.raises(InputError, match="was edited"):
        experiment.score()


def test_a_strangers_run_imports_nothing_without_trust(config, code, caplog):
    run = run_experiment(config.replace(**OWN, extra_metrics=["mine:words"]))
    del sys.modules["mine"]
    opened = load_run(run.path)
    assert opened.metrics == run.metrics
    for ask in (opened.generate, opened.trajectory, lambda: opened.encode(["A film."])):
        with pytest.raises(InputError, match=r"mine:Compact.*trust_code=True"):
            ask()
    assert "mine" not in sys.modules
    assert load_run(run.path, trust_code=True).generate(10) == run.samples["text"][:10].tolist()
    (code / "numbers_of_mine.py").write_text("POWER = 4")
    with pytest.raises(InputError, match="has been edited since these weights"):
        load_run(run.path, trust_code=True).generate()
    assert load_run(run.path, trust_code="edited").generate()


def test_a_subclass_resumes_and_is_scored_compared_and_exported(config, tmp_path, monkeypatch):
    own = config.replace(model="own_models:WithHead", checkpoint_seconds=0, gaussian_floor=True)

    def interrupt(history, generate):
        assert len(generate(2)) == 2
        if history[-1]["step"] >= 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Experiment(own).train(interrupt)
    run, usual = run_experiment(own), run_experiment(own.replace(model="auto"))
    assert type(run.model).__name__ == "WithHead"
    assert (
        run.result["parameters"]["denoiser"]
        == usual.result["parameters"]["denoiser"] + 49 * run.model.vocabulary_size
    )
    effects = compare(load_results(tmp_path / "runs"), "model", "diversity")
    assert len(effects) == 2 and effects["effect"].abs().max() == pytest.approx(
        abs(run.metrics["diversity"] - usual.metrics["diversity"])
    )
    folder = run.save_pretrained(tmp_path / "export")
    with pytest.raises(InputError, match=r"own_models:WithHead.*trust_code=True"):
        load_run(folder).generate()
    written = run.samples["text"][:10].tolist()
    assert load_run(folder, trust_code=True).generate(10) == written
    assert type(run.model).from_pretrained(folder).generate(10) == written
    monkeypatch.setenv("LDLM_RUNS_DIR", str(tmp_path / "unbroken"))
    assert run_experiment(own).samples.equals(run.samples)


def test_a_subclass_trains_on_pairs_and_with_lora(config, demo):
    own = config.replace(model="own_models:WithHead")
    texts = demo.train["text"][:300]
    pairs = pd.DataFrame({"source": texts.str.split().str[-3:].str.join(" "), "target": texts})
    paired = run_experiment(own.replace(dataset=pairs))
    assert "chrf" in paired.metrics and len(paired.generate(2, source="very dull.")) == 2
    assert run_experiment(own.replace(lora=True)).result["parameters"]["encoder_trained"]


def test_a_plain_module_trains_and_samples_in_bf16(config):
    experiment = Experiment(config.replace(denoiser="wrong:Plain", precision="bf16"))
    experiment.train()
    assert len(load_run(experiment.path, trust_code=True).generate(3, label="positive")) == 3


def test_a_grid_finds_modules_beside_its_file(code, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[1:])
    (code / "grid.yaml").write_text("cells: {a: {dataset: demo, model: 'mine:Model'}}")
    cell = read_grid(code / "grid.yaml").cells["a"]
    assert cell_variables(cell)["PYTHONPATH"].split(os.pathsep)[0] == str(code)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": "cosin"}, r"my_module:name. Did you mean 'cosine'\?$"),
        ({"schedule": "mine.py"}, "my_module:name"),
        ({"schedule": "absent:f"}, "no source file for the module 'absent'"),
        ({"schedule": "__main__:f"}, "Save the code as a .py file"),
        ({"schedule": "broken:f"}, "SyntaxError"),
        ({"schedule": "mine:cosin"}, "Did you mean 'cosine'"),
        ({"schedule": "wrong:rising"}, "must fall"),
        ({"schedule": "wrong:short"}, r"shape .10., and must return .1000."),
        ({"model": "wrong:Narrow"}, "must be a subclass of LatentDiffusionLM"),
        ({"model": "own_models:ForEachSentence"}, r"shape .8., and must return ..*one number"),
        ({"denoiser": "wrong:Narrow"}, r"shape .3, 7, 5., and must return .3, 7, 48."),
        ({"denoiser": "wrong:one_argument"}, "torch.nn.Module"),
        ({"denoiser": "wrong:Plain", "optimiser": "muon"}, "optimiser='adamw'"),
        ({"sampler": "wrong:last"}, r"sampler='wrong:last'.*shape .3, 48."),
        ({"extra_metrics": "wrong:listing"}, "Return one number"),
        ({"extra_metrics": "wrong:one_argument"}, "TypeError"),
    ],
)
def test_a_wrong_part_is_refused_before_training(config, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_experiment(config.replace(**settings))
    assert not list(tmp_path.glob("runs/*"))


def test_metrics_are_listed_as_people_type_them():
    lists = "a:b,c:d", "c:d  a:b", ["a:b", "c:d", "a:b"]
    assert {Config(extra_metrics=names).extra_metrics for names in lists} == {("a:b", "c:d")}
    assert Config(extra_metrics="none") == Config()
