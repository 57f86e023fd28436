"""Load a corpus: a built-in one by its name, or a user's own from a file or folder."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path

from ldlm_core.data.builtin import (
    UnavailableError,
    demo_corpus,
    demo_label,
    load_e2e,
    load_sst,
    load_yelp,
    yelp_references,
)
from ldlm_core.data.corpus import Corpus
from ldlm_core.data.splits import Layout, load_user_corpus
from ldlm_core.errors import InputError, did_you_mean, first_line, require_count
from ldlm_core.models.progress import log

__all__ = ["Corpus", "demo_label", "load_corpus", "yelp_references"]


def load_corpus(
    dataset: str | os.PathLike[str] = "auto",
    *,
    text_column: str = "auto",
    label_column: str = "auto",
    source_column: str = "auto",
    split_column: str = "auto",
    line_format: str = "auto",
    encoding: str = "utf-8",
    split_seed: int = 0,
) -> Corpus:
    """Load the corpus `e2e`, `sst`, `yelp` or `demo`, or read one from a file or folder.

    `auto` loads E2E, or the synthetic `demo` if E2E can't be downloaded. The other arguments are
    for a user's files: `label_column="none"` ignores their labels, `line_format="{text};{label}"`
    reads labels from inside lines, and `split_seed` chooses the sentences that are held out.
    `source_column` pairs each text with a source. E2E's is "mr". `split_column` says which split
    each row is in, and `encoding` how a text file's bytes are read.
    """
    loaders = {"e2e": load_e2e, "sst": load_sst, "yelp": load_yelp, "demo": demo_corpus}
    loaders = {"auto": _e2e_or_demo} | loaders
    if not isinstance(dataset, str | os.PathLike):
        raise InputError(f"Give the dataset as a name or a path, not as {type(dataset).__name__}.")
    require_count("split_seed", split_seed)
    label_column = "none" if label_column in (None, "None") else label_column
    source_column = "none" if source_column in (None, "None") else str(source_column)
    split_column = "none" if split_column in (None, "None") else str(split_column)
    text_column, label_column, line_format = str(text_column), str(label_column), str(line_format)
    if not (isinstance(dataset, str) and dataset in loaders):
        layout = Layout(
            text_column, label_column, source_column, split_column, line_format, encoding
        )
        return load_user_corpus(_existing_path(dataset, loaders), layout, split_seed)
    if {text_column, label_column, split_column, line_format} != {"auto"}:
        raise InputError(
            "line_format, text_column, label_column and split_column are for your own files, and "
            f"dataset={dataset!r} is built in. Leave them at auto; class_conditioning=false trains "
            "without labels."
        )
    if split_seed:
        log.warning("split_seed has no effect, because dataset=%r has its own splits.", dataset)
    if source_column.lower() == "mr" and dataset in ("e2e", "auto"):
        return load_e2e(is_paired=True)
    if source_column not in ("auto", "none"):
        raise InputError(
            f"source_column={source_column!r} can't be used with dataset={dataset!r}. Of the "
            "built-in corpora, only e2e has sources: source_column='mr'."
        )
    return loaders[dataset]()


def _existing_path(dataset: str | os.PathLike[str], names: Iterable[str]) -> Path:
    given = os.fspath(dataset)
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown user)
    try:
        if path.is_file() or (path.is_dir() and given):
            return path
        beside = {file.name.lower(): file.name for file in path.parent.glob("*")}
    except (OSError, ValueError) as error:
        raise InputError(f"dataset={given!r} can't be opened ({first_line(error)}).") from None
    near = difflib.get_close_matches(path.name.lower(), beside, n=1, cutoff=0.7)
    near_file = f" Did you mean {str(path.parent / beside[near[0]])!r}?" if near else ""
    if path.suffix or path.name != given:
        raise InputError(f"There is no file or folder at {path.absolute()}.{near_file}")
    raise InputError(
        f"dataset={given!r} is not one of {', '.join(names)}, nor a file or folder in "
        f"{Path.cwd()}." + (did_you_mean(given, names) or near_file)
    )


def _e2e_or_demo() -> Corpus:
    try:
        return load_e2e()
    except UnavailableError as error:
        log.warning(
            "E2E IS NOT AVAILABLE, so this run uses the SYNTHETIC demo corpus instead. %s", error
        )
        return demo_corpus()
