"""Export a run: its saved model, with a model card, its scores and any guides."""

import dataclasses
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ldlm_core import storage
from ldlm_core.errors import InputError
from ldlm_core.models.base import DiffusionLM
from ldlm_core.models.files import write_record
from ldlm_core.models.finetune import prefixed, under
from ldlm_core.models.pretrained import SHORT_NAMES
from ldlm_core.models.saving import new_folder, write_model
from ldlm_core.models.sentence.guides import VectorProbe
from ldlm_core.models.tensor_files import read_tensors, write_tensors
from ldlm_core.models.words.guides import NgramProbe, Tagger
from ldlm_core.study.config import SPACE_MODELS, is_active, plugins_in, stored_settings
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.building import model_settings

if TYPE_CHECKING:
    from ldlm_core.study.experiment.run import Run

_GUIDE_KINDS: dict[str, Any] = {"Probe": VectorProbe, "NgramProbe": NgramProbe, "Tagger": Tagger}
_HUB_DATASETS = {"sst": "stanfordnlp/sst", "e2e": "tuetschek/e2e_nlg"}
_E2E_SOURCE = "name[The Mill], eatType[pub], near[Avalon]"
_PURPOSES = {
    "tokens": "This model writes sentences like its corpus's, by denoising a vector for each "
    "token.",
    "sentence": "This model writes sentences like its corpus's, by denoising one vector for the "
    "sentence. Guides can steer their meaning.",
    "words": "This model edits a few words of a sentence, fills gaps, and writes new sentences, by "
    "denoising a vector for each word.",
    "pairs": "This model writes a target text for a source text, like the pairs of its corpus.",
}
_WHAT_WORDS_REVEAL = (
    "The weights list the corpus's common words with their counts, and how much each speaks for a "
    "label. A word can be a name, or part of an address. Word pairs are stored only as hashes that "
    "many pairs share."
)


def export(run: "Run", target: Path, guides: Mapping[str, Any], repo_id: str | None) -> None:
    """Write the export. It appears whole or not at all, and replaces nothing."""
    result, stored_guides = run.result, _stored_guides(guides, run.model)
    storage.ensure_writable(target.parent, "the export's folder")
    with new_folder(target) as draft:
        write_model(run.model, draft, result["config"])  # which names folders, but holds no path
        write_record(draft / records.RESULT, result)
        for file in (run.path / records.HISTORY, run.scoring_path / records.SCORES):
            shutil.copyfile(file, draft / file.name)
        if guides:
            write_tensors(draft / records.GUIDES, *stored_guides)
        _model_card(run, repo_id or target.resolve().name, guides).save(draft / "README.md")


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


def _stored_guides(guides: Mapping[str, Any], model: DiffusionLM) -> tuple[dict[str, Any], Any]:
    """Divide each guide's fields into tensors and JSON, so that no pickle is needed."""
    if not isinstance(guides, Mapping):
        raise InputError("guides needs a name for each: give a dict, such as {'food': food}.")
    tensors, notes = dict[str, Any](), []
    kinds = {kind: name for name, kind in _GUIDE_KINDS.items()}
    for number, (name, guide) in enumerate(guides.items()):
        if type(guide) not in kinds:
            raise InputError(
                f"guides[{name!r}] can't be exported. Give what fit_guide or fit_tag_guide "
                "returned, without .toward(...)."
            )
        if guide.made_for != getattr(model, "digest", None):
            raise InputError(f"guides[{name!r}] was made for another run. Make it with this one.")
        fields = {field.name: getattr(guide, field.name) for field in dataclasses.fields(guide)}
        own = {key: value for key, value in fields.items() if isinstance(value, torch.Tensor)}
        tensors |= prefixed(f"{number}.", own)
        notes.append([str(name), kinds[type(guide)], {k: fields[k] for k in fields - own.keys()}])
    return tensors, notes


def _model_card(run: "Run", name: str, guides: Mapping[str, Any]) -> Any:
    from huggingface_hub import ModelCard, ModelCardData  # these two are slow to import

    from ldlm_core.evaluation.scores import score_summary

    settings, made_by = stored_settings(run.result["config"]), run.result["provenance"]
    tags = ["diffusion", f"latent-{settings['latent']}"]
    header = ModelCardData(
        library_name="ldlm-core",
        pipeline_tag="text-generation",
        tags=tags,
        base_model=_base_models(run) or None,
        datasets=_HUB_DATASETS.get(settings["dataset"]),
        language=_language(run),
    )
    trust = ", trust_code=True" if plugins_in(model_settings(run.config)) else ""
    example = _E2E_SOURCE if settings["dataset"] == "e2e" else "Your source text"
    source = f", source={example!r}" if run.config.is_paired else ""
    usage = ["import ldlm_core", ""]
    usage += [f"run = ldlm_core.load_run({name!r}{trust})  # this folder, or its id on the Hub"]
    usage += [f"run.generate(5, seed=0{source})"]
    usage += [f"run.generate(5, label={label!r}{source})" for label in run.labels[:1]]
    if "keep" in run.controls:
        label = f", label={run.labels[-1]!r}" if run.labels else ""
        usage += [f'run.rewrite("Your sentence."{label})', 'run.infill("Your ___ sentence.")']
    usage += [f"run.guides[{key!r}]  # {guide!r}" for key, guide in guides.items()]
    data = [
        f"Corpus: {settings['dataset']}{' (synthetic)' if run.result['synthetic_data'] else ''}",
        f"Fingerprint: {made_by['data_fingerprint']}",
        f"Labels: {', '.join(run.labels) or 'none'}"
        + (" (model-labelled)" if run.result.get("model_labelled") else ""),
    ]
    shown = ["preset", "latent", *SPACE_MODELS, "denoiser", "dim", "layers", "steps", "seed"]
    shown += [k for k in ("sampler", "sampling_steps", "decoding") if is_active(run.config, k)]
    failure = [f"THIS RUN FAILED: it {run.result['failure']}."] if run.result["failure"] else []
    sections = {
        "Install": ["pip install git+<the address of ldlm-core's repository>"],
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
        f"{_PURPOSES['pairs' if run.config.is_paired else settings['latent']]}\n\n"
        "It was trained with `ldlm-core`. The folder holds all that it needs to generate "
        "text, including the pretrained models that it builds on, whose own licences apply. It "
        "holds no sentence of its corpus, but a model can reproduce text that it was trained on. "
        "`config.json` has every setting, and `scores.csv` every score.\n"
        + (f"\n{_WHAT_WORDS_REVEAL}\n" if settings["latent"] == "words" else "")
    )
    return ModelCard("\n".join([f"---\n{header.to_yaml()}\n---\n", introduction, *blocks]))


def _base_models(run: "Run") -> list[str]:
    """Name the pretrained models by their Hub ids. One that was a user's folder has none."""
    result = run.result
    roles = [role for role in SPACE_MODELS if f"{role}_revision" in result["provenance"]]
    names = {k: result["config"][k] for k in roles if not records.is_own_folder(result, k)}
    return [SHORT_NAMES[role].get(name, name) for role, name in names.items()]


def _language(run: "Run") -> str | None:
    from ldlm_core.data.corpus import BUILT_IN  # the data folder is slow to import
    from ldlm_core.data.text import language_of

    if run.result["config"]["dataset"] in BUILT_IN:
        return "en"
    corpus = run.corpus()
    return language_of(" ".join(corpus.train["text"][:200])) if corpus else None
