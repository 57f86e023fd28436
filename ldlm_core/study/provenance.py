"""This module records the code, libraries and hardware behind a result, but no path or host."""

import json
import platform
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from ldlm_core.models.device import Compute
from ldlm_core.storage import is_checkout

_PACKAGES = ("ldlm-core", "torch", "transformers", "mauve-text", "spacy", "numpy")


def provenance(compute: Compute) -> dict[str, Any]:
    """Describe the commit, date, library versions and hardware, for a record."""
    return {
        **_commit(),
        "date": datetime.now(UTC).date().isoformat(),
        "versions": {
            "python": platform.python_version(),
            **{package: _version(package) for package in _PACKAGES},
        },
        "hardware": compute.hardware,
        "device": compute.device.type,
        "precision": compute.precision,
    }


def peak_memory(compute: Compute) -> dict[str, float | None]:
    """Return this process's peak memory use so far, on the host and on a GPU, in GB."""
    on_gpu = compute.device.type == "cuda"
    device = round(torch.cuda.max_memory_allocated(compute.device) / 1e9, 2) if on_gpu else None
    if sys.platform == "win32":
        return {"host_gb": None, "device_gb": device}
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"host_gb": round(host / 1e9, 2), "device_gb": device}


def _commit() -> dict[str, Any]:
    """Find the checkout's commit, or the one that pip installed from. It is None if unknown."""
    root = Path(__file__).parents[2]
    if is_checkout(root) and (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            changes = _git(root, "status", "--porcelain", "--", "ldlm_core")
            return {"commit": _git(root, "rev-parse", "HEAD"), "uncommitted_changes": bool(changes)}
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("ldlm-core").read_text("direct_url.json") or "{}")
        return {"commit": origin["vcs_info"]["commit_id"], "uncommitted_changes": False}
    return {"commit": None, "uncommitted_changes": None}


def _git(root: Path, *arguments: str) -> str:
    command = ["git", "-C", str(root), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
