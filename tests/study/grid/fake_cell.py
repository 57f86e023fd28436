"""Stands in for papermill. A cell's seed says what it does."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

FAILS, VANISHES, INTERRUPTS, KILLS, MEETS = 100, 101, 102, 103, 200


def fail(folder):
    error = {"output_type": "error", "ename": "RunError", "evalue": "The loss\nwas not finite."}
    (folder / "notebook.ipynb").write_text(json.dumps({"cells": [{}, {"outputs": [error]}]}))
    sys.exit(1)


def interrupt(shared, how):
    """Like papermill, it has a kernel in another session."""
    sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
    kernel = subprocess.Popen(sleeper, start_new_session=True)
    (shared / "pids").write_text(f"{os.getpid()} {kernel.pid}")
    os.kill(os.getppid(), how)
    kernel.wait()


def meet(shared, gpu):
    """It fails if its device is in use, or if the others never work beside it."""
    (shared / f"busy-{gpu}").touch(exist_ok=False)
    (shared / f"seen-{gpu}").touch()
    for _ in range(600):
        time.sleep(0.05)
        if len(list(shared.glob("seen-*"))) == 3:
            return (shared / f"busy-{gpu}").unlink()
    sys.exit(1)


def main(shared, folder, scoring, seed):
    gpu = os.environ["CUDA_VISIBLE_DEVICES"]
    with (shared / "calls").open("a") as calls:
        calls.write(json.dumps({"cell": folder.name, "gpu": gpu}) + "\n")
    if seed == FAILS:
        fail(folder)
    if seed == VANISHES:
        return
    if seed == INTERRUPTS and not (shared / "pids").exists():
        interrupt(shared, signal.SIGTERM)
    if seed == KILLS:
        while not any(
            "psutil" in " ".join(p.cmdline()) for p in psutil.Process().parent().children()
        ):
            time.sleep(0.05)  # until its watchdog has been started
        interrupt(shared, signal.SIGKILL)
    if seed >= MEETS:
        meet(shared, gpu)
    scoring.mkdir(parents=True)
    (scoring.parent / "history.jsonl").write_text('{"step": 1}\n')
    (scoring / "samples.jsonl").touch()
    header = "metric,value,variant,reference,n,oracle,seed,label,reference_label\n"
    (scoring / "scores.csv").write_text(header)
    result = {"format_version": 1, "seed": seed, "config": {"steps": 1, "dataset": "demo"}}
    (scoring / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
