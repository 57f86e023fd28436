"""Paired corpora. The toy task gives a source's two words, and wants the sentence with them."""

import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import Config, InputError, load_corpus, load_run, storage
from ldlm_core.data.builtin import demo_corpus
from ldlm_core.data.facts import SOURCE_PHRASES
from ldlm_core.evaluation.references import references_by_source, target_scores
from ldlm_core.models.pairs import agreement, chrf, shortened
from ldlm_core.study.cli import main
from ldlm_core.study.collect import collect
from ldlm_core.study.experiment.checks import with_readable_sources


def pairs():
    texts = demo_corpus().train["text"].drop_duplicates()
    sources = [" ".join(sorted(re.findall(r"\w+", text), key=len)[-3:]) for text in texts]
    return pd.DataFrame({"source": sources, "target": texts.tolist()})


@pytest.fixture(scope="session")
def pairs_file(made_once):
    return made_once("pairs", lambda to: pairs().to_csv(to / "p.csv", index=False)) / "p.csv"


@pytest.fixture(scope="session", params=["sentence", "tokens"])
def paired_run(request, config, sentence_run, pairs_file, shared_run):
    tokens = {"denoiser": "compact", "optimiser": "muon", "dropout": 0, "learning_rate": 1e-2}
    own = config.replace(**tokens, steps=300, train_limit=0, sampling_steps=8, guidance=1.5)
    if request.param == "sentence":
        own = sentence_run.config.replace(writer_steps=400, gaussian_floor=False, vector_size=4)
    own = own.replace(dataset=pairs_file, sampling_repeats=2, samples=10)
    return shared_run(f"paired-{request.param}", own)


@pytest.mark.parametrize("names", [("Source", "Target"), ("src", "trg"), ("input", "output")])
def test_pairs_are_found_and_a_source_stays_in_one_split(tmp_path, names):
    pairs().set_axis(names, axis=1).to_csv(tmp_path / "p.csv", index=False)
    splits = load_corpus(tmp_path / "p.csv").splits.values()
    assert sum(split["source"].nunique() for split in splits) == pairs()["source"].nunique()
    found = pd.concat(splits)[["source", "text"]].to_numpy().tolist()
    assert sorted(found) == sorted(pairs().to_numpy().tolist())


def test_parallel_files_are_read_line_by_line(tmp_path):
    for name, lines in zip(("src", "trg"), pairs().to_numpy().T, strict=True):
        (tmp_path / f"train_{name}.txt").write_text("\n".join(lines))
    found = pd.concat(load_corpus(tmp_path).splits.values())[["source", "text"]]
    assert sorted(found.to_numpy().tolist()) == sorted(pairs().to_numpy().tolist())
    (tmp_path / "train_src.txt").write_text("\n".join(pairs()["source"][1:]))
    with pytest.raises(InputError, match="make them equal"):
        load_corpus(tmp_path)


def test_a_row_without_a_source_is_refused(tmp_path):
    table = pairs()
    table.loc[7, "source"] = ""
    table.to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match="line 9"):
        load_corpus(tmp_path / "p.csv")


def test_word_embeddings_refuse_pairs():
    with pytest.raises(InputError, match="paired corpus can't be trained on with latent='words'"):
        Config(preset="words", dataset="e2e", source_column="mr")


def test_a_model_follows_its_source(paired_run):
    bleu = paired_run.scores.query("metric == 'reference_bleu'").groupby("variant")["value"].mean()
    assert bleu["model"] > bleu["shuffled_sources"] + 5
    assert {"chrf", "rouge_l", "draft_bleu"} <= paired_run.metrics.keys()


def test_each_source_gets_n_outputs_and_a_bad_one_is_refused(paired_run, tmp_path):
    run = load_run(paired_run.save_pretrained(tmp_path / "model"), device="cpu")
    sources = pairs()["source"][:3].tolist()
    texts = run.generate(2, source=sources, candidates=3)
    assert len(texts) == 6 and texts[:2] == paired_run.generate(2, source=sources[0], candidates=3)
    assert run.generate(source=sources[0], prompt="The")[0].startswith("The")
    for source, cause in {None: "Give source", "": "one sentence", "film " * 99: "limit"}.items():
        with pytest.raises(InputError, match=cause):
            run.generate(source=source)


def test_an_unpaired_model_refuses_a_source(finished_run):
    with pytest.raises(InputError, match="trained without sources"):
        finished_run.generate(source="film")


