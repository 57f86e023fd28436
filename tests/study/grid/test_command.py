import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ldlm_core import storage
from ldlm_core.models import pretrained
from ldlm_core.models.files import read_record
from ldlm_core.study.cli import main
from ldlm_core.study.collect import collect
from ldlm_core.study.grid.cell import Cell
from ldlm_core.study.grid.command import GridCommand
from ldlm_core.study.grid.plan import read_grid

FAILS, VANISHES, INTERRUPTS, KILLS, MEETS = 100, 101, 102, 103, 200  # as in fake_cell.py


@pytest.fixture
def calls(tmp_path, monkeypatch, pretend_gpus):
    """Puts fake_cell.py in papermill's place, and reads which cells it ran, on which GPU."""

    def command(cell):
        arguments = tmp_path, cell.folder, cell.scoring, cell.config.seed
        return [sys.executable, Path(__file__).with_name("fake_cell.py"), *map(str, arguments)]

    monkeypatch.setattr(Cell, "command", command)
    pretend_gpus(0)
    (tmp_path / "calls").touch()
    return lambda: [tuple(call.values()) for call in storage.read_lines(tmp_path / "calls")]


def collected(results):
    return sorted(file.parent.name for file in results.glob("runs/*/result.json"))


def states(table):
    rows = table.split("\n\n")[0].splitlines()[1:]
    return dict(tuple(filter(None, map(str.strip, row.split("  "))))[:2] for row in rows)


def test_a_real_cell_runs_offline_from_any_folder(
    write_grid, demo, tiny, tmp_path, monkeypatch, capfd
):
    grid = write_grid({"own": {"learning_rate": "1e-3"}}, dataset="text.csv")
    demo.train.to_csv(Path(grid).with_name("text.csv"), index=False)
    runs, results = tmp_path / "{my} runs", tmp_path / "results"
    monkeypatch.setenv("LDLM_RUNS_DIR", str(runs))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    assert main(["grid", grid]) == 0, capfd.readouterr()

    result = read_record(results / "runs" / "own" / "result.json")
    assert (result["config"]["dataset"], result["config"]["learning_rate"]) == ("text", 1e-3)
    assert "MAUVE" in (runs / "grids" / "study" / "own" / "notebook.ipynb").read_text()
    assert (
        "Training the denoiser: step 20/20"
        in (runs / "grids" / "study" / "own" / "log.txt").read_text()
    )
    files = [file for file in results.rglob("*") if file.is_file()]
    assert len(files) == 5
    assert not any(str(tmp_path.parent) in file.read_text() for file in files)
    assert result["withheld"]["checked"]
    assert len(collect(runs.iterdir(), tmp_path / "again")) == 1

    shutil.rmtree(runs / result["run"])
    capfd.readouterr()
    assert main(["grid", grid]) == 0
    assert "By its record" in capfd.readouterr().out
    demo.train[1:].to_csv(Path(grid).with_name("text.csv"), index=False)
    main(["grid", grid, "--list"])
    table, notices = capfd.readouterr()
    assert states(table) == {"own": "to run"}
    assert "other settings or data" in notices


def test_failed_cells_spare_the_others_and_are_tried_again(write_grid, calls, tmp_path, capfd):
    grid = write_grid({"bad": {"seed": FAILS}, "gone": {"seed": VANISHES}, "good": {}})
    assert main(["grid", grid]) == 1
    table = capfd.readouterr().out
    assert states(table) == {"bad": "failed", "gone": "failed", "good": "finished"}
    assert "RunError: The loss was not finite." in table
    assert collected(tmp_path / "results") == ["good"]
    assert (tmp_path / "runs" / "grids" / "study" / "bad" / "notebook.ipynb").exists()

    assert main(["grid", grid, "--results", str(tmp_path / "other")]) == 1
    assert [name for name, _ in calls()] == ["bad", "gone", "good", "bad", "gone"]
    assert collected(tmp_path / "other") == ["good"]


