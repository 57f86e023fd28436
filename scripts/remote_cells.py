"""Train the thesis's cells on a GPU that has no network, no pretrained weights and little time.

    python -m scripts.remote_cells pack sst bart_base                  # here
    python -m scripts.remote_cells train sst-bart_base 512x10 --out X  # there, until it is done
    python -m scripts.remote_cells score X/*.npz --into results        # here

Training needs only the encoder, which travels with its weights rounded. Sampled latents come back
rounded too, and the true decoder writes them out here. `train` needs only what `ldlm_core.models`
does, so the two other steps import the study themselves.
"""

import argparse
import json
import logging
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from ldlm_core.errors import InputError, RunError
from ldlm_core.models import Adaptation, Checkpoint, Examples, LatentDiffusionLM, fit
from ldlm_core.models.autoencoder import Autoencoder, spread
from ldlm_core.models.batching import batches_by_length, length_mask, unpad
from ldlm_core.models.device import Compute, send
from ldlm_core.models.failures import failure_in
from ldlm_core.models.finetune import prefixed, under
from ldlm_core.models.loop import LogEntry
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.progress import log
from ldlm_core.models.saving import new_folder
from ldlm_core.models.seeds import seeded, sentence_seeds
from ldlm_core.models.training import Recipe
from ldlm_core.models.weights import stored_tensors
from ldlm_core.study.provenance import peak_memory, provenance
from ldlm_core.study.terminal import TerminalHandler

MIB = 2**20
MOST_PACKED = 56 * MIB  # which leaves room for the code in 64 MiB
MOST_RETURNED, MOST_FILES = 63 * MIB, 8  # by one command
WEIGHT_LEVELS, LATENT_LEVELS = (2047, 127, 63, 31), 63  # integers on each side of zero
_RESERVE = 60  # seconds at a command's end, for a checkpoint or a last set of samples
_CELL = re.compile(r"(\d+)x(\d+)(-lora)?")
_CPU = torch.device("cpu")

# Rounded tensors in compressed files


def rounded(rows: Tensor, levels: int) -> dict[str, Tensor]:
    """Round a matrix to integers from −levels to levels, with one scale for each row."""
    scales = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / levels
    integers = (rows / scales).round().to(torch.int8 if levels < 128 else torch.int16)
    return {"integers": integers, "scales": scales}


def restored(parts: Mapping[str, Tensor]) -> Tensor:
    """Undo `rounded`, as far as that can be done."""
    return parts["integers"] * parts["scales"]


