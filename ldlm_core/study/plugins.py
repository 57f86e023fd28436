"""Load plugins: a user's model, denoiser, schedule, sampler or metric, as `module:name`.

A hash of a plugin's source enters the run's key. So the code that runs must be the code that was
hashed, even in a notebook whose kernel imported the module before its last edit.
"""

import ast
import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ldlm_core.errors import InputError, did_you_mean, first_line

_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
_loaded: dict[str, str] = {}  # the hash of each module's source when we last imported it


def is_path(name: str) -> bool:
    """Return whether a setting's value has the form `module:name`."""
    return bool(_PATH.fullmatch(name))


def find_part(setting: str, name: str) -> Any:
    """Import the plugin that a setting names, from its current source."""
    module, attribute = name.split(":")
    digest = source_digest(setting, name)
    with blaming(setting, name):
        if _loaded.get(module) != digest or module not in sys.modules:
            _reload(_sources(module))
            _loaded[module] = digest
        known = vars(sys.modules[module])
        if not callable(known.get(attribute)):
            raise InputError(
                f"{module} has no function or class {attribute!r}.{did_you_mean(attribute, known)}"
            )
    return known[attribute]


def source_digest(setting: str, name: str) -> str:
    """Hash the source of a plugin's module and of the user's modules that it imports."""
    with blaming(setting, name):
        files = _sources(name.partition(":")[0]).values()
        texts = [importlib.util.decode_source(file.read_bytes()) for file in files]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]


def import_root(name: str) -> Path:
    """Return the folder on Python's path from which the plugin is imported."""
    top = importlib.util.find_spec(re.split(r"[.:]", name)[0])
    if top is None:
        raise ModuleNotFoundError(name)
    return Path(next(iter(top.submodule_search_locations or [str(top.origin)]))).parent.absolute()


@contextmanager
def blaming(setting: str, name: str) -> Iterator[None]:
    """Report any error in the block as an `InputError` that names the plugin, with its cause."""
    if not is_path(name):  # it is built in
        yield
        return
    try:
        yield
    except InputError as error:
        raise InputError(f"{setting}={name!r} can't be used. {error}") from error.__cause__
    except Exception as error:
        raise InputError(
            f"{setting}={name!r} can't be used: it raised {type(error).__name__} "
            f"({first_line(error)}). The manual describes the interface of plugins."
        ) from error


def _sources(module: str) -> dict[str, Path]:
    """Find the module's file and the user's files that it imports, dependencies first."""
    first, root = _file_of(module), import_root(module)
    # Among installed libraries, only the module's own package is the user's.
    scope = module.partition(".")[0] if root.name in ("site-packages", "dist-packages") else None
    seen, files = {module}, {}

    def visit(name: str, file: Path) -> None:
        for other in _imported_by(name, file):
            top, stem = other.partition(".")[0], root.joinpath(*other.split("."))
            found = [f for f in (stem / "__init__.py", stem.with_suffix(".py")) if f.is_file()]
            if found and other not in seen and top != "ldlm_core" and scope in (None, top):
                seen.add(other)
                visit(other, found[0])
        files[name] = file

    visit(module, first)
    return files


def _file_of(module: str) -> Path:
    importlib.invalidate_caches()  # it may have been written a moment ago
    with suppress(ModuleNotFoundError, ValueError):
        spec = None if module == "__main__" else importlib.util.find_spec(module)
        if spec and str(spec.origin).endswith(".py") and Path(str(spec.origin)).is_file():
            return Path(str(spec.origin))
    raise InputError(
        f"Python finds no source file for the module {module!r}. Save the code as a .py file in "
        f"the working folder ({Path.cwd()}), or add its folder to PYTHONPATH."
    )


def _imported_by(module: str, file: Path) -> Iterator[str]:
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes(), file.name)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _reload(files: Mapping[str, Path]) -> None:
    for file in files.values():
        with suppress(OSError):  # bytecode is checked by size and mtime, which can miss an edit
            Path(importlib.util.cache_from_source(str(file))).unlink()
    for name in [name for name in files if name in sys.modules]:
        importlib.reload(sys.modules[name])
    importlib.import_module(list(files)[-1])
