"""The commands for many runs: `ldlm grid` and `ldlm collect`."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from ldlm_core.errors import InputError, RunError
from ldlm_core.models.progress import log
from ldlm_core.study.cli.rows import show
from ldlm_core.study.grid import DEFAULT_GRES, DEFAULT_TIME
from ldlm_core.study.terminal import TerminalHandler

FAILED, INTERRUPTED = 1, 130  # exit statuses
_LISTS = ("--only", "--sbatch")


class _WithLists(click.Command):
    """This command's list options take every value up to the next option, as in `--only a b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelt, option = list[str](), None
        for word in args:
            if word.startswith("-"):
                option = word if word in _LISTS else None
            elif option and spelt[-1] != option:
                spelt.append(option)
            spelt.append(word)
        return super().parse_args(ctx, spelt)


@click.command(cls=_WithLists)
@click.argument("file", metavar="GRID", type=Path)
@click.option("--results", type=Path, metavar="FOLDER", help="Default: results, beside the runs")
@click.option("--only", multiple=True, metavar="NAME ...", help="Take only these cells")
@click.option("--list", "only_list", is_flag=True, help="Check the cells, and show their cost")
@click.option("--fetch", is_flag=True, help="Download the cells' data and models, and stop")
@click.option("--slurm", is_flag=True, help="Submit a job for each cell, and wait for them")
@click.option("--partition", help="The Slurm partition to submit to")
@click.option("--account", help="The Slurm account to charge")
@click.option("--gres", help=f"Each job's GPUs, or none (default: {DEFAULT_GRES})")
@click.option("--time", help=f"A job's limit, to be requeued (default: {DEFAULT_TIME})")
@click.option("--sbatch", multiple=True, metavar="NAME=VALUE ...", help="Other sbatch options")
def grid(
    file: Path,
    results: Path | None,
    only: Sequence[str],
    only_list: bool,
    fetch: bool,
    slurm: bool,
    **job: Any,
) -> int:
    """Run each experiment (cell) of a grid file, here or on Slurm, and collect its result.

    GRID is a YAML file with base and cells, or `thesis` for the thesis's 30 models. A second run
    skips finished cells and resumes others.
    """
    from ldlm_core.study.grid import plan, runners
    from ldlm_core.study.grid.command import GridCommand

    if only_list and fetch:
        raise InputError("--list and --fetch are alternatives. Give one.")
    if any(job.values()) and not slurm:
        raise InputError("--partition, --account, --gres, --time and --sbatch need --slurm.")
    for handler in log.handlers:
        if isinstance(handler, TerminalHandler):
            handler.is_shared = True
    flags = (job[name] for name in ("partition", "account", "gres", "time", "sbatch"))
    job_parameters, command = runners.job_parameters(*flags) if slurm else None, None
    try:
        with _stopping_as_on_ctrl_c():
            command = GridCommand(plan.read_grid(file), results, only)
            if only_list:
                command.show_plan()
            elif fetch:
                command.fetch()
            else:
                command.run(job_parameters)
    except KeyboardInterrupt:
        with suppress(OSError):  # the terminal may have been closed
            if command and command.has_started:
                show(command.summary().splitlines())
            jobs = " Jobs that were submitted go on; scancel ends them." if slurm else ""
            click.echo(f"Stopped. The same command resumes.{jobs}", err=True)
        return INTERRUPTED
    except OSError as error:
        raise RunError(str(error)) from error
    show(command.summary().splitlines())
    return FAILED if command.status.counts()["failed"] else 0


@click.command()
@click.argument("folders", nargs=-1, required=True, type=Path)
@click.option("--into", required=True, type=Path, help="The results folder")
@click.option("--name", help="The record's name, when there is only one scoring")
@click.option("--dataset", help="The path of your own corpus, if it has moved")
def collect(folders: Sequence[Path], into: Path, name: str | None, dataset: str | None) -> None:
    """Copy the records of finished runs or scorings, without weights, into a results folder."""
    from ldlm_core.study.collect import collect

    try:
        show(collect(folders, into, name, dataset))
    except OSError as error:
        raise RunError(str(error)) from error


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C, which stops the cells."""
    with ExitStack() as undo:
        for number in (getattr(signal, n) for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n)):
            if signal.getsignal(number) == signal.SIG_DFL:  # so nohup keeps its meaning
                signal.signal(number, signal.default_int_handler)
                undo.callback(signal.signal, number, signal.SIG_DFL)
        yield
