"""The tutorial's code, as it stands on its page. Only the models and the kernels are spared."""

import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ldlm_core import Config, load_run, run_experiment
from ldlm_core.study.cli import main
from ldlm_core.study.grid import cell

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "book/manual/tutorial.md").read_text()
MAKE_CSV, (_, FIRST_PART), *LATER_PARTS = re.findall(r"(?s)```(\w+)\n(.*?)```", PAGE)


def as_a_shell_would(line):
    return [(glob.glob(word) or [word])[0] for word in shlex.split(line)]  # noqa: PTH207


def call(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


@pytest.fixture
def installs(tmp_path):
    """Install the package alone from a wheel and from a git URL, each into a folder of its own."""
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip"]
    shutil.copytree(ROOT / "ldlm_core", source / "ldlm_core", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Start"]):
        call("git", *step, cwd=source)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    call(*pip, "wheel", *offline, "--wheel-dir", tmp_path, source)
    origins = {"wheel": next(tmp_path.glob("*.whl")), "git": f"git+{source.as_uri()}"}
    for name, origin in origins.items():
        call(*pip, "install", *offline, "--no-compile", "--target", tmp_path / name, origin)
    return [tmp_path / name for name in origins]


def test_the_first_part_runs_with_the_installed_command_alone(
    installs, tiny, tmp_path, monkeypatch
):
    wheel, git = ({f.relative_to(own) for f in own.glob("ldlm_core/**/*")} for own in installs)
    assert wheel == git  # so the commands can take turns between the two
    monkeypatch.chdir(tmp_path)
    exec(MAKE_CSV[1].replace(".train.", ".train.head(200)."), {})
    oracle = ["--oracle", tiny["gpt2"]]
    small = {"train": ["--encoder", tiny["judge"], *oracle]}
    small["score"] = [*oracle, "--judge", "none", "--classifier", tiny["classifier"]]
    printed = {}
    for line, install in zip(FIRST_PART.splitlines(), cycle(installs[::-1])):
        _, name, *words = as_a_shell_would(line)
        if name == "generate":  # as on another machine
            for folder in ("runs", "cache"):
                shutil.rmtree(folder)
        command = install / "bin/ldlm", name, *words, *small.get(name, ())
        printed[name] = call(*command, env=os.environ | {"PYTHONPATH": str(install)})
    assert list(pd.read_csv("edited.csv")) == ["original", "text", "label", "obeyed"]
    assert "where copying the input gets" in printed["score"]
    assert len(printed["generate"].splitlines()) == 10
    commit = json.loads(Path("my-model/result.json").read_text())["provenance"]["commit"]
    assert commit == call("git", "rev-parse", "HEAD", cwd="source").strip()


def test_the_later_parts_run(run_cells, tiny, monkeypatch, capsys, caplog):
    small, usual = (
        {"encoder": tiny["bart"], "oracle": tiny["gpt2"], "steps": 10},
        Config._defaults_for,
    )
    monkeypatch.setattr(Config, "_defaults_for", staticmethod(lambda given: usual(given) | small))

    def execute(arguments, *_):
        run_experiment(Config(**yaml.safe_load(Path(arguments[6]).read_text())))
        return 0

    monkeypatch.setattr(cell, "_execute", execute)
    namespace = {}
    for language, code in [MAKE_CSV, *LATER_PARTS]:
        if language == "python":
            exec(code, namespace)
        if language == "yaml":
            Path("schedules.yaml").write_text(code)
        for line in code.splitlines() if language == "sh" else ():
            words = as_a_shell_would(line)
            if words[0] == "papermill":
                parameters = dict(zip(words[4::3], words[5::3], strict=True))
                namespace |= run_cells(Path(words[1]).absolute(), **parameters)
            else:
                assert main(words[1:]) == 0
    printed = capsys.readouterr().out
    run = load_run(namespace["run"].path)
    assert printed.count("  to run  ") == 3  # the first cell is the run of step 2
    assert "schedules-schedule_cosine-seed_1" in printed
    effects = pd.read_csv("report/effects.csv")
    assert effects[["level", "models"]].to_numpy().tolist() == [["cosine", 2], ["linear", 2]]
    assert effects["low"][1] < effects["effect"][1] < effects["high"][1]
    assert len(list(Path("report").glob("[!.]*"))) == 8

    exec(re.search("import ldlm_core; .*", printed)[0], {})  # the Python that the notebook shows
    Path("mine.txt").write_text("\n".join(run.generate(12)))
    options = ["--dataset", "reviews.csv", "--oracle", tiny["gpt2"], "--judge", "none"]
    assert main(["score", "mine.txt", *options]) == 0
    assert "MAUVE (test)" in capsys.readouterr().out
    assert main(["generate", "absent"]) == 2
