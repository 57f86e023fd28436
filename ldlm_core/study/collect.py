"""Copy finished runs' records into a results folder: no weights, and no corpus text.

python -m ldlm_core.study.collect runs/* --into book/results
"""

import argparse
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ldlm_core.errors import DamagedError, InputError, RunError
from ldlm_core.experiment import records
from ldlm_core.experiment.records import (
    stored_history,
    stored_result,
    stored_samples,
    stored_scores,
)
from ldlm_core.runtime import storage

HISTORY_ROWS = 100


def collect(sources: Iterable[Path], into: Path, name: str | None = None) -> list[Path]:
    """Collect every finished scoring at or under `sources`, as `<into>/runs/<name>/`."""
    scorings = sorted({file.parent for folder in sources for file in folder.rglob(records.RESULT)})
    if not scorings:
        raise InputError(f"No {records.RESULT} was found there. Name folders of finished runs.")
    if name and len(scorings) > 1:
        listing = ", ".join(map(str, scorings))
        raise InputError(f"One name can't serve several scorings. Name one of: {listing}")
    targets, problems = [], []
    for scoring in scorings:  # a damaged one doesn't hold up the others
        try:
            targets.append(
                _copy(scoring, into / "runs" / (name or f"{scoring.parent.name}-{scoring.name}"))
            )
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError(
            " ".join([*problems, "That record was not collected, and any copy of it is kept."])
        )
    return targets


def _copy(scoring: Path, target: Path) -> Path:
    """All is read and checked before the target is touched."""
    steps = stored_result(scoring)["config"].get("steps")
    history = stored_history(scoring.parent, steps)
    stored_samples(scoring)
    stored_scores(scoring)
    with suppress(DamagedError):
        stored_result(target)  # refuses a later release's record
    stride, rare = -(-len(history) // HISTORY_ROWS), {"validation_loss", "latent_spread"}
    kept = [row for i, row in enumerate(history) if i % stride == 0 or rare & row.keys()]
    draft = target.with_name(f".{target.name}.draft")
    copied = (records.SAMPLES, records.SCORES, records.RESULT)
    try:
        storage.write_lines(draft / records.HISTORY, kept)
        for file in copied:
            storage.write_text(draft / file, (scoring / file).read_text(encoding="utf-8"))
        with storage.writing(target):
            target.mkdir(exist_ok=True)
            # The result must never vouch for a mixed folder.
            (target / records.RESULT).unlink(missing_ok=True)
            for file in (records.HISTORY, *copied):  # renaming needs no space
                (draft / file).replace(target / file)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description="Copy finished runs' records.")
    parser.add_argument("folders", nargs="+", type=Path, help="run or scoring folders")
    parser.add_argument("--into", required=True, type=Path, help="the results folder")
    parser.add_argument("--name", help="a name for the one scoring collected")
    arguments = parser.parse_args()
    try:
        targets = collect(arguments.folders, arguments.into, arguments.name)
    except (InputError, RunError, OSError) as error:
        sys.exit(str(error))
    sys.stdout.writelines(f"{target}\n" for target in targets)


if __name__ == "__main__":
    main()
