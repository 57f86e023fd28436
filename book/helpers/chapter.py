"""How a chapter starts, on our results or on a reader's own."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from IPython import get_ipython

from book.helpers import page
from book.helpers.study import Study
from ldlm_core.errors import InputError, first_line
from ldlm_core.runtime.progress import log

_AS_PROSE: dict[type, Any] = {
    str: str,
    np.int64: str,
    float: page.as_number,
    np.float64: page.as_number,
}


def open_study(results: str | os.PathLike[str] | None) -> Study:
    study, shell = Study(results), get_ipython()
    # Our records' notices are of outdated scores, which the chapter on limits explains.
    log.handlers = [logging.NullHandler() if study.is_ours else _Notices(logging.WARNING)]
    plain = shell.display_formatter.formatters["text/plain"]  # for values within the prose
    for kind, as_text in _AS_PROSE.items():
        plain.for_type(kind, lambda value, printer, _, f=as_text: printer.text(f(value)))
    if not study.is_ours:
        page.notice(
            f"This page shows the results in the folder {study.folder.name}. The project's "
            "conclusions and captions were written for its own results, and the book leaves the "
            "conclusions out."
        )
        warnings.simplefilter("ignore")  # of fits to too few cells, which would fail the build
        shell.push({"_tolerating": _tolerating})
        shell.input_transformers_post.append(_tolerantly)
    return study


def _tolerantly(lines: list[str]) -> list[str]:
    return ["with _tolerating():\n", " pass\n", *(f" {line}" for line in lines)]


@contextmanager
def _tolerating() -> Iterator[None]:
    """A reader's folder needn't have each run, metric and record that a cell was written for."""
    try:
        yield
    except InputError as error:
        page.notice(f"No record: {error}")
    except AssertionError:
        page.notice("The project's conclusion doesn't hold for these results.")
    except NameError:
        pass  # an earlier cell has said what is missing
    except Exception as error:
        page.notice(f"No record: these results lack what this needs ({first_line(error)}).")


class _Notices(logging.Handler):
    def emit(self, record: Any) -> None:
        page.notice(record.getMessage())
