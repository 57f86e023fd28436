"""Expand a hyperparameter sweep into its cells, which are the experiments to run.

Grids, the recipe search and the recovery study share this format:

base: {dataset: sst}            # settings that every cell starts from
cells:
  wide: {dim: 512}              # a name, and its changes
  seeds:
    vary: {seed: [0, 1, 2]}     # each combination of these values,
    cases: [{}, {lora: true}]   # crossed with each of these changes
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.study.config import listed

Changes = dict[str, Any]  # the settings that differ from a preset's, by name

MAX_CELLS = 10_000


@dataclass(frozen=True)
class Series:
    """A series holds all the cells that one name in a sweep stands for."""

    fixed: Changes  # the base, with the name's own changes
    variations: list[Changes]  # one for each cell
    varied: list[str]  # the names of the settings that vary, those under `cases` first

    @property
    def cells(self) -> list[Changes]:
        """List the full settings of each cell."""
        return [self.fixed | variation for variation in self.variations]


def expand(
    base: object, cells: object, scalars: Collection[str] = ()
) -> tuple[dict[str, Series], list[str]]:
    """Return each name's series, and every problem with the sweep's form.

    `scalars` names the settings that take one value. A list given for one counts as under `vary`.
    """
    problems: list[str] = []
    shared = _changes("base", base, problems)
    if not isinstance(cells, Mapping) or not cells:
        return {}, [*problems, "It needs cells: a name for each, with its changes to the base."]
    problems += _name_problems(cells)
    given = {str(name): _changes(name, cell, problems) for name, cell in cells.items()}
    if shared is None:
        return {}, problems
    found = {
        name: _series(name, _move_lists_to_vary(shared | own, scalars), problems)
        for name, own in given.items()
        if own is not None
    }
    return {name: series for name, series in found.items() if series}, problems


def read_sweep(base: object, cells: object, only: object = None) -> dict[str, Series]:
    """Expand a sweep, or refuse it. `only` chooses series by name, as a list or as text."""
    series, problems = expand(base, cells)
    refuse("The sweep can't be run", problems)
    return choose(series, listed(only))


def flatten(sweep: Mapping[str, Series]) -> dict[str, Changes]:
    """Give every cell a name of its own, such as `seeds-lora_true-seed_1`."""
    if (count := sum(len(series.variations) for series in sweep.values())) > MAX_CELLS:
        raise InputError(f"There are {count:,} cells, past the limit of {MAX_CELLS:,}. Vary less.")
    cells: dict[str, Changes] = {}
    for name, series in sweep.items():
        for variation, cell in zip(series.variations, series.cells, strict=True):
            own = "-".join([name, *(f"{k}_{_slug(value)}" for k, value in variation.items())])
            if own in cells:
                raise InputError(f"Two cells would be named {own}. Name them one by one.")
            cells[own] = cell
    return cells


def choose(named: Mapping[str, Any], only: Sequence[str]) -> dict[str, Any]:
    """Keep the items that `only` names, or all if it is empty. An unknown name is refused."""
    known = f" The cells are: {', '.join(named)}."
    unknown = (name for name in only if name not in named)
    problems = [
        f"There is no cell {name!r}.{did_you_mean(name, named) or known}" for name in unknown
    ]
    refuse("Those cells can't be chosen", problems)
    return {name: value for name, value in named.items() if not only or name in only}


def refuse(heading: str, problems: Sequence[str]) -> None:
    """Raise one InputError that lists all the problems, if there are any."""
    if problems:
        raise InputError("\n- ".join([f"{heading}:", *problems]))


def _move_lists_to_vary(given: Changes, scalars: Collection[str]) -> Changes:
    vary, cases = given.get("vary", {}), given.get("cases")
    if not isinstance(vary, Mapping):
        return given  # `_series` reports it
    lists = {k: own for k, own in given.items() if k in scalars and isinstance(own, list)}
    if isinstance(cases, list) and (
        clash := [k for k in lists if any(isinstance(c, Mapping) and k in c for c in cases)]
    ):
        raise InputError(f"{clash[0]} is both a list and in cases. Give it in one place.")
    return {k: own for k, own in given.items() if k not in lists} | {"vary": lists | dict(vary)}


def _series(name: str, fixed: Changes, problems: list[str]) -> Series | None:
    cases, vary = fixed.pop("cases", [{}]), fixed.pop("vary", {})
    lists: list[Any] = [cases, *vary.values()] if isinstance(vary, Mapping) else [None]
    if not all(isinstance(own, list) and own for own in lists):
        problems.append(
            f"{name} can't be read. Under vary, give a list of values for each setting; under "
            "cases, a list of settings."
        )
        return None
    if (count := math.prod(map(len, lists))) > MAX_CELLS:
        problems.append(f"{name} has {count:,} cells, past the limit of {MAX_CELLS:,}. Vary less.")
        return None
    lists[0] = [_changes(f"A case of {name}", case, problems) or {} for case in cases]
    varied = (
        case | dict(zip(map(str, vary), values, strict=True)) for case, *values in product(*lists)
    )
    return Series(fixed, list(varied), list(dict.fromkeys(map(str, chain(*lists[0], vary)))))


def _changes(owner: object, given: Any, problems: list[str]) -> Changes | None:
    if given is None or isinstance(given, Mapping):
        return {str(name): value for name, value in (given or {}).items()}
    problems.append(f"{owner} must hold settings such as {{dim: 256}}, not {given!r}.")
    return None


def _name_problems(names: Iterable[Any]) -> Iterator[str]:
    for name in names:
        if not isinstance(name, str):
            yield f"YAML doesn't read the cell name {name} as text. Put it in quotes."
        elif re.search(r"^\.|^$|[/\\]", name):
            yield f"The cell name {name!r} can't name a folder or file. Use letters and digits."


def _slug(value: object) -> str:
    return re.sub(r"[^\w.]+", "_", Path(str(value)).name.lower(), flags=re.ASCII).strip("_.")