def write(file: Path, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
    """Write tensors and notes as one compressed file, which appears only once it is whole."""
    arrays: dict[str, Any] = {name: own.detach().cpu().numpy() for name, own in tensors.items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    with (draft := file.with_suffix(".part")).open("wb") as stream:
        np.savez_compressed(stream, notes=np.bytes_(json.dumps(notes)), **arrays)
    draft.replace(file)


def read(file: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read what `write` wrote."""
    with np.load(file) as arrays:
        tensors = {name: torch.from_numpy(arrays[name]) for name in arrays if name != "notes"}
        return tensors, json.loads(arrays["notes"].item())


# Step 1


def pack(dataset: str, encoder: str, folder: Path) -> Path:
    """Pack a corpus and its encoder, as finely as fits, and measure what the rounding costs."""
    from ldlm_core.study.config import Config
    from ldlm_core.study.experiment.building import examples_of
    from ldlm_core.study.experiment.keys import locate_training

    found = locate_training(Config(preset="thesis", dataset=dataset, encoder=encoder, device="cpu"))
    train = examples_of(found.corpus.train, found.labels)
    validation = examples_of(found.corpus.validation, found.labels).subset(256)
    true = Autoencoder(pretrained := found.pretrained["encoder"], Compute.choose("cpu"))
    sentences = true.tokenize([*train.texts, *validation.texts, "a"])
    used = torch.tensor(sorted({0, *(token for ids in sentences for token in ids)}))
    weights = true.model.get_encoder().state_dict()
    weights["embed_tokens.weight"] = weights["embed_tokens.weight"][used]
    notes = {
        "settings": {"dataset": found.config.dataset, "encoder": pretrained.source},
        "run": found.path.name,  # whose key holds the corpus's text and the encoder's revision
        "train": train,
        "validation": validation,
        "architecture": true.model.config.to_dict(),
        "tokenizer": true.tokenizer.backend_tokenizer.to_str(),
        "special_tokens": true.tokenizer.special_tokens_map,
    }
    file = folder / "packs" / f"{found.corpus.name}-{Path(pretrained.name).name}.npz"
    for levels in WEIGHT_LEVELS:
        tensors = {"used": used}
        for name, weight in weights.items():
            parts = rounded(weight, levels) if weight.ndim == 2 else {"exact": weight}
            tensors |= prefixed(f"{name}/", parts)
        write(file, tensors, notes)
        if file.stat().st_size <= MOST_PACKED:
            cost = _rounding_cost(true, file, validation.texts[:200])
            write(file, tensors, notes | {"rounding": {"weight_levels": levels, **cost}})
            return file
    file.unlink()
    raise InputError(f"{encoder} doesn't fit in {MOST_PACKED // MIB} MiB. Use a smaller encoder.")


def _rounding_cost(true: Autoencoder, file: Path, texts: Sequence[str]) -> dict[str, Any]:
    """Compare real sentences' exact latents with those after each rounding, and decode them."""
    with tempfile.TemporaryDirectory() as scratch:
        unpack(file, folder := Path(scratch) / "encoder")
        packed = Autoencoder(find_model("encoder", str(folder)), true.compute)
    if list(packed.tokenize(texts)) != list(true.tokenize(texts)):
        raise InputError(f"{true.pretrained.name}'s tokenizer can't be packed. Use BART or T5.")
    exact, near = true.vectors(texts), packed.vectors(texts)

    def from_packed(latents: Tensor, mask: Tensor, rows: Any) -> Tensor:
        return packed.encode(*true.token_batch([texts[row] for row in rows]))

    def returned(latents: Tensor, *_: Any) -> Tensor:
        centred = (latents - exact.mean(0)).flatten(0, -2)
        return restored(rounded(centred, LATENT_LEVELS)).view_as(latents) + exact.mean(0)

    expected = np.array(true.round_trips(texts)[1])
    return {
        "encoder_error": ((near - exact).std() / spread(exact)).item(),
        "encoder_decodes_the_same": np.mean(true.round_trips(texts, from_packed)[1] == expected),
        "latent_levels": LATENT_LEVELS,
        "latent_error": ((returned(exact) - exact).std() / spread(exact)).item(),
        "latent_decodes_the_same": np.mean(true.round_trips(texts, returned)[1] == expected),
    }


# Step 2


def unpack(file: Path, folder: Path) -> None:
    """Make a model's folder from a pack. Its decoder has one random layer, and is never trusted."""
    from tokenizers import Tokenizer

    tensors, notes = read(file)
    shallow = {"decoder_layers", "num_decoder_layers"} & notes["architecture"].keys()
    config = transformers.AutoConfig.for_model(**notes["architecture"] | dict.fromkeys(shallow, 1))
    with seeded(0, _CPU):
        model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    for name, weight in model.get_encoder().state_dict().items():
        parts = under(f"{name}/", tensors)
        rows = tensors["used"] if name == "embed_tokens.weight" else slice(None)
        weight[rows] = parts["exact"] if "exact" in parts else restored(parts)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(notes.pop("tokenizer")), **notes["special_tokens"]
    )
    with new_folder(folder) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        (draft / "pack.json").write_text(json.dumps(notes), "utf-8")


class Training:
    """This trains one pack's cells until time runs out, and hands over each set of samples."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self._deadline = options, time.monotonic() + 60 * options.minutes - _RESERVE
        self.work = options.folder / "work" / options.pack
        if not (encoder := self.work / "encoder").exists():
            unpack(options.folder / "packs" / f"{options.pack}.npz", encoder)
        self._pack = json.loads((encoder / "pack.json").read_text("utf-8"))

    def run(self) -> bool:
        """Do what there is time for, and return whether every cell is done and handed over."""
        self._hand_over()
        return all(map(self._finish, self.options.cells)) and self._hand_over()

    def _finish(self, cell: str) -> bool:
        """Train a cell from its checkpoint, and sample it. Returns whether it got to the end."""
        options = self.options
        due = [n for n in options.sampling_steps if not self._file(cell, options.steps, n).exists()]
        if not due or self._seconds_left() <= 0:
            return not due
        settings, (texts, labels, _) = cell_settings(cell), self._pack["train"]
        model = LatentDiffusionLM.from_encoder(
            self.work / "encoder",
            texts,
            labels=labels,
            dim=settings["dim"],
            layers=settings["layers"],
            device=options.device,
            cuda_graphs=options.cuda_graphs,
        )

        def on_log(history: list[LogEntry]) -> None:
            before = history[-2]["step"] if history[1:] else 0
            is_due = any(before < step <= history[-1]["step"] for step in options.earlier)
            if is_due and "lora" not in settings:  # a model gets its adapters only at the end
                self._sample(model, cell, history, options.sampling_steps[0])

        history = fit(
            model,
            texts,
            labels=labels,
            validation=Examples(*self._pack["validation"]),
            adaptation=Adaptation(objective="naive") if "lora" in settings else None,
            checkpoint=Checkpoint(self.work / f"{cell}.safetensors", 300, self._seconds_left()),
            on_log=on_log,
            steps=options.steps,
        )
        for steps in due:
            if history[-1]["step"] < options.steps or self._seconds_left() <= 0:
                return False
            self._sample(model, cell, history, steps)
        return True

    def _sample(
        self, model: LatentDiffusionLM, cell: str, history: list[LogEntry], steps: int
    ) -> None:
        seeds, compute = sentence_seeds(0, self.options.samples), model.compute
        request = model.lay_out(model.request(sampling_steps=steps).for_seeds(seeds))
        latents, started, model.replayed_calls = dict[int, Tensor](), compute.clock(), 0
        with model.inference():
            for rows in batches_by_length(request.lengths, compute.batch_tokens):
                own = request.only(rows)
                x = model.latents(own, send(length_mask(own.lengths), model.device))
                latents.update(zip(rows.tolist(), unpad(x, own.lengths), strict=True))
        step = history[-1]["step"]
        settings = {
            "steps": step,
            "warmup_steps": Recipe(self.options.steps).warmup,
            "sampling_steps": steps,
            "samples": len(seeds),
            "cuda_graphs": self.options.cuda_graphs,
        }
        notes = {
            "settings": self._pack["settings"] | cell_settings(cell) | settings,
            "run": self._pack["run"],
            "lengths": list(request.lengths),
            "history": history,
            "sampling": {"seconds": compute.clock() - started, "replayed": model.replayed_calls},
            "peak_memory": peak_memory(compute),
            "provenance": provenance(compute),
            "remote": {"scheduled_steps": self.options.steps, "rounding": self._pack["rounding"]},
        }
        kept = {k: own for k, own in stored_tensors(model).items() if not k.startswith("denoiser.")}
        vectors = rounded(torch.cat([latents[row] for row in range(len(seeds))]), LATENT_LEVELS)
        write(self._file(cell, step, steps), vectors | prefixed("model.", kept), notes)
        self._hand_over()

    def _file(self, cell: str, step: int, sampling_steps: int) -> Path:
        return self.work / f"{self.options.pack}-{cell}-step{step}-ddim{sampling_steps}.npz"

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _hand_over(self) -> bool:
        """Copy new samples to the folder that goes back, and return whether all of them fit."""
        (out := self.options.out).mkdir(parents=True, exist_ok=True)
        for file in sorted(self.work.glob("*.npz"), key=os.path.getmtime):
            if not (mark := file.with_suffix(".sent")).exists():
                sizes = [own.stat().st_size for own in (file, *out.iterdir())]
                if len(sizes) > MOST_FILES or sum(sizes) > MOST_RETURNED:
                    return False
                shutil.copy(file, out)
                mark.touch()
        return True


def cell_settings(cell: str) -> dict[str, Any]:
    """Read a cell's name, such as 512x10 or 512x10-lora."""
    if not (parts := _CELL.fullmatch(cell)):
        raise InputError(f"{cell!r} is no cell. Write its dim and layers as 512x10 or 512x10-lora.")
    # The stable objective needs the decoder, and the thesis describes only the diffusion loss.
    lora = {"lora": True, "encoder_objective": "naive"} if parts[3] else {}
    return {"dim": int(parts[1]), "layers": int(parts[2]), **lora}


# Step 3


def score(file: Path, into: Path, **scoring: str) -> Path:
    """Decode returned latents and score them as an experiment would, into a results folder."""
    from ldlm_core import storage
    from ldlm_core.models.files import read_record, write_record
    from ldlm_core.models.tensor_files import write_tensors
    from ldlm_core.study.collect import collect
    from ldlm_core.study.config import Config
    from ldlm_core.study.experiment import records
    from ldlm_core.study.experiment.keys import locate_training
    from ldlm_core.study.experiment.pipeline import Experiment
    from ldlm_core.study.experiment.samples import SampleSet

    tensors, notes = read(file)
    history, own = notes["history"], notes["settings"]
    packed = Config(preset="thesis", dataset=own["dataset"], encoder=own["encoder"], device="cpu")
    if locate_training(packed).path.name != notes["run"]:
        raise InputError(f"{file} is from another copy of the corpus or the encoder than this one.")
    experiment = Experiment(packed.replace(**own, **scoring, sampling_repeats=1))
    # The denoiser stayed behind. An untrained one holds its place in the scratch run folder.
    weights = stored_tensors(experiment.untrained) | under("model.", tensors)
    training = {
        "timings": {"encoding": 0.0, "training": history[-1]["seconds"]},
        "failure": failure_in(history),
        "replayed_steps": sum(entry.get("replayed", 0) for entry in history),
        "peak_memory": notes["peak_memory"],
        "provenance": {**notes["provenance"], "resumed_from": []},
    }
    experiment.record_start(experiment.compute)
    storage.write_lines(experiment.path / records.HISTORY, history)
    write_tensors(experiment.path / records.WEIGHTS, weights, training)

    model, latents = experiment.variants.model, restored(tensors).split(notes["lengths"])
    texts = model.decode_each(latents, model.plain_request(len(latents)))
    seconds, replayed = notes["sampling"].values()
    answer = partial(SampleSet, "model", len(texts), seed=0, seconds=seconds, training={})
    experiment.score_sets(
        [answer(texts=texts, empty_outputs=texts.count(""), replayed_calls=replayed)]
    )
    result = experiment.scoring_path / records.RESULT
    write_record(result, read_record(result) | {"remote": notes["remote"]})
    return collect([experiment.scoring_path], into, file.stem)[0]


def parser() -> argparse.ArgumentParser:
    """Describe the three commands."""
    main = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    main.add_argument("--folder", type=Path, default="remote", help="holds packs/ and work/")
    steps = main.add_subparsers(dest="step", required=True)
    packing, training, scoring = map(steps.add_parser, ("pack", "train", "score"))
    packing.add_argument("dataset")
    packing.add_argument("encoder")
    training.add_argument("pack", help="a pack's name, such as sst-bart_base")
    training.add_argument("cells", nargs="+", help="each as 512x10, or as 512x10-lora")
    training.add_argument("--out", type=Path, required=True, help="the folder that goes back")
    training.add_argument("--minutes", type=float, default=10, help="that this command may take")
    training.add_argument("--steps", type=int, default=50_000)
    training.add_argument("--samples", type=int, default=1000)
    training.add_argument("--sampling-steps", type=int, nargs="+", default=[250])
    training.add_argument("--earlier", type=int, nargs="*", default=[], help="steps to sample at")
    training.add_argument("--device", default="cuda")
    training.add_argument("--cuda-graphs", action="store_true")
    scoring.add_argument("files", type=Path, nargs="+")
    scoring.add_argument("--into", type=Path, required=True, help="the results folder")
    scoring.add_argument("--oracle", default="gpt2-large")
    scoring.add_argument("--judge", default="bert")
    return main


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one of the three steps."""
    options = parser().parse_args(arguments)
    if options.step == "pack":
        sys.stdout.write(f"{pack(options.dataset, options.encoder, options.folder)}\n")
    elif options.step == "train":
        list(map(cell_settings, options.cells))  # so that a misspelt last cell wastes no time
        is_done = Training(options).run()
        sys.stdout.write("All done.\n" if is_done else "Take the files, and run this again.\n")
    else:
        for file in options.files:
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["LDLM_RUNS_DIR"] = scratch
                record = score(file, options.into, oracle=options.oracle, judge=options.judge)
            sys.stdout.write(f"{record}\n")


if __name__ == "__main__":
    log.addHandler(TerminalHandler())
    log.setLevel(logging.INFO)
    try:
        main()
    except (InputError, RunError, OSError) as error:
        sys.exit(str(error))
