"""Run folders written by earlier releases, which are taken from git history at test time."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from release.write_runs import STEPS

HERE = Path(__file__).parent
GIT = ["git", "-C", HERE.parents[1]]
FIRST_RELEASE, LATEST_RELEASE = "4b24c9c", "50e31d6"


def settings_by_name(commit, tiny, corpus_file):
    """Return the settings of the runs that a release is asked to train."""
    shared = {"preset": "smoke", "dataset": str(corpus_file), "device": "cpu", "precision": "fp32"}
    shared |= {"encoder": tiny["bart"], "oracle": tiny["gpt2"], "max_length": 20, "steps": STEPS}
    shared |= {"checkpoint_seconds": 0, "sampling_repeats": 1}
    lora = {"lora": True, "encoder_learning_rate": 1e-2}
    runs = {
        "tokens": {"dataset": "demo"},
        # The checkpoint of "lora" is from after the encoder's training, and that of "muon" during.
        "lora": {**lora, "adapt_share": 0.5, "tune_decoder": True},
        "muon": {**lora, "adapt_share": 1, "optimiser": "muon", "denoiser": "compact"},
    }
    runs["muon"] |= {"encoder": tiny["t5"], "schedule": "tan"}
    if commit != FIRST_RELEASE:
        models = {"latent": "sentence", "encoder": tiny["classifier"], "writer": tiny["writer"]}
        runs["sentence"] = {**models, "vector_size": 16, "writer_learning_rate": 1e-2}
    if commit == LATEST_RELEASE:
        pairs = {"dataset": str(corpus_file.with_name("pairs.csv"))}
        words = {"latent": "words", "encoder": tiny["judge"], "vector_size": 16}
        runs |= {"words": words, "pretrained": words | {"denoiser": "pretrained"}}
        runs |= {"paired_tokens": pairs, "paired_sentence": runs["sentence"] | pairs}
        del runs["muon"]  # the word model has that optimiser
    return {name: shared | own for name, own in runs.items()}


def require_release(commit):
    if not shutil.which("git") or subprocess.run([*GIT, "cat-file", "-e", commit]).returncode:
        pytest.skip(f"needs git, and a history that holds the release {commit}")


def extract(commit, folder, root):
    subprocess.run([*GIT, "archive", "-o", root / "release.tar", commit, folder], check=True)
    subprocess.run(["tar", "-xf", "release.tar"], cwd=root, check=True)


@pytest.fixture(scope="session")
def released_records(made_once):
    """The folder of the book's records at a release that had two scoring versions."""
    require_release(commit := "d1ac88c")
    folder = "book/results/runs"
    return made_once("released-records", lambda root: extract(commit, folder, root)) / folder


@pytest.fixture(scope="session")
def written_by(made_once, tiny, demo):
    """Give a function from a release's commit to what write_runs.py stored with that release."""

    def write(commit, root):
        extract(commit, "ldlm_core", root)
        demo.train.head(200).to_csv(root / "reviews.csv", index=False)
        pairs = demo.train.head(200).assign(
            source=lambda rows: rows["text"].str.split().str[:3].str.join(" ")
        )
        pairs.rename(columns={"text": "target"})[["source", "target"]].to_csv(
            root / "pairs.csv", index=False
        )
        settings = json.dumps(settings_by_name(commit, tiny, root / "reviews.csv"))
        script = shutil.copy(HERE / "write_runs.py", root)  # so that it imports the code beside it
        subprocess.run([sys.executable, script, root, settings], cwd=root, check=True)

    def release(commit):
        require_release(commit)
        root = made_once(f"release-{commit}", lambda root: write(commit, root))
        facts = json.loads((root / "facts.json").read_text())
        assert Path(facts["package"]).is_relative_to(root)
        return SimpleNamespace(root=root, **facts)

    return release
