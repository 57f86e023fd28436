"""Starting from another run's weights, and watching a training."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ldlm_core import InputError, storage
from ldlm_core.models.finetune import under
from ldlm_core.study import display
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.experiment.pipeline import Experiment
from ldlm_core.study.experiment.run import read_weights


def trained(config, watcher=None):
    (experiment := Experiment(config)).train(watcher)
    return experiment.path


def weights(folder):
    return under("denoiser.", read_weights(folder)[0])


def test_a_child_starts_from_its_parent_and_leaves_it_untouched(config, finished_run):
    def files():
        return {p: p.read_bytes() for p in finished_run.path.rglob("*") if p.is_file()}

    before, still = files(), config.replace(steps=1, learning_rate=1e-12)
    child = trained(still.replace(init_from=finished_run.path))
    torch.testing.assert_close(weights(child), weights(finished_run.path))
    assert files() == before
    others = (still, still.replace(init_from=child))
    assert child not in {scoring_folder(other).parent for other in others}


def test_a_corpus_with_other_labels_keeps_the_other_weights(config, finished_run, caplog):
    still = config.replace(steps=1, learning_rate=1e-12, class_conditioning=False)
    child = weights(trained(still.replace(init_from=finished_run.path)))
    torch.testing.assert_close(child, {name: weights(finished_run.path)[name] for name in child})
    assert "other labels" in caplog.text


def test_a_parent_that_doesnt_fit_is_refused_by_what_differs(config, finished_run, tiny):
    with pytest.raises(InputError, match=r"has dim=64, not 128; encoder="):
        Experiment(config.replace(init_from=finished_run.path, dim=128, encoder=tiny["t5"]))
    with pytest.raises(InputError, match=r"init_from can't be used.*not a run folder"):
        Experiment(config.replace(init_from="absent"))


def test_watching_changes_no_weight(config, finished_run, monkeypatch, caplog):
    class Place(list):
        update = list.append

    places = []
    monkeypatch.setenv("JPY_SESSION_NAME", "in a browser")
    monkeypatch.setattr(
        display, "display", lambda view, **_: places.append(Place([view])) or places[-1]
    )
    folder = trained(config.replace(tensorboard=True), display.LiveTraining(config))
    assert folder.name == finished_run.path.name
    torch.testing.assert_close(weights(folder), weights(finished_run.path), atol=0, rtol=0)
    assert [len(place) for place in places] == [10, 10]
    assert places[1][-1].data.count("<li") == 3
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("loss")
    history = storage.read_lines(folder / "history.jsonl")
    assert {e.step: e.value for e in events} == pytest.approx(
        {r["step"]: r["loss"] for r in history}
    )
    assert "ignores its input" not in caplog.text


def test_a_run_that_diverged_says_so_in_its_result(config, caplog):
    run = Experiment(config.replace(learning_rate=30, steps=3, warmup_steps=0)).score()
    assert run.result["failure"] == "diverged"
    assert "than an untrained one. Lower learning_rate" in caplog.text
