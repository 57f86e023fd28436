"""Run the commands `python -m ldlm_core generate | score | notebooks`, which wrap the API."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import ldlm_core
from ldlm_core.errors import InputError, RunError
from ldlm_core.runtime.progress import log, printable
from ldlm_core.study.notebook import copy_notebooks


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 2 for bad input, and 1 for a failed run."""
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


def _score(**asked: object) -> list[str]:
    from ldlm_core.study import display, rescoring  # slow to import

    lines = []
    for source, scores in rescoring.rescore(rescoring.Rescoring(**asked)).items():
        table = display.metrics_table(scores).T.to_string(na_rep="–")
        lines += [*rescoring.describe(source, scores), "", *table.splitlines(), ""]
    return lines


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m ldlm_core")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    generate = commands.add_parser(
        "generate",
        help="print sentences from a trained run, one a line",
        epilog="Sampling options default to the run's own settings.",
    )
    generate.set_defaults(command=_generate)
    generate.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    generate.add_argument("-n", type=int, default=5, help="sentences (default: 5)")
    generate.add_argument("--label", help="the class to generate")
    generate.add_argument("--guidance", type=float, help="classifier-free guidance weight")
    generate.add_argument("--prompt", help="text to continue")
    generate.add_argument("--keywords", help="words that must appear, between commas")
    generate.add_argument("--temperature", type=float, help="sampling temperature")
    generate.add_argument("--top-p", type=float, help="probability mass for nucleus sampling")
    generate.add_argument("--seed", type=int, help="sampling seed (default: 0)")
    generate.add_argument("--trust-code", action="store_true", help="import the run's plugins")

    score = commands.add_parser("score", help="score a file's sentences, beside real text")
    score.set_defaults(command=_score)
    score.add_argument("samples", metavar="FILE", help="a file of sentences, a run or a record")
    for option, meaning in {
        "--dataset": "the model's training corpus, or a run trained on it; required for a file",
        "--text-column": "the file's column of sentences (default: found automatically)",
        "--split": "test, validation or held_out (default: held_out on E2E, and otherwise test)",
        "--oracle": "causal language model behind MAUVE and perplexity, or none (default: gpt2)",
        "--judge": "masked language model behind judge_mauve, or none (default: bert)",
        "--seed": "seed for drawing the sentences (default: 0)",
    }.items():
        score.add_argument(option, help=meaning)
    for command in (generate, score):
        command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")

    notebooks = commands.add_parser("notebooks", help="copy the notebooks, and overwrite none")
    notebooks.set_defaults(command=copy_notebooks)
    notebooks.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="FOLDER")
    return parser


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    sys.exit(main())
