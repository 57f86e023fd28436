"""Export a run as one folder that generates anywhere, in the layout of the Hugging Face Hub.

Files are copied by name, never by wildcard alone: a user's model folder may also hold their text,
a pickle or a path.
"""

import dataclasses
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, Any

import torch
import yaml
from safetensors.torch import save_file

from ldlm_core.config import SPACE_MODELS, is_active, plugins_in, stored_settings
from ldlm_core.errors import InputError
from ldlm_core.evaluation.scores import score_summary
from ldlm_core.experiment import records
from ldlm_core.generation.guides import Probe
from ldlm_core.generation.sampling import TextModel
from ldlm_core.latents.word_guides import NgramProbe, Tagger
from ldlm_core.runtime import storage
from ldlm_core.runtime.pretrained import Pretrained, find_model
from ldlm_core.runtime.sentence_encoder import read_conventions
from ldlm_core.runtime.tensor_files import read_tensors, write_tensors
from ldlm_core.training.finetune import prefixed, under

if TYPE_CHECKING:
    from ldlm_core.experiment.run import Run

_GUIDE_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Probe, NgramProbe, Tagger)}
_MODEL_FILE = re.compile(
    r"((generation_|tokenizer_|sentence_bert_)?config|config_sentence_transformers|modules)\.json"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab)\.json|(vocab|merges)\.txt|.*\.(model|spm)"
    r"|(model|pytorch_model)(-\d+-of-\d+)?\.(safetensors|bin)(\.index\.json)?"
)


def export(run: "Run", model: TextModel, target: Path, guides: Mapping[str, Any]) -> None:
    """Write the export. It appears whole or not at all, and replaces nothing."""
    if target.is_file() or any(target.glob("*")):
        raise InputError(f"{target} already holds something. Name a new folder, or delete it.")
    result, stored_guides = run.result, _stored_guides(guides, model)
    storage.ensure_writable(target.parent, "the export's folder")
    with storage.writing(target), tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        (draft := Path(scratch) / target.name).mkdir()
        record = {
            "library_name": "ldlm-core",
            "config": result["config"],  # which names files and folders, but holds no path
            "labels": run.labels,
        }
        for setting, pretrained in model.space.models.items():
            _copy_model(pretrained, draft / setting)
            record[f"{setting}_revision"] = find_model(setting, str(draft / setting)).revision
        storage.write_record(draft / records.CONFIG, record)
        storage.write_record(draft / records.RESULT, result)
        shutil.copyfile(records.weights_file(run.path), draft / records.EXPORTED_WEIGHTS)
        kept = [records.SCORES, *[records.DECODER] * run.config.tune_decoder]
        for file in (run.path / records.HISTORY, *(run.scoring_path / name for name in kept)):
            shutil.copyfile(file, draft / file.name)
        if guides:
            write_tensors(draft / records.GUIDES, *stored_guides)
        storage.write_text(draft / "README.md", _model_card(run, target.name, guides))
        draft.replace(target)


def read_guides(folder: Path) -> dict[str, Any]:
    """Read the classifiers and taggers that an export holds, by name."""
    if not (file := folder / records.GUIDES).exists():
        return {}
    tensors, notes = read_tensors(file, "Copy the export again")
    guides = {}
    for number, (name, kind, fields) in enumerate(notes):
        fields = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        guides[name] = _GUIDE_KINDS[kind](**fields, **under(f"{number}.", tensors))
    return guides


def _stored_guides(guides: Mapping[str, Any], model: TextModel) -> tuple[dict[str, Any], Any]:
    """Divide each guide's fields into tensors and JSON, so that no pickle is needed."""
    if not isinstance(guides, Mapping):
        raise InputError("guides needs a name for each: give a dict, such as {'food': food}.")
    tensors, notes = dict[str, Any](), []
    for number, (name, guide) in enumerate(guides.items()):
        if type(guide) not in _GUIDE_KINDS.values():
            raise InputError(
                f"guides[{name!r}] can't be exported. Give what fit_guide or fit_tag_guide "
                "returned, without .toward(...)."
            )
        if guide.made_for != getattr(model.space, "digest", None):
            raise InputError(f"guides[{name!r}] was made for another run. Make it with this one.")
        fields = {field.name: getattr(guide, field.name) for field in dataclasses.fields(guide)}
        own = {key: value for key, value in fields.items() if isinstance(value, torch.Tensor)}
        tensors |= prefixed(f"{number}.", own)
        notes.append([str(name), type(guide).__name__, {k: fields[k] for k in fields - own.keys()}])
    return tensors, notes


