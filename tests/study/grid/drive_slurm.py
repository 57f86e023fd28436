"""The Slurm route, on a real one-node cluster that the test starts and stops.

It needs root, Slurm and munge (Debian: slurm-wlm), and several minutes, so it is not in the
default suite: pytest tests/study/grid/drive_slurm.py
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from ldlm_core import storage
from ldlm_core.models.tensor_files import read_tensors
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.grid.plan import read_grid

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={root}/munge.socket,cred_expire=10
StateSaveLocation={root}
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
ReturnToService=2
JobRequeue=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=work Nodes=ALL PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def until(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def free_ports(count):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if os.getuid() or not all(map(shutil.which, ("munged", "slurmctld", "slurmd", "sbatch"))):
        pytest.skip("It needs root, munge and Slurm")
    root, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().split(".")[0]
    (root / "slurm.conf").write_text(
        CONFIGURATION.format(root=root, host=host, ports=free_ports(2))
    )
    (root / "munge.key").write_bytes(os.urandom(128))
    (root / "munge.key").chmod(0o600)
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={root}/munge.{suffix}" for option, suffix in files.items()]

    def start(*command):
        output = stack.enter_context((root / f"{command[0]}.log").open("w"))
        daemon = subprocess.Popen(command, stdout=output, stderr=output, cwd=root)
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("SLURM_CONF", str(root / "slurm.conf"))
        start("munged", "--foreground", "--force", *munge)  # forced: pytest's folder is private
        until((root / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: ask("sinfo", "--noheader", "--format=%t") == "idle", 60)
        yield


def jobs():
    return ask("squeue", "--noheader", "--format=%i").split()


@pytest.fixture
def start_grid(cluster, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    started = []

    def start(grid, *flags):
        command = [sys.executable, "-m", "ldlm_core", "grid", grid, "--slurm", *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
    for job in jobs():
        ask("scancel", job)
    until(lambda: not jobs())


def freeze_after_a_checkpoint(job, run):
    """Holds the kernel still, as if it were slow. Returns the step that it has saved."""

    def saved_step():
        with suppress(FileNotFoundError):
            return storage.read_lines(run / "history.jsonl")[-1]["step"]
        return 0

    before = saved_step()
    until(lambda: saved_step() > before)
    listing = ask("scontrol", "listpids", job).splitlines()[1:]
    processes = [psutil.Process(int(line.split()[0])) for line in listing]
    (kernel,) = (process for process in processes if "ipykernel_launcher" in process.cmdline())
    kernel.suspend()
    _, history = read_tensors(run / "checkpoint.safetensors", "")
    return history[-1]["step"], kernel


def restarts(job):
    fields = ask("scontrol", "show", "job", job).split()
    return int(next(field for field in fields if field.startswith("Restarts=")).split("=")[1])


def test_a_job_resumes_after_preemption_and_its_time_limit(start_grid, write_grid, tmp_path):
    cells = {"bad": {"learning_rate": 1e30}, "long": {"steps": 600, "checkpoint_seconds": 0}}
    grid = write_grid(cells)
    run, kept = scoring_folder(read_grid(grid).cells["long"]).parent, tmp_path / "runs/grids/study"
    flags = ["--partition", "work", "--account", "lab", "--gres", "none", "--time", "5"]
    flags += ["--sbatch", "comment=two words", "mem=2G"]
    first = start_grid(grid, *flags)
    _, job = sorted(until(lambda: len(queued := jobs()) == 2 and queued), key=int)
    asked = ask("squeue", "--noheader", f"--jobs={job}", "--format=%P|%a|%l|%k|%m")
    assert asked == "work|lab|5:00|two words|2G"
    first.send_signal(signal.SIGTERM)
    assert "Jobs that were submitted go on" in first.communicate(timeout=600)[0]
    second = start_grid(grid, *flags, "--only", "long")

    preempted_at, kernel = freeze_after_a_checkpoint(job, run)
    ask("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    until(lambda: restarts(job) == 1 and not kernel.is_running())
    timed_out_at, kernel = freeze_after_a_checkpoint(job, run)
    until(lambda: restarts(job) == 2)
    output = second.communicate(timeout=600)[0]

    assert second.returncode == 0, output
    assert not kernel.is_running()
    assert len(list(kept.glob("long/slurm/*_submitted.pkl"))) == 1  # the second command sent none
    assert "this job is timed-out" in (kept / f"long/slurm/{job}_0_log.out").read_text()
    starts = [line for line in (kept / "long/log.txt").open() if "/600, starting" in line]
    assert 0 < preempted_at < timed_out_at
    assert [int(line.split()[1]) for line in starts] == [0, preempted_at, timed_out_at]
    assert (tmp_path / "results/runs/long/result.json").exists()

    last = start_grid(grid, *flags)
    output = last.communicate(timeout=600)[0]
    assert last.returncode == 1
    assert "1 failed, 1 finished" in output
    assert "RunError: The loss was not finite" in output
    assert "The loss was not finite" in (kept / "bad/notebook.ipynb").read_text()


def test_a_refused_job_fails_with_slurms_reason(start_grid, write_grid):
    process = start_grid(write_grid({"a": {}}))  # it asks for a GPU, and the node has none
    assert (
        "Slurm refused it: sbatch: error: Invalid generic resource"
        in process.communicate(timeout=600)[0]
    )
    assert process.returncode == 1


def test_a_cancelled_job_fails_and_is_not_requeued(start_grid, write_grid):
    process = start_grid(write_grid({"a": {}}), "--gres", "none", "--sbatch", "hold")
    ask("scancel", *until(jobs))
    assert "it was cancelled" in process.communicate(timeout=600)[0]
    assert process.returncode == 1
    assert not jobs()


def test_a_grid_can_be_started_from_inside_another_job(start_grid, write_grid, monkeypatch):
    """srun would apply these to the cell's job, which doesn't have those CPUs."""
    for name, value in {"SLURM_JOB_ID": "999", "SLURM_CPU_BIND": "mask_cpu:0xF0000"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SRUN_CPUS_PER_TASK", "64")
    process = start_grid(write_grid({"a": {}}), "--gres", "none")
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0, output
