"""Start a chapter, on the project's results or on a reader's own."""

import ast
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from IPython import get_ipython

from book.helpers import page
from book.helpers.study import NoRecordError, Study
from ldlm_core.models.progress import log

# How a value is printed within a chapter's prose.
_AS_PROSE: dict[type, Any] = {
    str: str,
    np.int64: str,
    float: page.as_number,
    np.float64: page.as_number,
}


def open_study(results: str | os.PathLike[str] | None) -> Study:
    """Open a results folder for a chapter.

    A reader's folder needn't have every record that the project has, so there a cell whose record
    is missing says so, and the chapter goes on. Any other error stops the chapter.
    """
    study, shell = Study(results), get_ipython()
    log.handlers = [_PageHandler(is_fatal=study.is_ours)]
    plain = shell.display_formatter.formatters["text/plain"]
    for kind, as_text in _AS_PROSE.items():
        plain.for_type(kind, lambda value, printer, _, f=as_text: printer.text(f(value)))
    if not study.is_ours:
        page.notice(
            f"This page shows the results in the folder {study.folder.name}. The project's "
            "conclusions and captions were written for its own results, and the book leaves the "
            "conclusions out."
        )
        warnings.simplefilter("ignore")  # of fits to too few cells, which would fail the build
        shell.push({"_missing_records": _MissingRecords()})
        shell.ast_transformers.append(_GuardCell())
    return study


def require(is_there: object, what: str) -> None:
    """State what a cell needs of the results. If it isn't there, the cell is a missing record."""
    if not is_there:
        raise NoRecordError(f"The results folder has no {what}.")


class _MissingRecords:
    """Skip a cell whose record is missing, and the later cells that need its variables."""

    def __init__(self) -> None:
        self._skipped_names: set[str] = set()

    @contextmanager
    def guard(self, assigned_names: list[str]) -> Iterator[None]:
        """Run one cell, which would define these names."""
        try:
            yield
            return
        except NoRecordError as error:
            page.notice(f"No record: {error}")
        except NameError as error:
            if error.name not in self._skipped_names:  # a fault in the chapter
                raise
        self._skipped_names.update(assigned_names)


class _GuardCell(ast.NodeTransformer):
    """Put each cell's code inside `_MissingRecords.guard`."""

    def visit_Module(self, cell: ast.Module) -> ast.Module:
        names = [
            node.id
            for node in ast.walk(cell)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
        guarded: Any = ast.parse(f"with _missing_records.guard({names}): pass")
        guarded.body[0].body += cell.body
        return guarded


class _PageHandler(logging.Handler):
    """Stop our own book at a warning. A reader's shows it, since it may name a damaged record."""

    def __init__(self, is_fatal: bool) -> None:
        super().__init__(logging.WARNING)
        self._is_fatal = is_fatal

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_fatal:
            raise RuntimeError(f"A page of the book has a warning: {record.getMessage()}")
        page.notice(record.getMessage())
