import ast
import json
import logging
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import tiny_models
import torch
from filelock import FileLock
from hypothesis import settings
from loopback_hub import hub  # noqa: F401
from matplotlib.figure import Figure

from ldlm_core import Config, InputError, load_corpus, run_experiment
from ldlm_core.evaluation.models import Classifier
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.progress import log
from ldlm_core.study.experiment.building import build_model, choose_compute

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# The models are too small to fill two, and results are compared to the last bit across processes.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch, caplog):
    """No test sees another's runs or caches, or the user's."""
    monkeypatch.setenv("LDLM_RUNS_DIR", str(tmp_path / "runs"))
    monkeypatch.setenv("LDLM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(log, "handlers", [])  # a notebook installs its own
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, "ldlm_core")


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """Hide any GPU, which draws other random numbers. simulated_gpu.py's overrides this."""
    torch.cuda.is_available()  # CUDA reads the variable once, so let it see the real one
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """Gives a folder that `make(folder)` has filled, once for all of pytest's processes."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder_of(name, make):
        folder, mark = root / name, root / f"{name}.made"
        with FileLock(root / f"{name}.lock"):
            if not mark.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                mark.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def tiny(made_once):
    """The folders of the tiny models, by name."""
    return {
        name: str(made_once(name, partial(tiny_models.save, getattr(tiny_models, name))))
        for name in ("bart", "t5", "gpt2", "writer", "classifier", "judge")
    }


@pytest.fixture(scope="session")
def config(tiny):
    """A whole experiment in a second or two."""
    return Config(
        preset="smoke",
        dataset="demo",
        encoder=tiny["bart"],
        oracle=tiny["gpt2"],
        steps=20,
        max_length=20,
        device="cpu",
        precision="fp32",
    )


@pytest.fixture(scope="session")
def model_of(config):
    """Gives an untrained token model on an encoder, with any labels and changed settings."""

    def build(encoder, labels=(), **changes):
        pretrained = {"encoder": find_model("encoder", encoder)}
        return build_model(config.replace(**changes), pretrained, labels)

    return build


@pytest.fixture(scope="session")
def autoencoder_of(model_of):
    return lambda encoder, **changes: model_of(encoder, **changes).autoencoder


@pytest.fixture(scope="session")
def autoencoder(autoencoder_of, tiny):
    return autoencoder_of(tiny["bart"])


@pytest.fixture(scope="session")
def demo():
    return load_corpus("demo")


@pytest.fixture(scope="session")
def classifier(config, tiny):
    return Classifier(find_model("classifier", tiny["classifier"]), choose_compute(config))


@pytest.fixture(scope="session")
def shared_run(made_once):
    def run_in(config, root):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LDLM_RUNS_DIR", str(root / "runs"))
            patch.setenv("LDLM_CACHE_DIR", str(root / "cache"))
            return run_experiment(config)

    return lambda name, config: run_in(config, made_once(name, partial(run_in, config)))


@pytest.fixture(scope="session")
def finished_run(config, shared_run):
    """Shared: copy it before changing it."""
    return shared_run("finished", config)


@pytest.fixture(scope="session")
def tuned_run(config, tiny, shared_run):
    """Every part of the tuned recipe, trained just long enough to obey a label. Shared too."""
    recipe = {"denoiser": "compact", "optimiser": "muon", "dropout": 0, "learning_rate": 1e-2}
    recipe |= {"steps": 250, "train_limit": 0, "tune_decoder": True, "sampling_steps": 8}
    sizes = {"class_samples": 12, "class_repeats": 1, "level_samples": 10, "infill_samples": 10}
    judges = {"baseline": tiny["gpt2"], "classifier": tiny["classifier"], "guidance": 3}
    judges |= {"judge": tiny["judge"], "gaussian_floor": True}
    return shared_run("tuned", config.replace(**recipe, **sizes, **judges))


@pytest.fixture(scope="session")
def flow_run(config, tiny, shared_run):
    """A flow on an encoder with no decoder, trained just long enough to write. Shared too."""
    recipe = {"model": "flow", "encoder": tiny["judge"], "denoiser": "compact", "layers": 2}
    recipe |= {"optimiser": "muon", "dropout": 0, "learning_rate": 1e-2, "ema_decay": 0.9}
    recipe |= {"steps": 400, "train_limit": 0, "noise_level": 0.7, "noise_spread": 0.6}
    controls = {"sampling_steps": 16, "gaussian_floor": True, "other_decoders": True}
    return shared_run("flow", config.replace(**recipe, **controls))


@pytest.fixture(scope="session")
def sentence_run(config, tiny, shared_run):
    """Sentence vectors, trained just long enough to write the demo grammar. Shared too."""
    models = {"encoder": tiny["classifier"], "writer": tiny["writer"], "oracle": tiny["gpt2"]}
    recipe = {"train_limit": 0, "vector_size": 16, "steps": 200, "batch_size": 64}
    recipe |= {"writer_steps": 200, "writer_learning_rate": 2e-3, "decoding": "sample"}
    scoring = {"sampling_steps": 10, "gaussian_floor": True, "sampling_repeats": 1}
    here = {name: getattr(config, name) for name in ("dataset", "device", "precision")}
    settings = Config(preset="smoke", latent="sentence", **models, **recipe, **scoring, **here)
    return shared_run("sentence", settings)


@pytest.fixture(scope="session")
def words_config(config, tiny):
    here = config.model_dump(include={"dataset", "device", "precision", "oracle", "max_length"})
    sizes = {"train_limit": 0, "steps": 300, "batch_size": 32, "vector_size": 16}
    sampling = {"sampling_steps": 12, "decoding": "sample", "sampling_repeats": 1}
    recipe = {"dim": 64, "layers": 2, "learning_rate": 1e-2}
    return Config(
        preset="smoke", latent="words", encoder=tiny["judge"], **here, **sizes, **sampling, **recipe
    )


@pytest.fixture(scope="session")
def words_run(words_config, shared_run):
    """Word embeddings, trained just long enough to write the demo grammar. Shared too."""
    return shared_run("words", words_config)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LDLM_DATA_DIR"):
        pytest.skip("Set LDLM_DATA_DIR to a folder with E2E and SST")


@pytest.fixture(scope="session")
def real_models():
    try:
        for name in ("bart_base", "t5_small"):
            find_model("encoder", name)
        find_model("oracle", "distilgpt2")
    except InputError as error:
        pytest.skip(str(error))


def notebook_path(notebook):
    """One of ours by its name, or any by its path."""
    return (NOTEBOOKS / notebook).with_suffix(".ipynb")


@pytest.fixture
def run_notebook(tmp_path):
    """Through papermill's command line, as users run it. Gives what the terminal showed."""

    def run(notebook, *options, fails=False, **parameters):
        command = [sys.executable, "-m", "papermill", notebook_path(notebook), "out.ipynb"]
        for parameter, value in parameters.items():
            command += ["-p", parameter, str(value)]
        process = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert bool(process.returncode) == fails, process.stderr[-3000:]
        return process.stderr

    return run


