"""The command line: python -m ldlm_core generate | score | notebooks. Each only wraps the API."""

import argparse
import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import ldlm_core
from ldlm_core.errors import InputError, RunError
from ldlm_core.runtime.progress import log, printable
from ldlm_core.study.notebook import copy_notebooks


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    try:
        lines = command(**{name: value for name, value in arguments.items() if value is not None})
    except (InputError, RunError) as error:
        sys.stderr.write(f"{error}\n")
        return 2 if isinstance(error, InputError) else 1
    sys.stdout.writelines(f"{printable(str(line))}\n" for line in lines)
    return 0


def _generate(run: Path, device: str, trust_code: bool, n: int, **options: object) -> list[str]:
    opened = ldlm_core.load_run(run, device=device, trust_code=trust_code)
    return opened.generate(n, **options)  # type: ignore[arg-type]


def _score(**asked: object) -> Iterable[str]:
    from ldlm_core.study import display, rescoring  # slow to import

    found = rescoring.rescore(rescoring.Rescoring(**asked)).items()
    shown = (display.metrics_table(scores).T.rename_axis(name) for name, scores in found)
    return [line for table in shown for line in table.to_string(na_rep="–").splitlines()]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m ldlm_core")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    generate = commands.add_parser("generate", help="print a run's sentences, one a line")
    generate.set_defaults(command=_generate)
    generate.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    generate.add_argument("-n", type=int, default=5, help="sentences (default: 5)")
    generate.add_argument("--label")
    generate.add_argument("--guidance", type=float, help="default: the run's")
    generate.add_argument("--prompt", help="text to go on from")
    generate.add_argument("--keywords", help="words that must appear, between commas")
    for option in ("--temperature", "--top-p"):
        generate.add_argument(option, type=float, help="default: the run's")
    generate.add_argument("--seed", type=int, help="default: 0")
    generate.add_argument("--trust-code", action="store_true", help="import the run's own parts")

    score = commands.add_parser("score", help="score a file's sentences, beside real text")
    score.set_defaults(command=_score)
    score.add_argument("samples", metavar="FILE", help="or a run or record")
    defaults = {"dataset": "sst", "split": "test", "oracle": "gpt2", "judge": "bert", "seed": 0}
    for option, default in defaults.items():
        score.add_argument(f"--{option}", help=f"default: {default}")
    for command in (generate, score):
        command.add_argument("--device", default="auto")

    notebooks = commands.add_parser("notebooks", help="copy the notebooks, and overwrite none")
    notebooks.set_defaults(command=copy_notebooks)
    notebooks.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="FOLDER")
    return parser


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    sys.exit(main())
