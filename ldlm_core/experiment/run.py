"""The object through which users read a run folder and generate from it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pandas as pd
from torch import Tensor

from ldlm_core.config import MODELS, SPACE_MODELS, Config, own_parts, stored_settings
from ldlm_core.data import Corpus
from ldlm_core.data.corpus import checked_texts
from ldlm_core.diffusion import Condition
from ldlm_core.errors import InputError, did_you_mean, require_count
from ldlm_core.evaluation.scores import SCORING_VERSION
from ldlm_core.experiment.parts import new_space, source_digests
from ldlm_core.experiment.records import (
    CONFIG,
    DECODER,
    RESULT,
    SAMPLES,
    SCORES,
    SOURCES,
    WEIGHTS,
    find_training_corpus,
    is_own_folder,
    is_scored,
    latest_scoring,
    scoring_version,
    stored_history,
    stored_result,
    stored_samples,
    stored_scores,
)
from ldlm_core.experiment.weights import encoder_updates, read_decoder, read_weights, text_model
from ldlm_core.generation import editing, guides
from ldlm_core.generation.conditions import checked_latents, condition_for
from ldlm_core.generation.guides import AnyGuide, Guide, Probe
from ldlm_core.generation.infilling import infill
from ldlm_core.generation.model import MOST_SENTENCES, Sampling, Step, TextModel, sentence_seeds
from ldlm_core.generation.wording import Wording
from ldlm_core.runtime import storage
from ldlm_core.runtime.pretrained import Pretrained, find_model
from ldlm_core.runtime.progress import log


class Options(TypedDict, total=False):
    """What every way of generating takes. One that is unset, or None, is the run's own."""

    label: str | None
    level: float | None  # between the two labels of a two-class model: 0 is the first, 1 the second
    guidance: float | None
    sampling_steps: int | None
    decoding: str | None
    temperature: float | None  # these two make a greedy or beam run sample its words
    top_p: float | None
    guides: Iterable[AnyGuide] | None


