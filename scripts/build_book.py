"""`jupyter-book build`, with several chapters running at once: the command has no flag for that."""

import sys
from pathlib import Path

from jupyter_book.sphinx import build_sphinx
from jupyter_client import AsyncKernelManager

ROOT = Path(__file__).resolve().parents[1]
HTML = ROOT / "_build/html"
# Sphinx cuts the sorted pages into this many runs. With two, nearly every chapter is in the first.
JOBS = 4


def main() -> None:
    # Or each chapter's kernel warns that its connection is open. myst-nb passes no setting on.
    AsyncKernelManager.transport_encryption = "auto"  # type: ignore[assignment]
    failure = build_sphinx(
        ROOT,
        HTML,
        noconfig=True,
        path_config=str(ROOT / "_config.yml"),
        confoverrides={
            "external_toc_path": str(ROOT / "_toc.yml"),
            "latex_individualpages": False,
            "nitpicky": True,
        },
        freshenv=True,  # a chapter's records can change while the chapter doesn't
        warningiserror=True,
        keep_going=True,
        quiet=True,
        jobs=JOBS,
    )
    if failure:
        sys.exit("The book has the errors or warnings above.")
    sys.stdout.write(f"The book is at {HTML / 'index.html'}\n")


if __name__ == "__main__":
    main()