def _copy_model(pretrained: Pretrained, target: Path) -> None:
    """Copy a pretrained model and its tokenizer, with pickled weights turned into safetensors."""
    for file in _model_files(pretrained.folder):
        name = file.name.replace("pytorch_model", "model").replace(".bin", ".safetensors")
        copy = target / file.relative_to(pretrained.folder).with_name(name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".bin":
            weights = torch.load(file, "cpu", weights_only=True)
            save_file({k: t.contiguous().clone() for k, t in weights.items()}, copy)
        elif name.endswith(".index.json"):
            shards = re.sub(
                r'pytorch_(model.*?)\.bin"', r'\1.safetensors"', file.read_text("utf-8")
            )
            copy.write_text(shards, "utf-8")
        elif "config" in name:
            copy.write_text(json.dumps(_without_paths(json.loads(file.read_bytes()))), "utf-8")
        else:
            shutil.copyfile(file, copy)
    # E5's prompt follows from the model's name, which the copy loses.
    if pretrained.setting == "encoder" and (prompt := read_conventions(pretrained).prompt):
        declared = {"prompts": {"default": prompt}, "default_prompt_name": "default"}
        (target / "config_sentence_transformers.json").write_text(json.dumps(declared), "utf-8")


def _model_files(root: Path) -> Iterator[Path]:
    for folder in (root, *root.glob("[1-9]_*/")):  # sentence-transformers numbers its modules
        files = [file for file in folder.iterdir() if _MODEL_FILE.fullmatch(file.name)]
        has_safetensors = any(".safetensors" in file.name for file in files)
        yield from (file for file in files if not (has_safetensors and ".bin" in file.name))


def _without_paths(config: Any) -> Any:
    """Drop the entries in which transformers notes where a model was loaded from."""
    if not isinstance(config, dict):
        return config

    def is_path(key: str, value: Any) -> bool:
        kinds = (PurePosixPath, PureWindowsPath) if isinstance(value, str) else ()
        is_absolute = any(kind(value).is_absolute() and len(value) > 1 for kind in kinds)
        return key.endswith("name_or_path") or is_absolute

    return {key: _without_paths(value) for key, value in config.items() if not is_path(key, value)}


def _model_card(run: "Run", name: str, guides: Mapping[str, Any]) -> str:
    settings, made_by = stored_settings(run.result["config"]), run.result["provenance"]
    header = {"library_name": "ldlm-core", "pipeline_tag": "text-generation"}
    tags = {"tags": ["diffusion", f"latent-{settings['latent']}"]}
    trust = ", trust_code=True" * bool(plugins_in(run.config.replace(extra_metrics=())))
    source = ', source="…"' * run.config.is_paired
    usage = ["import ldlm_core", "", f"run = ldlm_core.load_run({name!r}{trust})"]
    usage += [f"run.generate(5, seed=0{source})"]
    usage += [f"run.generate(5, label={label!r}{source})" for label in run.labels[:1]]
    usage += [f"run.guides[{key!r}]  # {guide!r}" for key, guide in guides.items()]
    data = [
        f"Corpus: {settings['dataset']}{' (synthetic)' * run.result['synthetic_data']}",
        f"Fingerprint: {made_by['data_fingerprint']}",
        f"Labels: {', '.join(run.labels) or 'none'}"
        + " (model-labelled)" * run.result.get("model_labelled", False),
    ]
    shown = ["preset", "latent", *SPACE_MODELS, "denoiser", "dim", "layers", "steps", "seed"]
    shown += [k for k in ("sampler", "sampling_steps", "decoding") if is_active(run.config, k)]
    failure = [f"THIS RUN FAILED: it {run.result['failure']}."] if run.result["failure"] else []
    sections = {
        "Usage": usage,
        "Scores": [*failure, *score_summary(run.scores)],
        "Training data": data,
        "Settings": [f"{key}: {settings[key]}" for key in shown],
    }
    # Indented blocks keep a user's names and labels from being read as Markdown.
    blocks = (
        f"## {title}\n\n" + "".join(f"    {' '.join(line.splitlines())}\n" for line in lines)
        for title, lines in sections.items()
    )
    introduction = (
        "# A latent diffusion language model\n\n"
        "This model was trained with `ldlm-core`. The folder holds all that it needs to generate "
        "text, including the pretrained models that it builds on, whose own licences apply. It "
        "holds no sentence of its corpus, but a model can reproduce text that it was trained on. "
        "`config.json` has every setting, and `scores.csv` every score.\n"
    )
    return "\n".join([f"---\n{yaml.safe_dump(header | tags)}---\n", introduction, *blocks])