class Run:
    """A trained model, and one scoring of it. Made by `run_experiment` and `load_run`."""

    def __init__(
        self, path: Path, scoring_path: Path, config: Config, trust_code: bool = False
    ) -> None:
        self.path, self.scoring_path, self.config = path, scoring_path, config
        self._record, self._trust_code = storage.read_record(path / CONFIG), trust_code

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._record["labels"])

    @property
    def controls(self) -> frozenset[str]:
        return frozenset({"guides"} if self.config.has_writer else {"infill", "length"})

    @property
    def history(self) -> pd.DataFrame:
        return pd.DataFrame(stored_history(self.path, self.config.steps))

    @property
    def result(self) -> dict[str, Any]:
        _ = self._is_outdated
        return storage.read_record(self._scored(RESULT))

    @property
    def metrics(self) -> dict[str, Any]:
        return self.result["metrics"]

    @property
    def scores(self) -> pd.DataFrame:
        _ = self._is_outdated
        return stored_scores(self._scored(SCORES).parent)

    @property
    def samples(self) -> pd.DataFrame:
        return pd.DataFrame(stored_samples(self._scored(SAMPLES).parent))

    def corpus(self) -> Corpus | None:
        """The text that it was trained on, if this machine still has it unchanged."""
        # An early config.json lacks the fingerprint, and an unscored run has no result.
        record = self._latest_record.get("provenance", self._record)
        return find_training_corpus(self.config, record.get("data_fingerprint", ""))

    def generate(
        self,
        n: int = 1,
        *,
        prompt: str | None = None,
        keywords: Iterable[str] | None = None,
        length: int | None = None,
        seed: int = 0,
        callback: Callable[[Step], object] | None = None,
        **options: Unpack[Options],
    ) -> list[str]:
        """n sentences, which go on from `prompt` and have all of the `keywords`.

        `length` is the latent's, in tokens, with its start and end marks. `callback` sees each of
        the sampler's steps, one batch of sentences after another.
        """
        (condition, sampling), wording = (
            self._read_options(options),
            Wording.checked(prompt, keywords),
        )
        if not (callback is None or callable(callback)):
            raise InputError(f"callback={callback!r} can't be used. Give a function of one step.")
        asked: dict[str, Any] = {"length": length, "callback": callback, "guides": condition.guides}
        if wording and not self.config.has_writer:
            if callback:
                raise InputError("callback can't watch a prompt or keywords on token latents.")
            return self.infill(wording.as_template(), n, length=length, seed=seed, **options)
        if wording:
            asked["decode"] = partial(self._model.space.decode, **vars(wording))
        label, level = options.get("label"), options.get("level")
        return self._model.generate(n, label, seed, sampling, level=level, **asked).texts

    def fit_guide(self, texts: Iterable[str], labels: Iterable[Any]) -> Probe:
        """A classifier of these sentences' vectors, whose `toward(label)` is a guide."""
        probe = guides.fit_guide(self._model.space, checked_texts(texts), labels)
        log.info("The guide is right on %.0f%% of held-out examples.", 100 * probe.accuracy)
        return probe

    def guide_like(self, text: str, weight: float = guides.EXAMPLE_WEIGHT) -> Guide:
        """A guide toward the meaning of one sentence."""
        space = guides.sentence_space(self._model.space, "guide_like")
        return guides.like(space, editing.whole_sentence(space, "text", text), weight)

    def encode(self, texts: Iterable[str]) -> list[Tensor]:
        """Each sentence's normalised latent: [length, width], on the CPU."""
        return self._model.encode(editing.whole_sentences(self._model.space, texts))

    def decode(
        self, latents: Iterable[Tensor], *, decoding: str | None = None, seed: int = 0
    ) -> list[str]:
        """The sentence of each normalised latent. `seed` is for a `decoding` that samples."""
        _, sampling = self._read_options({"decoding": decoding})
        own = checked_latents(latents, self._model.space)
        return self._model.decode(own, sentence_seeds(seed, len(own)), sampling.strategy)

    def infill(
        self,
        template: str,
        n: int = 1,
        *,
        length: int | None = None,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """n ways to fill the gaps of a template such as "The film is ___ but ___."."""
        condition, sampling = self._read_options(options)
        require_count("n", n, most=MOST_SENTENCES)
        return infill(self._model, [template] * n, condition, seed, sampling, length)

    def rewrite(
        self,
        text: str | Iterable[str],
        n: int = 1,
        *,
        strength: float = editing.STRENGTH,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """n variations of a sentence, or of each in a list. At strength 0 it is only encoded and
        decoded; at 1 only its latent's length is left."""
        condition, sampling = self._read_options(options)
        return editing.rewrite(self._model, text, n, strength, condition, seed, sampling)

    def interpolate(
        self,
        start: str,
        end: str,
        n: int = 5,
        *,
        strength: float = editing.STRENGTH,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> list[str]:
        """n sentences at even steps from `start` to `end`, both included."""
        condition, sampling = self._read_options(options)
        return editing.interpolate(
            self._model, (start, end), n, strength, condition, seed, sampling
        )

    def trajectory(
        self, *, length: int | None = None, seed: int = 0, **options: Unpack[Options]
    ) -> list[str]:
        """The seed's first sentence as it comes out of noise: the text of each step's estimate."""
        condition, sampling = self._read_options(options)
        return self._model.trajectory(condition, seed, sampling, length)

    def _read_options(self, options: Options) -> tuple[Condition, Sampling]:
        if unknown := options.keys() - Options.__optional_keys__:
            name = min(unknown)
            raise TypeError(
                f"There is no option {name!r}.{did_you_mean(name, Options.__optional_keys__)}"
            )
        given = {k: v for k, v in options.items() if k in Config.model_fields and v is not None}
        config = self.config.replace(**given)
        if given.keys() & {"temperature", "top_p"} and not config.samples_words:
            if "decoding" in given:
                raise InputError(
                    f"decoding={config.decoding!r} draws no words, so temperature and top_p can't "
                    "be used. Leave them out, or set decoding='sample'."
                )
            config = config.replace(decoding="sample")
        label, level = options.get("label"), options.get("level")
        condition = condition_for(self.labels, label, level, config.guidance)
        if (steering := options.get("guides")) is not None:
            condition = replace(
                condition, guides=guides.checked_guides(self._model.space, steering)
            )
        return condition, config.pick(Sampling)

    @cached_property
    def _model(self) -> TextModel:
        config = self.config
        self._check_own_code()
        tensors, _ = read_weights(self.path)
        models = {k: self._as_trained(k) for k in SPACE_MODELS if getattr(config, k) != "none"}
        updates = dict(encoder_updates(tensors))
        if config.tune_decoder:
            updates |= read_decoder(self._scored(DECODER).parent)[0]
        space = new_space(config, models, self._latest_record.get("spaced_marks", ()), updates)
        return text_model(config, self.labels, tensors, space)

    def _as_trained(self, setting: str) -> Pretrained:
        name, revision = getattr(self.config, setting), self._record[f"{setting}_revision"]
        model = find_model(setting, name, revision)
        if model.revision != revision:
            raise InputError(
                f"{name} is not the model that this run was trained with: its files differ. Give "
                f"the original's folder, as load_run(path, {setting}=folder)."
            )
        return model

    def _check_own_code(self) -> None:
        """Nothing that the folder names is looked for, let alone imported, before this."""
        needed = self.config.replace(extra_metrics=())
        if (named := own_parts(needed)) and not self._trust_code:
            raise InputError(
                f"This run needs {' and '.join(named)}, and importing a module runs its code. If "
                "you trust that code, open the run with trust_code=True."
            )
        for name, digest in source_digests(needed).items():
            if self._latest_record.get("own_code", {}).get(name) != digest:
                log.warning("%s has been edited since this run, whose sentences may differ.", name)

    @property
    def _latest_record(self) -> dict[str, Any]:
        return (
            storage.read_record(self._scored(RESULT))
            if is_scored(self.scoring_path)
            else self._record
        )

    @cached_property
    def _is_outdated(self) -> bool:
        """Said once, when a score is first asked for."""
        result = storage.read_record(self._scored(RESULT))
        if outdated := scoring_version(result) < SCORING_VERSION:
            log.warning(
                "The scores in %s are OUTDATED: they are from before samples and real text were "
                "given the same spacing, and on a pre-tokenised corpus they are wrong. Run the "
                "experiment again to correct them; the trained model is reused.",
                self.scoring_path,
            )
        return outdated

    def _scored(self, file: str) -> Path:
        if not is_scored(self.scoring_path):
            raise InputError(
                f"{self.scoring_path} holds no finished scoring. Run the experiment again to "
                "finish it; the trained model is reused."
            )
        return self.scoring_path / file


def load_run(
    path: str | PathLike[str],
    *,
    device: str = "auto",
    encoder: str | PathLike[str] | None = None,
    writer: str | PathLike[str] | None = None,
    trust_code: bool = False,
) -> Run:
    """Open a run folder, or one of the scoring folders in it.

    A run folder opens the scoring that was last run in it. `encoder` and `writer` are for a
    model that was a folder and has since moved. A run with parts of its maker's own generates only
    with `trust_code`, which lets it import the modules that it names.
    """
    folder = Path(path).expanduser().absolute()
    is_scoring = is_scored(folder) and (folder.parent / CONFIG).is_file()
    home = folder.parent if is_scoring else folder
    if not (home / CONFIG).is_file():
        raise InputError(f"{folder} is not a run folder. Name the one that holds {CONFIG}.")
    record = storage.read_record(home / CONFIG)
    if not (home / WEIGHTS).is_file():
        raise InputError(f"{home} has not finished training. Run its experiment again to resume.")
    scoring = folder if is_scoring else home / (latest_scoring(home) or record["scoring_key"])
    settings = _scored_with(scoring, record["config"]) if is_scored(scoring) else record["config"]
    trained_with = record["config"]  # unlike a result, it keeps the paths of a user's files
    here = {"device": device, "encoder": encoder or trained_with["encoder"]}
    here["writer"] = writer or trained_with.get("writer")
    here |= {name: trained_with.get(name) for name in ("dataset", "init_from")}
    return Run(home, scoring, Config(**stored_settings(settings) | here), trust_code is True)


def _scored_with(scoring: Path, trained_with: Mapping[str, Any]) -> dict[str, Any]:
    """A result knows a model's folder only by its name, which the Hub may have too."""
    result, sources = stored_result(scoring), scoring / SOURCES
    paths = storage.read_record(sources)["models"] if sources.exists() else trained_with
    settings = dict(result["config"])
    for setting in (setting for setting in MODELS if is_own_folder(result, setting)):
        path = Path(paths.get(setting, ""))
        is_known = path.is_absolute() and (sources.exists() or path.name == settings[setting])
        settings[setting] = str(path) if is_known else f"./{settings[setting]}"
    return settings