def test_the_draft_that_others_agree_with_is_kept():
    drafts = [
        "Aromi is a cheap pub .",
        "Aromi is a cheap pub by the river .",
        "It is by the river .",
    ]
    assert max(scores := agreement(drafts)) == scores[1] > scores[0]


@given(st.text("ab cé.", max_size=12), st.text("Ab cé.", max_size=12))
def test_chrf_is_sacrebleus(text, reference):
    theirs = sacrebleu.CHRF(lowercase=True).sentence_score(text, [reference]).score
    assert 100 * chrf(text, reference) == pytest.approx(theirs)


def test_a_record_is_shortened_and_other_text_is_not():
    record = "near[Avalon], name[The Mill], familyFriendly[no], priceRange[{0}]"
    assert shortened(record, SOURCE_PHRASES) == "The Mill, price {0}, not for families, near Avalon"
    for other in ("name[The Mill], colour[red]", "See name[The Mill]"):
        assert shortened(other, SOURCE_PHRASES) == other
    assert shortened(record, {}) == record


def test_an_export_of_pairs_opens_in_the_library(paired_run, tmp_path):
    model = type(paired_run.model).from_pretrained(paired_run.save_pretrained(tmp_path / "model"))
    assert model.parts.source_phrases == SOURCE_PHRASES
    sources = pairs()["source"][:3].tolist()
    assert model.generate(source=sources) == paired_run.generate(source=sources)
    with pytest.raises(InputError, match="takes one text"):
        model.rewrite("We loved this film.", source=sources)


def test_the_e2e_systems_get_their_published_scores(real_data):
    asked = references_by_source(load_corpus("e2e", source_column="mr").test)
    scores = {}
    for file in (storage.data_dir() / "e2e-systems").iterdir():
        outputs = pd.read_csv(file, sep="\t", index_col="MR")["output"][asked["source"]]
        scores[file.stem] = target_scores(
            outputs.tolist(), asked["references"].tolist(), asked["source"].tolist(), "e2e"
        )
    assert len(asked) == 630
    assert scores["tgen"]["reference_bleu"] == pytest.approx(65.93, abs=0.01)
    assert sorted(scores, key=lambda k: scores[k]["slot_error_rate"]) == ["tuda", "slug", "tgen"]


def test_a_file_of_pairs_is_answered_by_its_sources_and_then_scored(paired_run, tmp_path, capfd):
    rows = paired_run.corpus().test.drop_duplicates("source")[["source", "text"]].head(10)
    rows.to_csv(given := tmp_path / "in.csv", index=False)
    run, output = str(paired_run.scoring_path), str(tmp_path / "out.csv")
    assert main(["generate", run, "-n", "1", "-i", str(given), "-o", output]) == 0
    assert pd.read_csv(output)["source"].tolist() == rows["source"].tolist()
    assert main(["score", output, "--dataset", run, "--oracle", "none", "--judge", "none"]) == 0
    assert re.search("chrF: .*copying the input gets", capfd.readouterr().out)
    assert main(["generate", run]) == 2 and "Give --source" in capfd.readouterr().err


def test_a_record_withholds_test_targets_and_sources(paired_run, tmp_path):
    shutil.copytree(paired_run.path, tmp_path / "run")
    scoring, test = tmp_path / "run" / paired_run.scoring_path.name, paired_run.corpus().test
    lines = storage.read_lines(scoring / "samples.jsonl")
    copies = [
        line | {"text": test[k][0]} for line, k in zip(lines, ("text", "source"), strict=False)
    ]
    storage.write_lines(scoring / "samples.jsonl", [*copies, *lines[2:]])
    (record,) = collect([scoring], tmp_path / "results")
    assert [line["text"] for line in storage.read_lines(record / "samples.jsonl")[:2]] == [None] * 2


def test_the_number_of_drafts_is_checked_before_they_are_listed(paired_run):
    with pytest.raises(InputError, match="n × candidates"):
        paired_run.generate(10**6, source="film", candidates=1000)


def test_a_few_long_sources_are_dropped_and_counted(paired_run, caplog):
    corpus = paired_run.corpus()
    train = corpus.train.assign(source=["film " * 99, *corpus.train["source"][1:]])
    kept = with_readable_sources(replace(corpus, train=train), paired_run.model)
    assert kept.train.index.tolist() == train.index[1:].tolist() and "1 of" in caplog.text
