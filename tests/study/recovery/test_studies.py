import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from matplotlib.figure import Figure

from ldlm_core import InputError, storage
from ldlm_core.data import demo_label
from ldlm_core.models.loop import TrainingLoop
from ldlm_core.study.recovery.codec import SentenceCodec
from ldlm_core.study.recovery.decoders import TransformerDecoder
from notebooks.helpers.recovery import report
from notebooks.helpers.recovery.lstm import Training, trained_model
from notebooks.helpers.recovery.probes import class_direction
from notebooks.helpers.recovery.sweep import Results, Sweep, Trial, held_out, plan

ROOT = Path(__file__).parents[3]
TRAINING = {"width": 16, "corpora": ["demo"], "vocabulary": 400, "train_steps": 20}
SMALL = {"model": "lstm", "dataset": "demo", "sentences": 3, "steps": 3, **TRAINING}
SMALL |= {"tokens": [1, 8], "max_tokens": 12}


class StoppedError(Exception):
    pass


def stop_at_call(monkeypatch, owner, name, number):
    """Returns the list of calls, which grows."""
    calls, original = [], getattr(owner, name)

    def counted(*arguments):
        calls.append(arguments)
        if len(calls) == number:
            raise StoppedError
        return original(*arguments)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_stopped_training_ends_where_unbroken_training_does(
    demo, vocabulary, cpu, monkeypatch, tmp_path
):
    arguments = Training(**TRAINING, train_rate=0.03), [demo], vocabulary, cpu
    unbroken, facts = trained_model(*arguments)
    assert facts["validation_perplexity"] < len(vocabulary) / 3
    monkeypatch.setenv("LDLM_CACHE_DIR", str(tmp_path / "another"))
    steps = stop_at_call(monkeypatch, TrainingLoop, "step", 11)
    with pytest.raises(StoppedError):
        trained_model(*arguments)
    for _ in range(2):
        resumed, _ = trained_model(*arguments)
    assert len(steps) == 21
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


def test_a_stopped_sweep_keeps_its_cells_and_resumes(cpu, demo, tmp_path, monkeypatch):
    (study,) = plan(SMALL, {"starts": {"vary": {"seed": [0, 1, 2]}}})
    folder = tmp_path / "recovery"
    cells = stop_at_call(monkeypatch, Sweep, "_measure", 3)
    with pytest.raises(StoppedError):
        Sweep([study], cpu).run(study, folder)
    stopped = Results.read(folder, "starts")
    assert (len(stopped.cells), stopped.planned) == (2, 3)
    results = Sweep([study], cpu).run(study, folder)
    assert [cell.seed for _, cell in cells] == [0, 1, 2, 2]
    pd.testing.assert_frame_equal(Results.read(folder, "starts").scores, results.scores)
    assert report.randomness_table(results).loc["seed", "Repeats"] == 3
    stored = "".join(file.read_text() for file in folder.iterdir())
    assert not any(text in stored for text in demo.test["text"])


def test_held_out_sentences_are_unseen_distinct_and_of_the_length(demo, lstm):
    test = pd.concat([demo.train[:50], demo.test[:50], demo.test[:50]], ignore_index=True)
    corpus = type(demo)("leaky", demo.train, demo.validation, test)
    drawn = held_out(corpus, Trial(tokens=(6, 8)), lstm)["text"]
    fitting = [text for text in demo.test["text"][:50] if 7 <= len(lstm.tokenize([text])[0]) <= 9]
    assert fitting and sorted(drawn) == sorted(fitting)
    assert drawn.tolist() == test["text"][drawn.index].tolist()


def test_cases_are_crossed_with_varied_values():
    given = {"cases": [{"optimiser": "cg"}, {"steps": 9}], "vary": {"seed": [1, 2]}}
    (study,) = plan({"steps": 5}, {"skipped": {}, "both": given}, only="both")
    assert study.varied == ["optimiser", "steps", "seed"]
    settings = [(cell.optimiser, cell.steps, cell.seed) for cell in study.cells]
    assert settings == [("cg", 5, 1), ("cg", 5, 2), ("adam", 9, 1), ("adam", 9, 2)]


