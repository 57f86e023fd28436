"""This module stores tensors in safetensors files with a checksum."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ldlm_core.errors import InputError, first_line
from ldlm_core.models.files import atomic, damaged, key_of, reading

_LFS_POINTER = b"version https://git-lfs"

Stored = tuple[dict[str, torch.Tensor], Any]  # tensors, and JSON-serialisable notes


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], notes: Any = None) -> None:
    """Save tensors and JSON-serialisable notes in one file, with a checksum over both."""
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    owners = {tensor.data_ptr(): name for name, tensor in on_host.items()}
    # safetensors refuses two names for one piece of memory, as tied weights have.
    on_host |= {k: t.clone() for k, t in on_host.items() if owners[t.data_ptr()] != k}
    text = json.dumps(notes)
    metadata = {"notes": text, "checksum": _checksum(on_host, text)}
    with atomic(path) as draft:
        # safetensors writes a private file of its own, and renames it. Ours follows the umask.
        draft.unlink(missing_ok=True)
        draft.touch()
        mode = draft.stat().st_mode
        try:
            save_file(on_host, draft, metadata)
        except SafetensorError as error:
            if code := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
            raise
        draft.chmod(mode)


def read_tensors(path: Path, remedy: str) -> Stored:
    """Read a file of `write_tensors`. `remedy` tells the user what to do if it is damaged."""
    # safetensors would call a forbidden file missing.
    with reading(path, remedy), path.open("rb") as start:
        if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in its folder.")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise damaged(path, first_line(error), remedy) from None
    if metadata.get("checksum") != _checksum(tensors, metadata.get("notes", "")):
        raise damaged(path, "its checksum differs", remedy)
    return tensors, json.loads(metadata["notes"])


def tensors_digest(tensors: Mapping[str, torch.Tensor]) -> str:
    """Return a short hash of the tensors' names and bytes."""
    return key_of({name: hashlib.sha256(_bytes(t)).hexdigest() for name, t in tensors.items()})


def _checksum(tensors: Mapping[str, torch.Tensor], notes: str) -> str:
    crc = zlib.crc32(notes.encode())
    for name in sorted(tensors):
        crc = zlib.crc32(name.encode(), crc)
        crc = zlib.crc32(_bytes(tensors[name]), crc)
    return f"{crc:08x}"


def _bytes(tensor: torch.Tensor) -> memoryview:
    return tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data
