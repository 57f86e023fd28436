import os

import pytest

from ldlm_core import InputError
from ldlm_core.study.cli import main
from ldlm_core.study.grid.runners import job_parameters, minutes, visible_gpus


@pytest.mark.parametrize(
    ("listed", "count", "expected"),
    [(None, 2, ["0", "1"]), ("", 0, []), ("GPU-8f, 3", 2, ["GPU-8f", "3"]), ("1,-1,0", 1, ["1"])],
)
def test_gpus_keep_the_names_that_the_user_gave(pretend_gpus, monkeypatch, listed, count, expected):
    pretend_gpus(count)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if listed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus() == expected


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("90", 90),
        ("9:01", 10),
        ("4:30:00", 270),
        ("1-2", 1560),
        ("1-0:30", 1470),
        ("2-0:0:1", 2881),
    ],
)
def test_time_limits_are_read_as_slurm_reads_them(time, expected):
    assert minutes(time) == expected


@pytest.mark.parametrize(
    ("time", "others", "expected"),
    [
        ("4h", [], "can't be read"),
        ("4:00", [], "is 4 min"),
        (None, ["time=5"], "use --time"),
        (None, ["job_name=mine"], "can't be set"),
        (None, ["-c 4"], "Give a long option"),
    ],
)
def test_bad_slurm_settings_are_refused(time, others, expected):
    with pytest.raises(InputError, match=expected):
        job_parameters(None, None, None, time, others)


def test_a_job_asks_for_one_gpu_unless_told_otherwise():
    asked = [(None, []), ("gpu:a100:1", []), ("none", []), (None, ["gpus=a100:1"])]
    found = [job_parameters(None, None, gres, None, others)["gres"] for gres, others in asked]
    assert found == ["gpu:1", "gpu:a100:1", None, None]


def test_a_job_inherits_the_users_defaults_but_not_the_job_that_submits_it(
    write_grid, tmp_path, monkeypatch, capfd
):
    sbatch = f"env > {tmp_path / 'seen'}; echo The queue is closed >&2; exit 1"
    for name, script in {"sbatch": sbatch, "squeue": "", "srun": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    kept = {"SLURM_CONF": "/site/slurm.conf", "SBATCH_ACCOUNT": "lab", "MY_SETTING": "1"}
    hidden = {"SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "9", "SRUN_CPUS_PER_TASK": "8"}
    hidden |= {"SBATCH_PARTITION": "usual", "SBATCH_QOS": "low"}  # they would override the flags
    for name, value in (kept | hidden).items():
        monkeypatch.setenv(name, value)

    flags = ["--slurm", "--partition", "gpu", "--sbatch", "qos=high"]
    assert main(["grid", write_grid({"a": {}}), *flags]) == 1
    assert "Slurm refused it: The queue is closed" in capfd.readouterr().out
    seen = dict(line.partition("=")[::2] for line in (tmp_path / "seen").read_text().splitlines())
    assert {name: seen[name] for name in kept | hidden if name in seen} == kept
    assert (kept | hidden).items() <= os.environ.items()
