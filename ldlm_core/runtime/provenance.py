"""What made a result: code, libraries and hardware. Never a path or a host name."""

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

from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.storage import is_checkout

_PACKAGES = ("ldlm-core", "torch", "transformers", "mauve-text", "spacy", "numpy")


def provenance(compute: Compute) -> dict[str, Any]:
    return {
        **_code(),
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
    """The process's largest use so far, in GB."""
    on_gpu = compute.device.type == "cuda"
    device = round(torch.cuda.max_memory_allocated(compute.device) / 1e9, 2) if on_gpu else None
    if sys.platform == "win32":
        return {"host_gb": None, "device_gb": device}
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"host_gb": round(host / 1e9, 2), "device_gb": device}


def _code() -> dict[str, Any]:
    """The commit of the checkout, or the one that pip installed from; None if unknown."""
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
