"""The control tasks on E2E: change one fact, follow a tag sequence, and state three fields."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import spacy
from spacy.tokens import Doc

from ldlm_core import Experiment, InputError, Run
from ldlm_core.data.builtin import e2e_table
from ldlm_core.data.corpus import random_subset
from ldlm_core.data.facts import canonical, contradicts_itself, requested_facts, stated_facts
from ldlm_core.data.text import normalise
from ldlm_core.evaluation.metrics import fraction, repeats_itself
from ldlm_core.evaluation.scorer import METRICS, Task
from ldlm_core.evaluation.scores import MODEL
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.batching import read_in_batches
from ldlm_core.models.vocabulary import split_words
from notebooks.helpers.tasks.e2e_corpus import published_targets

FLUENCY_STEPS = 300  # for which GPT-2 is fine-tuned, to judge fluency
WEIGHT = 2.0  # of a guide toward a required value, which keeps its rivals out of the sentence
THREE = ("name", "food", "near")
_TAGGED_SENTENCES, _GUIDE_SENTENCES = 5000, 6000
_THEIR_FIELDS = {"Type": "eatType", "price": "priceRange", "family friendly": "familyFriendly"}
_FRIENDLY = {"yes": "family friendly", "no": "not family friendly"}

Tags = list[str]
Fact = tuple[str, str]  # a field and its value


class Control:
    """The tasks on one split. On `test` the tags are Diffusion-LM's, and else held-out text's."""

    def __init__(self, experiment: Experiment, split: str, n: int) -> None:
        self._experiment, self._split, self._n = experiment, split, n
        self._real = getattr(experiment.corpus, split)
        self._train = experiment.corpus.train

    def change_a_fact(self, run: Run, **options: Any) -> dict[str, Any]:
        """Ask for another value of one random fact that each description states."""
        table, random = e2e_table(self._split), np.random.default_rng(0)
        probes, rows = self._probes(run), []
        for row in random.permutation(len(table))[: self._n * 3 // 2]:
            source = table["text"][row]
            before = stated_facts(source)
            field = str(
                random.choice(sorted(k for k, values in before.items() if len(values) == 1))
            )
            (old,) = before[field]
            new = str(random.choice([own for own in probes[field].labels if own != old.lower()]))
            (text,) = run.rewrite(source, guides=[probes[field].toward(new)], **options)
            after = stated_facts(text)
            others = [
                before.get(k) == after.get(k) for k in before.keys() | after.keys() if k != field
            ]
            changed = {value.lower() for value in after.get(field, ())} == {new}
            outcome = {"changed": changed, "others": len(others), "kept": sum(others)}
            rows.append({"row": int(row), "field": field, "value": new, **outcome, "text": text})
        done = pd.DataFrame(rows)
        return {
            "changed": float(done["changed"].mean()),
            "others_kept": float(done["kept"].sum() / done["others"].sum()),
            "changed_by_field": done.groupby("field")["changed"].mean().to_dict(),
            **self.quality(done["text"].tolist()),
            "sources_nll": self._nll(table["text"][done["row"]].tolist()),
            "outputs": done[["row", "field", "value", "text"]].to_numpy().tolist(),
        }

    def follow_tags(self, write: Callable[[Tags, int], str]) -> dict[str, Any]:
        """Write a sentence for each tag sequence, with `write(tags, seed)`."""
        targets = [tags for tags, _ in self._targets("target_pos")]
        texts = [write(tags, seed) for seed, tags in enumerate(targets)]
        return {
            "tags_obeyed": self._agreement(texts, targets),
            **self.quality(texts),
            "outputs": texts,
        }

    def tags_and_a_value(self, run: Run, **options: Any) -> dict[str, Any]:
        """Also require a value, which is a keyword and a guide."""
        targets, tagger = self._targets("target_compose_pos_attr"), self.tagger(run)
        probes, texts, present, stated = self._probes(run), [], [], []
        for seed, (tags, (field, value)) in enumerate(targets):
            guides = [tagger.toward(tags), probes[field].toward(canonical(field, value), WEIGHT)]
            keywords = [_FRIENDLY.get(value, value)]
            texts += run.generate(keywords=keywords, guides=guides, seed=seed, **options)
            present.append(keywords[0] in texts[-1])
            stated.append(canonical(field, value) in stated_facts(texts[-1]).get(field, ()))
        return {
            "tags_obeyed": self._agreement(texts, [tags for tags, _ in targets]),
            "value_present": float(np.mean(present)),
            "value_stated": float(np.mean(stated)),
            **self.quality(texts),
            "outputs": [[*fact, text] for (_, fact), text in zip(targets, texts, strict=True)],
        }

    def three_fields(self, run: Run, **options: Any) -> dict[str, Any]:
        """Give the name, food and neighbour of real inputs, each as a keyword and as a guide."""
        table = e2e_table(self._split)
        asked = pd.DataFrame(map(requested_facts, table["mr"]))[list(THREE)].dropna()
        asked = asked.sample(self._n, random_state=0)
        requests = asked.to_numpy().tolist()
        probes, texts = self._probes(run), []
        for seed, values in enumerate(requests):
            guides = [probes[k].toward(own, WEIGHT) for k, own in zip(THREE, values, strict=True)]
            texts += run.generate(keywords=values, guides=guides, seed=seed, **options)
        pairs = list(zip(requests, texts, strict=True))
        return {
            "all_present": float(np.mean([all(k in text for k in own) for own, text in pairs])),
            **self.quality(texts),
            "real_contradictions": fraction(
                contradicts_itself, table["text"][asked.index].tolist()
            ),
            "outputs": [[*own, text] for own, text in pairs],
        }

    def against_real_text(self, texts: Sequence[str]) -> dict[str, Any]:
        """Score unconditional samples by the judge, against as many real sentences."""
        subset, scorer = Subset((0,), len(texts)), self._experiment.scorer
        metrics = {name: METRICS[name] for name in ("judge_mauve", "judge_detector", "copied")}
        task = Task(metrics, MODEL, subset, list(texts), subset.real(scorer.corpus, self._split))
        rows = scorer.score("Scoring", [task])
        return {row["metric"]: row["value"] for row in rows} | self.quality(texts)

    def quality(self, texts: Sequence[str]) -> dict[str, Any]:
        """Measure fluency and faults. `nll_ratio` divides by real held-out text's likelihood."""
        return {
            "n": len(texts),
            "nll": (nll := self._nll(texts)),
            "nll_ratio": nll / self._real_nll,
            "contradictions": fraction(contradicts_itself, texts),
            "repetition": fraction(repeats_itself, texts),
        }

    def tagger(self, run: Run) -> Any:
        """Fit the tag guide to training sentences that spaCy has tagged."""
        return run.fit_tag_guide(*self._tagged_training_text)

    @cached_property
    def _tagged_training_text(self) -> tuple[list[list[str]], list[Tags]]:
        texts = random_subset(self._train, _TAGGED_SENTENCES)["text"].tolist()
        return list(map(split_words, texts)), self._tags_of(texts)

    @cache  # noqa: B019 (a notebook makes one task)
    def _probes(self, run: Run) -> dict[str, Any]:
        """Fit a guide for each field, to training sentences and their meaning representations."""
        table = e2e_table("train").drop_duplicates("text")
        table = random_subset(table[table["text"].isin(self._train["text"])], _GUIDE_SENTENCES)
        facts = pd.DataFrame(map(requested_facts, table["mr"]), table["text"])
        known = ((str(field), values.dropna()) for field, values in facts.items())
        return {field: run.fit_guide(values.index, values) for field, values in known}

    def _targets(self, name: str) -> list[tuple[Tags, Any]]:
        if self._split == "test":
            return [(own["pos"], _fact(own.get("attr"))) for own in published_targets(name)][
                : self._n
            ]
        texts, table = random_subset(self._real, self._n)["text"].tolist(), e2e_table("validation")
        facts = [fact for mr in table["mr"] for fact in requested_facts(mr).items()]
        chosen = np.random.default_rng(0).choice(len(facts), len(texts))
        return list(zip(self._tags_of(texts), (facts[index] for index in chosen), strict=True))

    def _agreement(self, texts: Sequence[str], targets: Sequence[Tags]) -> float:
        pairs = zip(self._tags_of(texts), targets, strict=True)
        return float(np.concatenate([np.equal(found, wanted) for found, wanted in pairs]).mean())

    def _tags_of(self, texts: Sequence[str]) -> list[Tags]:
        """Tag texts as our words divide them, so that a tag's position is the word's."""
        docs = []
        for words in map(split_words, texts):
            spaces = [word.startswith(" ") for word in words[1:]] + [False]
            docs.append(Doc(self._spacy.vocab, [word.strip() for word in words], spaces))
        return [[token.pos_ for token in doc] for doc in self._spacy.pipe(docs)]

    @cached_property
    def _spacy(self) -> Any:
        try:
            return spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer"])
        except OSError:
            raise InputError("The tags need `python -m spacy download en_core_web_sm`.") from None

    @cached_property
    def _real_nll(self) -> float:
        return self._nll(random_subset(self._real, 500)["text"].tolist())

    def _nll(self, texts: Sequence[str]) -> float:
        """Measure the negative log-likelihood for each token, EOS included."""
        judge = self._fluency_judge
        sentences = [
            [judge.start, *ids, judge.end] for ids in judge.token_ids([*map(normalise, texts)])
        ]
        totals = read_in_batches(
            sentences,
            lambda ids, mask: (judge.token_losses(ids) * mask[:, 1:]).sum(1),
            judge.compute,
            "",
        )
        return float(totals.sum() / sum(len(own) - 1 for own in sentences))

    @cached_property
    def _fluency_judge(self) -> Any:
        tuning = {
            "baseline": "gpt2",
            "baseline_steps": FLUENCY_STEPS,
            "precision": "auto",
            "seed": 0,
        }
        baseline = Experiment(self._experiment.config.replace(**tuning)).baseline()
        baseline.fine_tune(seconds=0)
        return baseline


def _fact(words: list[str] | None) -> Fact | None:
    if not words:
        return None
    field, value = " ".join(words).split(" : ")
    return _THEIR_FIELDS.get(field, field), normalise(value)
