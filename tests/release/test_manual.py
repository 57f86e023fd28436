"""Programs that follow the manual keep working.

The tutorial has its own test, in tests/of_notebooks/test_tutorial.py.
"""

import re
from pathlib import Path

import pytest
from release.write_runs import public_interface

import ldlm_core
from ldlm_core.latents.space import LatentSpace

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

    def score(texts, dataset, **options):
        models = {"oracle": tiny["gpt2"], "judge": tiny["judge"], "device": "cpu"}
        models["classifier"] = tiny["classifier"]
        return real_score(texts, "demo", **options | models)

    monkeypatch.setattr(ldlm_core, "run_experiment", run_experiment)
    monkeypatch.setattr(ldlm_core, "score", score)
    monkeypatch.setattr(LatentSpace, "fraction_lost", lambda *_: 0)  # they know only a few words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_examples_run(page, tiny_stand_ins, sentence_run, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews = demo.train.head(200)
    reviews.to_csv("reviews.csv", index=False)
    # These are the variables and labels that the examples leave to the reader.
    labels = reviews["label"].map({"positive": "Italian", "negative": "formal"}).tolist()
    texts = reviews["text"].tolist()
    namespace = {"run": sentence_run, "texts": texts, "labels": labels, "my_sentences": texts[:30]}
    for code in PYTHON_BLOCK.findall(page.read_text()):
        exec(code, namespace)


def test_no_public_function_parameter_or_setting_has_gone(written_by):
    today = public_interface()
    for name, parameters in written_by("d1ac88c").interface.items():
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
