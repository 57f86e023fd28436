"""The commands that write text: `ldlm generate`, `ldlm rewrite` and `ldlm infill`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

import ldlm_core
from ldlm_core import storage
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.models.progress import log
from ldlm_core.study.cli import rows
from ldlm_core.study.cli.rows import Writer
from ldlm_core.study.config import Config, Decoding

if TYPE_CHECKING:
    from ldlm_core import Run

_FORMATS = (".txt", ".csv", ".jsonl")
_SETTINGS = {"guidance": float, "sampling_steps": int, "temperature": float, "top_p": float}
_SETTINGS |= {"candidates": int, "sampler": str, "eta": float}

DEVICE = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
TRUST_CODE = click.option("--trust-code", is_flag=True, help="Let the run import its plugins")
GUIDE_FILES = click.option(
    "--guide",
    "guide_files",
    multiple=True,
    metavar="NAME=FILE",
    help="Fit a guide to a file with the columns text and label, or text and tags",
)
_LENGTH = click.option("--length", type=int, help="Exact length, in words or tokens")


def _text_command(n: int) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command with the options that every way of writing text takes."""
    option, file = click.option, click.Path(exists=True, dir_okay=False, path_type=Path)
    settings = _SETTINGS | {"decoding": click.Choice(get_args(Decoding))}
    shared = [
        option("-n", default=n, show_default=True, help="Sentences for each input and label"),
        option("-i", "--input", "file", type=file, help="A file with an input in each row"),
        option("--text-column", help="Its column, if not text, source, prompt or template"),
        option("--encoding", default="utf-8", help="The files' encoding, such as cp1252"),
        option("-o", "--output", type=Path, help="A new .txt, .csv or .jsonl file to write"),
        option("--label", multiple=True, help="A label to write with; repeat it for several"),
        option("--each-label", is_flag=True, help="Write with each of the model's labels"),
        option("--label-column", help="The input file's column of labels to write with"),
        option("--level", type=float, help="Blend of two labels, from 0 to 1"),
        GUIDE_FILES,
        option("--toward", multiple=True, help="A guide's label, NAME=LABEL, or corpus words"),
        option("--away-from", multiple=True, help="A guide's label to avoid"),
        option("--like", multiple=True, help="A sentence whose meaning to guide toward"),
        option("--tags", help="A tag for each word, between spaces; _ leaves one open"),
        option("--weight", type=float, help="How strongly the guides steer"),
        *(
            option(f"--{k.replace('_', '-')}", type=kind, help=Config.model_fields[k].description)
            for k, kind in settings.items()
        ),
        option("--seed", default=0, show_default=True, help="Sampling seed"),
        TRUST_CODE,
        DEVICE,
    ]

    def decorate(function: Callable[..., None]) -> click.Command:
        epilog = "RUN is a run folder, an export or a Hub id. Unset options are the run's own."
        command = click.command(epilog=epilog)(click.argument("run")(function))
        for add in shared:
            add(command)
        return command

    return decorate


@_text_command(n=5)
@click.option("--prompt", help="Text to continue")
@click.option("--keywords", help="Words that must appear, between commas")
@click.option("--source", help="Text to write targets for, in a model of a paired corpus")
@_LENGTH
def generate(run: str, **options: Any) -> None:
    """Generate sentences. An input file holds prompts or, for a paired model, sources."""
    opened = _open(run, options)
    name = "source" if opened.config.is_paired else "prompt"

    def write(inputs: list[Any], n: int, options: dict[str, Any]) -> list[str]:
        if opened.config.is_paired and None not in inputs:
            return opened.generate(n, source=inputs, **options)
        return _one_by_one(
            lambda own, **more: opened.generate(n, **{name: own}, **more), inputs, options
        )

    _answer(opened, write, name, options.pop(name), **options)


@_text_command(n=1)
@click.argument("text", required=False)
@click.option("--strength", type=float, help="How much may change, from 0 to 1")
@click.option("--keep", help="Phrases that must stay as they are, between commas")
@click.option("--source", help="The sentences' source, in a model of a paired corpus")
def rewrite(run: str, text: str | None, **options: Any) -> None:
    """Rewrite a sentence, or each sentence of a file."""
    _require_input("TEXT", text, options)
    opened = _open(run, options)

    def write(inputs: list[Any], n: int, options: dict[str, Any]) -> list[str]:
        from ldlm_core.models.checks import phrases, phrases_in

        keep = phrases("keep", options.get("keep"))
        options = options | {"keep": phrases_in(inputs, keep)}  # the others are for other rows
        return opened.rewrite(inputs if inputs[1:] else inputs[0], n, **options)

    _answer(opened, write, "original", text, **options)


@_text_command(n=1)
@click.argument("template", required=False)
@click.option("--source", help="The template's source, in a model of a paired corpus")
@_LENGTH
def infill(run: str, template: str | None, **options: Any) -> None:
    """Fill the gaps (___) of a template, or of each template in a file."""
    _require_input("TEMPLATE", template, options)
    opened = _open(run, options)

    def write(inputs: list[Any], n: int, options: dict[str, Any]) -> list[str]:
        return _one_by_one(lambda own, **more: opened.infill(own, n, **more), inputs, options)

    _answer(opened, write, "template", template, **options)


