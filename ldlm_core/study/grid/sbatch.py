"""What each Slurm job asks for, from the command's flags."""

import re
from collections.abc import Sequence
from typing import Any

from ldlm_core.errors import InputError

DEFAULT_GRES = "gpu:1"
DEFAULT_TIME = "4:00:00"
LEAST_MINUTES = 5  # a job is told to requeue up to 150 s before its limit, and must start first

# They have flags of their own, or else requeueing and finding a job again depend on them.
_OWN_FLAGS = ("partition", "account", "gres", "time")
_RESERVED = ("job-name", "signal", "requeue", "no-requeue", "array", "output", "error", "wait")

# In some releases, srun doesn't inherit a job's CPUs.
_SETUP = ['[ -z "$SLURM_CPUS_PER_TASK" ] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK']


def job_parameters(
    partition: str | None,
    account: str | None,
    gres: str | None,
    time: str | None,
    others: Sequence[str],
) -> dict[str, Any]:
    """For submitit's Slurm executor. `others` are sbatch's long options, as NAME or NAME=VALUE."""
    options = dict(map(_option, others))
    if gres is None and not any(name.startswith("gpus") for name in options):
        gres = DEFAULT_GRES
    return {
        "partition": partition,
        "account": account,
        "gres": None if gres == "none" else gres,
        "time": minutes(time or DEFAULT_TIME),
        "ntasks_per_node": 1,
        "stderr_to_stdout": True,
        "setup": _SETUP,
        "additional_parameters": {**options, "requeue": True},
    }


def minutes(time: str) -> int:
    """A time limit in any of Slurm's forms, rounded up as Slurm does."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)):
        raise InputError(f"--time {time} can't be read. Give minutes, HH:MM:SS or DAYS-HH:MM:SS.")
    days, parts = match[1], [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(n * unit for n, unit in zip(parts, units, strict=False))
    if (total := -(-seconds // 60)) < LEAST_MINUTES:
        raise InputError(
            f"--time {time} is {total} min, in which a job can't start and save its work. Give "
            f"at least {LEAST_MINUTES}; hours are written as 4:00:00."
        )
    return total


def _option(text: str) -> tuple[str, str | bool]:
    name, has_value, value = text.lstrip("-").partition("=")
    name = name.replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z-]+", name) or not value.isprintable():
        raise InputError(f"--sbatch {text!r} can't be read. Give a long option, such as mem=32G.")
    if name in _OWN_FLAGS:
        raise InputError(f"--sbatch {name} has a flag of its own: use --{name}.")
    if name in _RESERVED:
        raise InputError(f"--sbatch {name} can't be set: the grid's jobs depend on it.")
    return name, value if has_value else True
