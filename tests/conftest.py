import logging
import os

import pytest
import tiny_models
from hypothesis import settings

from ldlm_core import Config, InputError, load_corpus, run_experiment
from ldlm_core.evaluation.classifier import Classifier
from ldlm_core.hardware import Compute
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.pretrained import find_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch, caplog):
    """No test sees another's runs or caches, or the user's."""
    monkeypatch.setenv("LDLM_RUNS_DIR", str(tmp_path / "runs"))
    monkeypatch.setenv("LDLM_CACHE_DIR", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "ldlm_core")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folders of the tiny models, by name."""
    root = tmp_path_factory.mktemp("models")
    makers = (tiny_models.bart, tiny_models.t5, tiny_models.gpt2, tiny_models.classifier)
    return {make.__name__: tiny_models.save(make, root / make.__name__) for make in makers}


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
def autoencoder_of(config):
    def load(encoder, **changes):
        own = config.replace(**changes)
        return Autoencoder(find_model("encoder", encoder), own.max_length, Compute.choose(own))

    return load


@pytest.fixture(scope="session")
def autoencoder(autoencoder_of, tiny):
    return autoencoder_of(tiny["bart"])


@pytest.fixture(scope="session")
def demo():
    return load_corpus("demo")


@pytest.fixture(scope="session")
def classifier(config, tiny):
    return Classifier(find_model("classifier", tiny["classifier"]), Compute.choose(config))


def run_apart(config, root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LDLM_RUNS_DIR", str(root / "runs"))
        patch.setenv("LDLM_CACHE_DIR", str(root / "cache"))
        return run_experiment(config)


@pytest.fixture(scope="session")
def finished_run(config, tmp_path_factory):
    """Shared: copy it before changing it."""
    return run_apart(config, tmp_path_factory.mktemp("finished"))


@pytest.fixture(scope="session")
def tuned_run(config, tiny, tmp_path_factory):
    """Every part of the tuned recipe, trained just long enough to obey a label. Shared too."""
    recipe = {"denoiser": "compact", "optimiser": "muon", "dropout": 0, "learning_rate": 1e-2}
    recipe |= {"steps": 250, "train_limit": 0, "tune_decoder": True, "sampling_steps": 8}
    sizes = {"class_samples": 12, "class_repeats": 1, "level_samples": 10, "infill_samples": 10}
    judges = {"baseline": tiny["gpt2"], "classifier": tiny["classifier"], "guidance": 3}
    return run_apart(config.replace(**recipe, **sizes, **judges), tmp_path_factory.mktemp("tuned"))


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