def fit_guides(run: "Run", guide_files: Sequence[str], encoding: str = "utf-8") -> dict[str, Any]:
    """Fit a guide to each NAME=FILE, and return them with any that the model was exported with."""
    guides = dict(run.guides)
    for given in guide_files:
        from ldlm_core.study.request import guide_from_file  # slow to import

        name, _, path = given.rpartition("=")
        guides[name := name or Path(path).stem] = guide_from_file(run, path, encoding)
        log.info("Fitted the guide %s: %s", name, guides[name])
    return guides


def _require_input(name: str, given: str | None, options: Mapping[str, Any]) -> None:
    if given is None and options["file"] is None:
        raise InputError(f"Give {name}, or a file of them with --input.")


def _open(run: str, options: dict[str, Any]) -> "Run":
    """Open the run, once it is clear that its text can be saved."""
    if output := options["output"]:
        if output.suffix.lower() not in _FORMATS:
            raise InputError(f"--output must end in one of {', '.join(_FORMATS)}.")
        if os.path.lexists(output):
            raise InputError(f"{output} exists already. Name a new file, or delete it.")
        storage.ensure_writable(output.parent, "--output")
    return ldlm_core.load_run(run, **{key: options.pop(key) for key in ("device", "trust_code")})


def _one_by_one(
    write: Callable[..., list[str]], inputs: Sequence[Any], options: Mapping[str, Any]
) -> list[str]:
    """Call the API for each input. Each has its own seed, so that their outputs differ."""
    seeds = enumerate(inputs, options["seed"])
    return [text for seed, own in seeds for text in write(own, **{**options, "seed": seed})]


def _answer(
    run: "Run",
    write: Writer,
    column: str,
    given: str | None,
    *,
    n: int,
    file: Path | None,
    text_column: str | None,
    encoding: str,
    output: Path | None,
    label: Sequence[str],
    each_label: bool,
    label_column: str | None,
    **options: Any,
) -> None:
    """Write n sentences for each input and label, and print or save them in the inputs' order."""
    if file and given is not None:
        raise InputError("--input and a text on the command line are alternatives. Give one.")
    if bool(label) + each_label + bool(label_column) > 1:
        raise InputError("--label, --each-label and --label-column are alternatives. Give one.")
    if (each_label and not run.labels) or (label_column and not file):
        raise InputError("--each-label needs a model with labels, and --label-column an --input.")
    labels: Sequence[Any] = run.labels if each_label else label or [None]
    if file:
        needed = text_column or ("text" if column == "original" else column)
        asked = rows.read_requests(file, needed, encoding, label_column, labels)
    else:
        asked = [rows.Request(given, own) for own in labels]
    options["guides"] = _guides(run, options, encoding)
    options = {name: value for name, value in options.items() if value is not None}
    rows.check_requests(asked, write, options)

    def check(answered: rows.Answers) -> list[bool | None]:
        texts, wanted = [text for _, text in answered], [own.label for own, _ in answered]
        return run.obeys(texts, label=wanted, guides=options["guides"])

    is_checked = output and column == "original" and check([(asked[0], "a")]) != [None]
    with rows.destination(output, column, asked, check if is_checked else None) as save:
        for answered in rows.answers(asked, write, n, options):
            save(answered)


def _guides(run: "Run", options: dict[str, Any], encoding: str) -> list[Any]:
    """Take the options about guides out of `options`, and make the guides that they ask for."""
    from ldlm_core.models.text import label_name

    fitted, weight = fit_guides(run, options.pop("guide_files"), encoding), options.pop("weight")
    weighted = {} if weight is None else {"weight": weight}
    taggers = {name: own for name, own in fitted.items() if hasattr(own, "tags")}
    probes = {name: own for name, own in fitted.items() if name not in taggers}

    def chosen(among: Mapping[str, Any], given: str, knows: Callable[[Any], bool]) -> Any:
        """Find the guide that NAME=… names, or else the only one that suits the value."""
        name, _, value = given.partition("=")
        if name in among and value:
            return among[name], value
        if len(suited := [name for name, own in among.items() if knows(own)]) > 1:
            raise InputError(f"{given!r} suits {' and '.join(suited)}. Write {suited[0]}={given}.")
        return among[suited[0]] if suited else None, given

    guides = [run.guide_like(text, **weighted) for text in options.pop("like")]
    for way in ("toward", "away_from"):
        for given in options.pop(way):
            probe, label = chosen(probes, given, lambda own: label_name(given) in own.labels)  # noqa: B023
            if probe:
                guides.append(getattr(probe, way)(label, **weighted))
            elif way == "toward" and not probes:
                from ldlm_core.study.request import toward  # slow to import

                guides.append(toward(run, label, weight))
            else:
                known = [label for own in probes.values() for label in own.labels]
                raise InputError(
                    f"No guide has the label {label!r}.{did_you_mean(label, known)} Fit one with "
                    "--guide NAME=FILE."
                )
    if given := options.pop("tags"):
        tagger, tags = chosen(taggers, given, lambda _: True)
        if not tagger:
            raise InputError("--tags needs a tag guide. Fit one with --guide NAME=FILE.")
        guides.append(tagger.toward(tags, **weighted))
    return guides
