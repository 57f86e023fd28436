"""Programs that follow the manual keep working.

The tutorial has its own test, in tests/of_notebooks/test_tutorial.py.
"""

import re
import shutil
from pathlib import Path

import pytest
from release.write_runs import public_interface

import ldlm_core
from ldlm_core.models.pretrained import find_model

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("book/manual/*.md"))]
    if page.name != "tutorial.md" and PYTHON_BLOCK.search(page.read_text())
]


@pytest.fixture
def tiny_stand_ins(monkeypatch, tiny, finished_run, sentence_run, words_run):
    """Replace the examples' real models and corpora by tiny ones, which need no download."""
    real_score = ldlm_core.score

    def run_experiment(config):
        return {"sentence": sentence_run, "words": words_run}.get(config.latent, finished_run)

    def find_stand_in(role, name):
        stand_ins = {"minilm": "classifier", "distilgpt2": "writer", "distilroberta": "judge"}
        return find_model(role, name if Path(name).is_dir() else tiny[stand_ins.get(name, "bart")])

    def score(texts, dataset, **options):
        models = {"oracle": tiny["gpt2"], "judge": tiny["judge"], "device": "cpu"}
        models["classifier"] = tiny["classifier"]
        return real_score(texts, "demo", **options | models)

    monkeypatch.setattr(ldlm_core, "run_experiment", run_experiment)
    monkeypatch.setattr(ldlm_core, "score", score)
    # They know only a few words.
    monkeypatch.setattr("ldlm_core.models.checks.fraction_lost", lambda *_: 0)
    monkeypatch.setattr("ldlm_core.models.base.find_model", find_stand_in)


def shortened(code):
    """Cut an example's training, and its denoiser's size, down to what a test can afford."""
    code = re.sub(r"(range\(|\bsteps=)[\d_]{4,}", r"\g<1>3", code)
    code = code.replace('"minilm", texts', '"minilm", texts, vector_size=16, writer_steps=2')
    return code.replace("dim=256, layers=4", "dim=64, layers=1, sampling_steps=4")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_examples_run(page, tiny_stand_ins, sentence_run, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews = demo.train.head(200)
    reviews.to_csv("reviews.csv", index=False)
    # These are the variables and labels that the examples leave to the reader.
    labels = reviews["label"].map({"positive": "Italian", "negative": "formal"}).tolist()
    texts = reviews["text"].tolist()
    namespace = {"run": sentence_run, "texts": texts, "labels": labels, "my_sentences": texts[:30]}
    namespace["__name__"] = "example"
    for code in PYTHON_BLOCK.findall(page.read_text()):
        shutil.rmtree("my-model", ignore_errors=True)
        exec(shortened(code), namespace)


def test_no_public_function_parameter_or_setting_has_gone(written_by):
    today = public_interface()
    for name, parameters in written_by("50e31d6").interface.items():
        if name != "Run.space_updates":  # which the manual never named
            assert set(today[name]) >= set(parameters), name


def test_the_environment_variables_name_the_folders(config, tmp_path, monkeypatch):
    for name in ("RUNS", "CACHE", "DATA"):
        monkeypatch.setenv(f"LDLM_{name}_DIR", str(tmp_path / name))
    assert ldlm_core.run_experiment(config).path.parent == tmp_path / "RUNS"
    assert list((tmp_path / "CACHE").iterdir())
    (tmp_path / "DATA/e2e").mkdir(parents=True)
    (tmp_path / "DATA/e2e/trainset.csv").touch()
    with pytest.raises(ldlm_core.InputError, match=r"DATA.e2e.trainset\.csv"):
        ldlm_core.load_corpus("e2e")
