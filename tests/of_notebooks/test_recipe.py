import pytest

from ldlm_core import Config, InputError
from ldlm_core.data import Corpus
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.files import read_record
from notebooks.helpers import recipe


def test_a_search_reads_no_test_text_and_resumes(config, tiny, tmp_path, monkeypatch):
    real, splits = Subset.real, set()

    def watched(draw, corpus: Corpus, split, *rest):
        splits.add(split)
        return real(draw, corpus, split, *rest)

    monkeypatch.setattr(Subset, "real", watched)
    trials = {
        "real": {"score": "real"},
        "guided": {"score": "labelled", "guidance": 2, "classifier": tiny["classifier"]},
        "rate": {"score": "baseline_loss", "baseline": tiny["gpt2"], "steps": 2},
    }
    recipe.search(config, trials, 100, tmp_path)
    assert splits == {"train", "validation"}
    assert read_record(tmp_path / "real.json")["memorisation"] == 1
    assert tiny["classifier"] not in (tmp_path / "guided.json").read_text()
    monkeypatch.delattr(recipe, "Experiment")
    recipe.search(config, trials, 100, tmp_path)
    table = recipe.trial_table(tmp_path, [*trials, "not run"])
    assert table.notna().sum(axis=1).tolist() == [7, 8, 2, 0]


def test_a_round_trip_trial_scores_the_models_own_decoder(config, tmp_path):
    # The tiny BART was trained to copy, whereas a token head can't learn to in one step.
    flow = {"model": "flow", "steps": 1}
    trials = {"decoder": {"score": "round_trip"}, "head": {"score": "round_trip", **flow}}
    recipe.search(config, trials, 100, tmp_path)
    exact = [read_record(tmp_path / f"{name}.json")["round_trip_exact"] for name in trials]
    assert exact == [1, 0]
    with pytest.raises(InputError, match="needs latent='tokens'"):
        recipe.search(Config(preset="quick"), {"read": trials["decoder"]}, 100, tmp_path)


def test_a_bad_trial_is_refused_before_any_runs(config, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'schedule'"):
        recipe.search(config, {"good": {}, "bad": {"schedul": "tan"}}, 20, tmp_path)
    assert not list(tmp_path.iterdir())
