"""Answer a command's inputs row by row: check them all, then write and save a few at a time.

pandas is imported only where a file is read or written, since it would slow a single edit down.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import click

from ldlm_core.errors import InputError
from ldlm_core.models.files import writing
from ldlm_core.models.progress import Progress, log
from ldlm_core.study.terminal import printable

_AT_ONCE = 64  # requests, which is the most that stopping can lose

# A writer maps (inputs, n, the API's options) to n sentences for each input, in order.
Writer = Callable[[list[Any], int, dict[str, Any]], list[str]]


class Request(NamedTuple):
    """A request is one input with one label. An empty line of a text file has the input ""."""

    given: str | None
    label: str | None
    place: str = ""  # its file and line


Answers = list[tuple[Request, str]]
Check = Callable[[Answers], list[bool | None]]  # says whether each obeys its label and the guides


def show(lines: Iterable[object]) -> None:
    """Print lines, in which a model's or a file's text can send no code to the terminal."""
    for line in lines:
        click.echo(printable(str(line)))


def read_requests(
    path: Path, column: str, encoding: str, label_column: str | None, labels: Sequence[Any]
) -> list[Request]:
    """Pair each input of a file with its own label, or else with each of `labels`."""
    from ldlm_core.data.rows import RowFile

    file = RowFile(path, column, encoding)
    own = file.cells(label_column, "label_column") if label_column else None
    return [
        Request(given, label, file.place(number))
        for number, given in zip(file.inputs.index, file.inputs, strict=True)
        if given or file.is_lines
        for label in (labels if own is None else [own[number]])
    ]


def check_requests(asked: Sequence[Request], write: Writer, options: Mapping[str, Any]) -> None:
    """Ask for no sentences from each row of a file, so that a bad one is found before any work."""
    from ldlm_core.models.checks import phrases, require_phrases

    require_phrases([own.given or "" for own in asked], phrases("keep", options.get("keep")))
    rows = [own for own in asked if own.given and own.place]
    progress = Progress(
        "Checking the inputs" if len(rows) > _AT_ONCE else "", len(rows), unit="rows"
    )
    for start in range(0, len(rows), _AT_ONCE):
        try:
            list(answers(few := rows[start : start + _AT_ONCE], write, 0, options))
        except InputError:
            for own in few:
                try:
                    write([own.given], 0, {**options, "label": own.label})
                except InputError as error:
                    raise InputError(f"{own.place}: {error}") from None
            raise
        progress.advance(len(few))


def answers(
    asked: Sequence[Request], write: Writer, n: int, options: Mapping[str, Any]
) -> Iterator[Answers]:
    """Write n sentences for each request, and yield them in order as they are finished."""
    labels, done = list(dict.fromkeys(own.label for own in asked)), Counter[Any]()
    progress = Progress("Writing" if len(asked) > _AT_ONCE else "", len(asked), unit="rows")
    for start in range(0, len(asked), _AT_ONCE):
        few = asked[start : start + _AT_ONCE]
        written = [[""] * n for _ in few]
        for number, label in enumerate(labels):
            if rows := [i for i, own in enumerate(few) if own.label == label and own.given != ""]:
                # With one seed, each label's sentences would be near copies of the first label's.
                seed = options["seed"] + number * len(asked) + done[label]
                texts = write(
                    [few[i].given for i in rows], n, {**options, "label": label, "seed": seed}
                )
                done[label] += len(rows)
                for index, row in enumerate(rows):
                    written[row] = texts[index * n : (index + 1) * n]
        yield [(own, text) for own, texts in zip(few, written, strict=True) for text in texts]
        progress.advance(len(few))


@contextmanager
def destination(
    output: Path | None, column: str, asked: Sequence[Request], check: Check | None = None
) -> Iterator[Callable[[Answers], None]]:
    """Yield a function that adds answers to a new file, or prints them. `column` names inputs."""
    if not output:
        yield lambda answered: show(text for _, text in answered)
        return
    names = [column] if asked[0].given is not None else []
    names += ["text", "label"] if asked[0].label is not None else ["text"]
    names += ["obeyed"] if check else []

    def save(answered: Answers) -> None:
        given = [(own, text) for own, text in answered if own.given != ""]
        whole = (
            {column: own.given, "text": text, "label": own.label, "obeyed": obeyed}
            for (own, text), obeyed in zip_longest(given, check(given) if check else ())
        )
        rows = [{name: row[name] for name in names} for row in whole]
        match output.suffix.lower():
            case ".csv":
                import pandas as pd

                from ldlm_core.study.report import as_csv

                file.write(as_csv(pd.DataFrame(rows, columns=names), is_start=not file.tell()))
            case ".jsonl":
                file.write("".join(f"{json.dumps(r, ensure_ascii=False)}\n" for r in rows).encode())
            case _:
                file.write("".join(f"{text}\n" for _, text in answered).encode())
        file.flush()

    try:
        with writing(output), output.open("xb") as file:
            try:
                yield save
            finally:
                if not file.tell():
                    output.unlink()
    except FileExistsError:
        raise InputError(f"{output} exists already. Name a new file, or delete it.") from None
    log.info("Wrote the sentences to %s.", output)
