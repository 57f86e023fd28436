"""What there is to explore: collected records, which hold samples, and runs, which generate too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.data import Corpus
from ldlm_core.errors import DamagedError, InputError, first_line
from ldlm_core.experiment import records
from ldlm_core.experiment.records import find_training_corpus, stored_samples
from ldlm_core.experiment.run import Run, load_run
from ldlm_core.runtime import storage

Folder = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Source:
    """Nothing is read until it is asked for, so a damaged folder spoils only itself."""

    name: str
    folder: Path
    open_run: Callable[[], Run] | None = None  # None for a record, which has no weights

    @property
    def has_samples(self) -> bool:
        return records.is_scored(self.folder)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The columns of samples.jsonl, whichever they are, and `words`."""
        file = self.folder / records.SAMPLES
        try:
            samples = pd.DataFrame(stored_samples(self.folder))
            return samples.assign(
                variant=samples["variant"].astype(str),
                words=[len(text.split()) for text in samples["text"]],
                perplexity=samples["perplexity"].astype(float),
            )
        except DamagedError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{file} can't be read as samples ({first_line(error)}). Restore it, or choose "
                "another run."
            ) from None

    @property
    def summary(self) -> str:
        config = self._result["config"]
        corpus = config["dataset"] + (" (synthetic)" if self._result["synthetic_data"] else "")
        return (
            f"{corpus} · {config['encoder']} · {config['dim']}×{config['layers']} · "
            f"{config['steps']:,} steps · oracle {config['oracle']}"
        )

    def corpus(self) -> Corpus | None:
        """What the model was trained on, if that is on this machine and unchanged."""
        if self.open_run:
            return self.open_run().corpus()
        fingerprint = self._result["provenance"]["data_fingerprint"]
        return find_training_corpus(self._result["config"], fingerprint)

    @cached_property
    def _result(self) -> dict[str, Any]:
        return storage.read_record(self.folder / records.RESULT)


def find_sources(
    run: Run | Folder | None = None,
    results: Folder | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> list[Source]:
    """The given run, then the runs folder's (newest first), then the results folder's records."""
    open_run = partial(load_run, device=device, trust_code=trust_code)
    local = list(_local_runs(open_run))
    if run is not None:
        given = run if isinstance(run, Run) else open_run(run)
        folder = given.scoring_path if records.is_scored(given.scoring_path) else given.path
        others = [source for source in local if source.folder.resolve() != folder.resolve()]
        local = [Source(_name(folder), folder, lambda: given), *others]
    return [*local, *(Source(folder.name, folder) for folder in _records(results))]


def _local_runs(open_run: Callable[[Path], Run]) -> Iterator[Source]:
    found: list[Path] = []
    for weights in storage.runs_dir().glob(f"*/{records.WEIGHTS}"):
        scorings = [result.parent for result in weights.parent.glob(f"*/{records.RESULT}")]
        found += scorings or [weights.parent]
    for folder in sorted(found, key=lambda folder: (-folder.stat().st_mtime, folder)):
        yield Source(_name(folder), folder, partial(open_run, folder))


def _name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}" if records.is_scored(folder) else folder.name


def _records(results: Folder | None) -> list[Path]:
    folder = _own_results() if results is None else Path(results).expanduser().absolute()
    stored = sorted(result.parent for result in folder.glob(f"runs/*/{records.RESULT}"))
    if results is not None and not stored:
        raise InputError(
            f"results={str(results)!r} holds no runs/<name>/{records.RESULT}. Name a folder that "
            "`python -m ldlm_core.study.collect` has written, or leave it out."
        )
    return stored


def _own_results() -> Path:
    return (storage.find_checkout() or Path.cwd()) / "book" / "results"