def test_only_runs_some_cells_but_lists_them_all(write_grid, base, calls, tmp_path, capfd):
    grid = write_grid({"a": {}, "b": {"dim": 128}})
    assert main(["grid", grid, "--only", "bb"]) == 2
    assert "Did you mean 'b'?" in capfd.readouterr().err
    assert main(["grid", grid, "--only", "b"]) == 0
    assert calls() == [("b", "")]
    written = base | {"encoder": "bart", "oracle": "gpt2"}
    assert json.loads((tmp_path / "results" / "grids" / "study.json").read_text()) == {
        "format_version": 1,
        "cells": {"a": written, "b": written | {"dim": 128}},
    }


def test_each_device_has_one_cell_at_a_time(write_grid, calls, pretend_gpus, monkeypatch):
    pretend_gpus(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    devices = ["auto", "cuda", "auto", "auto", "auto", "cpu", "cpu"]
    cells = {f"{d}{i}": {"seed": MEETS + i, "device": d} for i, d in enumerate(devices)}
    assert main(["grid", write_grid(cells)]) == 0
    assert sorted(name for name, _ in calls()) == sorted(cells)
    assert {gpu for name, gpu in calls() if "cpu" not in name} == {"5", "2"}
    assert {gpu for name, gpu in calls() if "cpu" in name} == {""}


def test_stopping_ends_the_children_and_the_command_resumes(write_grid, calls, tmp_path, capfd):
    grid = write_grid({"a": {}, "b": {"seed": INTERRUPTS}, "c": {"seed": 1}})
    assert main(["grid", grid]) == 130
    assert states(capfd.readouterr().out) == {"a": "finished", "b": "stopped", "c": "to run"}
    assert collected(tmp_path / "results") == ["a"]
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    assert main(["grid", grid]) == 0
    assert [name for name, _ in calls()] == ["a", "b", "b", "c"]


def test_a_killed_command_takes_its_children_with_it(write_grid, calls, tmp_path, in_a_fork):
    assert in_a_fork(main, ["grid", write_grid({"a": {"seed": KILLS}})]) == -9
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        with suppress(psutil.NoSuchProcess):
            process, end = psutil.Process(pid), time.monotonic() + 30
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < end
                time.sleep(0.05)


def test_a_damaged_cell_fails_alone_and_keeps_its_record(write_grid, calls, tmp_path, capfd):
    grid = write_grid({"a": {}, "b": {"seed": 1}})
    assert main(["grid", grid, "--only", "a"]) == 0
    next((tmp_path / "runs").glob("*/history.jsonl")).write_text('{"step')
    capfd.readouterr()
    assert main(["grid", grid]) == 1
    assert "history.jsonl is damaged" in " ".join(capfd.readouterr().out.split())
    assert collected(tmp_path / "results") == ["a", "b"]


def test_two_commands_run_a_cell_once(write_grid, calls, tmp_path):
    commands = [GridCommand(read_grid(write_grid({"a": {}}))) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(GridCommand.run, commands))
    assert [command.status.counts()["finished"] for command in commands] == [1, 1]
    assert calls() == [("a", "")]
    assert collected(tmp_path / "results") == ["a"]


def test_every_cell_is_checked_before_any_runs(write_grid, tiny, calls, tmp_path, capfd):
    cells = {"fine": {}, "twin": {"train_limit": 0}, "all": {"train_limit": 1600}}
    cells |= {"batch": {"batch_size": 500}, "swapped": {"encoder": tiny["gpt2"]}}
    cells |= {"judge": {"oracle": tiny["t5"]}}
    assert main(["grid", write_grid(cells)]) == 2
    message = capfd.readouterr().err
    for expected in (
        "twin and all",
        "batch: batch_size",
        "not an encoder-decoder",
        "judge: oracle",
    ):
        assert expected in message
    assert not calls()
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("flags", "changes", "expected"),
    [
        (["--partition", "gpu"], {}, "need --slurm"),
        (["--slurm"], {}, "--slurm needs sbatch"),
        (["--results", "."], {}, "would hold the runs folder"),
        ([], {"device": "cuda"}, "sees no GPU"),
    ],
)
def test_what_cant_work_here_is_refused(
    write_grid, calls, tmp_path, monkeypatch, capfd, flags, changes, expected
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    assert main(["grid", write_grid({"a": changes}), *flags]) == 2
    assert expected in capfd.readouterr().err


def test_the_packages_own_grid_is_listed_with_its_cost(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pretrained, "_cached", lambda *_: None)
    assert main(["grid", "thesis", "--list", "--only", "sst-bart_base-512x10"]) == 0
    listing = capfd.readouterr().out
    # 50,000 steps of 0.0763 s, and 15 sets of 1,000 sentences in about 11 s each
    assert "about 1.1 hours on one NVIDIA H100" in listing
    assert "Disk: about 2 GB" in listing  # 80 million parameters of 20 bytes, and 0.3 GB of latents
    assert "bart_base (0.6 GB)" in listing and "gpt2-large (3.3 GB)" in listing


def test_listing_says_what_fetching_then_gets(write_grid, tiny, tmp_path, monkeypatch, capfd):
    hub = {
        "facebook/bart-base": "bart",
        pretrained.SHORT_NAMES["classifier"]["sentiment"]: "classifier",
    }
    downloaded = []

    def snapshot(repository, local_files_only=False, **_):
        if repository in hub and not local_files_only:
            downloaded.append(repository)
        if repository not in downloaded:
            raise OSError("no network")
        return Path(tiny[hub[repository]])

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    cells = {"a": {"classifier": "auto"}, "b": {"seed": 1}, "c": {"oracle": "gpt2-large"}}
    grid = write_grid(cells, encoder="bart_base")
    assert main(["grid", grid, "--list"]) == 0
    assert "Needs bart_base, sentiment" in capfd.readouterr().out
    assert not downloaded
    assert main(["grid", grid, "--fetch"]) == 2
    assert "c: oracle='gpt2-large' is not on this machine" in capfd.readouterr().err
    assert downloaded == list(hub)
    assert main(["grid", grid, "--list"]) == 0
    assert states(capfd.readouterr().out) == {"a": "to run", "b": "to run", "c": "not fetched"}
    assert [file.name for file in tmp_path.iterdir()] == ["params"]


@pytest.mark.parametrize("name", ["a", "A"])
def test_two_grids_cant_use_one_name_for_different_cells(write_grid, calls, tmp_path, capfd, name):
    assert main(["grid", write_grid({"a": {}})]) == 0
    other = write_grid({name: {"seed": 1}}, file="other")
    assert main(["grid", other]) == 2
    assert f"{name}: the grid study has another experiment" in capfd.readouterr().err
    assert read_record(tmp_path / "results/runs/a/result.json")["seed"] == 0
    assert main(["grid", other, "--results", str(tmp_path / "apart")]) == 0


def test_a_name_is_taken_before_its_cell_has_run(write_grid, calls):
    assert main(["grid", write_grid({"a": {}, "b": {"seed": 1}}), "--only", "a"]) == 0
    assert main(["grid", write_grid({"b": {"seed": 2}}, file="other"), "--list"]) == 2
    assert main(["grid", write_grid({"b": {"seed": 1}}, file="other")]) == 0


def test_two_grids_may_share_an_experiment(write_grid, finished_run, calls, tmp_path):
    collect([finished_run.path], tmp_path / "results", "a")
    assert main(["grid", write_grid({"a": {}})]) == 0
    assert main(["grid", write_grid({"a": {"device": "cpu"}}, file="other")]) == 0
    assert not calls()


def test_an_edited_cell_keeps_its_earlier_record(write_grid, calls, tmp_path):
    for seed in (0, 1):
        assert main(["grid", write_grid({"a": {"seed": seed}})]) == 0
    folders = tmp_path / "results/replaced/a-1", tmp_path / "results/runs/a"
    assert [read_record(folder / "result.json")["seed"] for folder in folders] == [0, 1]