@pytest.fixture
def displayed(monkeypatch):
    """All that `run_cells` shows: each cell's value, and what is passed to `display`."""
    shown = []
    for owner in ("IPython.display", "ldlm_core.study.display"):
        monkeypatch.setattr(f"{owner}.display", lambda value, **_: shown.append(value))
    return shown


@pytest.fixture
def run_cells(monkeypatch, tmp_path, displayed):
    """A notebook's code in this process, which spares a kernel's imports. Gives its variables."""
    monkeypatch.setattr("ldlm_core.study.notebook.show_progress", lambda: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as a kernel has its folder

    def run(notebook, **parameters):
        cells, namespace = json.loads(notebook_path(notebook).read_text())["cells"], {}
        for cell in (cell for cell in cells if cell["cell_type"] == "code"):
            code = "".join(cell["source"]).replace("%matplotlib inline", "")
            if written := re.fullmatch(r"(?s)%%writefile (\S+)\n(.*)", code):
                Path(written[1]).write_text(written[2])
                continue
            *body, last = ast.parse(code).body
            last = f"{'_ = ' * isinstance(last, ast.Expr)}{ast.unparse(last)}"
            exec("\n".join([*map(ast.unparse, body), last]), namespace)
            displayed.append(namespace.pop("_", None))
            if "parameters" in cell["metadata"].get("tags", ()):
                assert parameters.keys() <= namespace.keys()
                namespace |= parameters
        for figure in (shown for shown in displayed if isinstance(shown, Figure)):
            figure.draw_without_rendering()
        return namespace

    return run


@pytest.fixture
def in_a_fork():
    """Calls a function in a child that shares our imports, and gives its exit status."""

    def call(function, *arguments, method="fork"):
        child = multiprocessing.get_context(method).Process(target=function, args=arguments)
        child.start()
        child.join()
        return child.exitcode

    return call