@pytest.mark.parametrize(
    ("studies", "only", "message"),
    [
        ({}, "", "It needs cells"),
        ({"length": {}}, "lenght", "Did you mean 'length'"),
        ({"../up": {}}, "", "can't name a folder or file"),
        ({"a": {"vary": {"seed": 3}}}, "", "a list of values"),
        ({"a": {"vary": {"widht": [8]}}}, "", "Did you mean 'width'"),
        ({"a": {"layer": 1}}, "", "layer has no effect"),
        ({"a": {"tokens": [9, 3]}}, "", "the fewest and then the most"),
        ({"a": {}, "b": {"dimension": 100}}, "", "use 64 or 128"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(studies, only, message, cpu):
    with pytest.raises(InputError, match=message):
        Sweep(plan(SMALL, studies, only), cpu)
    assert not storage.cache_dir().exists()


@pytest.mark.parametrize(("name", "cells"), [("lstm", 82), ("gpt2", 14), ("paper", 80)])
def test_the_ready_sweeps_can_be_planned(name, cells):
    given = yaml.safe_load((ROOT / f"params/recovery-{name}.yaml").read_text())
    assert sum(len(study.cells) for study in plan(**given)) == cells


def test_tables_on_a_worked_example():
    model = {"language_model": {"state_size": 8}, "seconds": 1}
    cells = [{"settings": {"dimension": size}, **model} for size in (4, 8)]
    scores = pd.DataFrame({"cell": [0] * 10 + [1] * 10, "exact_match": [0.0, 1.0] * 5 + [1.0] * 10})
    scores = scores.assign(prefix_match=0.5, bleu=50.0, evaluations=2, words=3, tokens=4)
    results = Results("worked", ["dimension"], 2, cells, scores)
    table = report.study_table(results)
    assert table["Exact match ↑"].tolist() == ["0.50 (0.20 to 0.80)", "1.00 (1.00 to 1.00)"]
    assert table["Whole sentences ↑"].tolist() == ["5/10 (0.24 to 0.76)", "10/10 (0.72 to 1.00)"]
    assert report.effective_dimension_table(results).iloc[0, 0] == "8"


def test_the_effective_dimension_is_the_least_above_the_threshold():
    curve = {512: 0.95, 128: 0.8, 256: 0.81, 1024: 0.7}
    assert (report.effective_dimension(curve, 0.8), report.effective_dimension(curve, 0.99)) == (
        256,
        None,
    )


def test_a_direction_points_to_its_class_at_the_vectors_spread():
    vectors = torch.tensor([[2.0, 1], [2, -1], [-2, 1], [-2, -1]])  # variances of 4 and 1
    direction = class_direction(vectors, np.array([True, True, False, False]))
    torch.testing.assert_close(direction, torch.tensor([5**0.5, 0]))


def test_the_sweep_notebook_shows_each_study(run_cells, displayed, tmp_path, gpt2_folder):
    trial = {name: SMALL[name] for name in SMALL if name not in TRAINING}
    studies = {
        "sizes": {**TRAINING, "vary": {"shuffled": [False, True], "dimension": [16, 128]}},
        "layers": {"model": gpt2_folder, "vary": {"layer": [0, 2]}},
        "alone": {"model": gpt2_folder},
    }
    run_cells("recovery_sweep", base=trial, cells=studies)
    assert sum(isinstance(shown, Figure) for shown in displayed) == 3
    assert gpt2_folder not in (tmp_path / "recovery/layers.json").read_text()
    sizes, alone = (Results.read(tmp_path / "recovery", name) for name in ("sizes", "alone"))
    assert alone.cells[0]["settings"]["layer"] == 2
    assert (True, 64) in report.effective_dimension_table(sizes).index
    assert report.language_model_table(sizes, alone).loc[16, "Training sentences"] == "1,600"


def test_the_sentence_notebook_recovers_its_texts(run_cells, gpt2_folder):
    namespace = run_cells("recover_sentences", model=gpt2_folder, layer=1, texts=["We loved"])
    assert namespace["recovered"]["recovered"].tolist() == ["We loved"]


@pytest.fixture
def known_space(monkeypatch):
    """Vectors whose first coordinate is the sentiment. One decodes to the nearest sentence seen."""
    seen, random = {}, torch.Generator().manual_seed(0)

    def encode(_, texts):
        for text in texts:
            sentiment = torch.tensor([3.0 if demo_label(text) == "positive" else -3.0])
            seen.setdefault(text, torch.cat([sentiment, torch.randn(15, generator=random) / 5]))
        return SimpleNamespace(vectors=torch.stack([seen[text] for text in texts]))

    def decode(codec, vectors):
        nearest = torch.cdist(vectors, torch.stack(list(seen.values()))).argmin(1)
        return [[list(seen)[row], codec.decoder.end] for row in nearest]

    monkeypatch.setattr(SentenceCodec, "encode", encode)
    monkeypatch.setattr(SentenceCodec, "decode", decode)
    monkeypatch.setattr(TransformerDecoder, "detokenize", lambda _, found: [s[0] for s in found])


def test_the_probes_find_what_a_known_space_holds(known_space, run_cells, tiny, gpt2_folder, demo):
    models = {"model": gpt2_folder, "encoder": tiny["bart"], "classifier": tiny["classifier"]}
    sizes = {"sentences": 8, "direction_sentences": 40, "strengths": [2], "noise_levels": [30]}
    pairs = [["We loved", "Critics hated"]]
    namespace = run_cells("recovery_probes", dataset="demo", pairs=pairs, **models, **sizes)
    records = {name: namespace[name] for name in ("interpolation", "sentiment", "noise")}
    first, *_, last = records["interpolation"]["points"]
    assert (first["copies"], last["copies"], last["ended"], last["bleu"]) == (4, 4, 4, 100)
    unmoved, moved, _ = (point["flipped"] for point in records["sentiment"]["points"])
    assert unmoved <= 1 and moved >= 7  # the tiny classifier errs now and then
    assert records["sentiment"]["auc"]["sentiment"] == 1
    clean, drowned = ([p["whole"] for p in records["noise"]["points"][i::2]] for i in (0, 1))
    assert min(clean) >= 7 and max(drowned) <= 2
    assert not any(text in json.dumps(records) for text in [*demo.test["text"], *models.values()])
    assert records["interpolation"]["examples"][-1]["text"] == "Critics hated"
    control = run_cells("recovery_probes", dataset="demo", shuffled=True, **models, **sizes)
    plain, shuffled = (own["probes"]._texts for own in (namespace, control))
    assert plain != shuffled
    assert all(len(a.split()) == len(b.split()) for a, b in zip(plain, shuffled, strict=True))
