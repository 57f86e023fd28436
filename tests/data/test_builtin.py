import functools
import hashlib
import http.server
import threading

import pandas as pd
import pytest

from ldlm_core import Config, InputError, load_corpus, storage
from ldlm_core.data import builtin, demo_label
from ldlm_core.study.experiment.corpora import load_training_corpus

CSV = b'mr,ref\nx,"A  pub\nby the river."\ny,NA\n'


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A loopback server with small stand-ins for both data sets. Yields the folder it serves."""
    root = tmp_path / "served"
    sst = pd.DataFrame({"sentence": ["It is n't bad .", "Dull , dull ."], "label": [0.5, 0.49]})
    for split, file in builtin.E2E_FILES.items():
        (root / split).mkdir(parents=True)
        (root / file).write_bytes(CSV)
        sst.to_parquet(root / split / "0000.parquet")
        monkeypatch.setitem(builtin.E2E_SHA256, split, hashlib.sha256(CSV).hexdigest())
        monkeypatch.setitem(builtin.SST_COUNTS, split, (2, 1))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("E2E_URL", "SST_URL"):
            monkeypatch.setattr(builtin, name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("LDLM_DATA_DIR", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root
        server.shutdown()


def test_e2e_downloads_once(served):
    assert load_corpus("e2e").train["text"].tolist() == ["A pub by the river.", "NA"]
    (served / "trainset.csv").unlink()
    assert load_corpus("auto").name == "e2e"


def test_sst_is_detokenised_and_labelled(served):
    assert load_corpus("sst").test.to_dict("list") == {
        "text": ["It isn't bad.", "Dull, dull."],
        "label": ["positive", "negative"],
    }


@pytest.mark.parametrize(("name", "file"), [("e2e", "trainset.csv"), ("sst", "train/0000.parquet")])
def test_a_damaged_download_is_not_kept(served, tmp_path, name, file):
    whole = (served / file).read_bytes()
    (served / file).write_bytes(whole[:-5])
    with pytest.raises(InputError, match=r"damaged|can't be downloaded"):
        load_corpus(name)
    assert not list((tmp_path / "data").rglob("*train*"))
    (served / file).write_bytes(whole)
    assert len(load_corpus(name).train) == 2


def test_only_auto_falls_back_and_it_says_so(served, caplog):
    (served / "trainset.csv").unlink()
    with pytest.raises(InputError, match="LDLM_DATA_DIR"):
        load_corpus("e2e")
    assert load_corpus("auto").name == "demo"
    assert "SYNTHETIC" in caplog.text


def test_damage_on_disk_is_an_error_even_for_auto(served, tmp_path):
    load_corpus("e2e")
    (tmp_path / "data/e2e/devset.csv").write_text("mr,ref\n")
    with pytest.raises(InputError, match=r"devset.csv is damaged"):
        load_corpus("auto")


@pytest.mark.parametrize(
    ("name", "sizes"), [("e2e", [42_061, 4_672, 4_693]), ("sst", [8_544, 1_101, 2_210])]
)
def test_the_real_splits_have_their_published_sizes(real_data, name, sizes):
    assert [len(split) for split in load_corpus(name).splits.values()] == sizes


def test_every_sentence_is_distinct_and_has_its_label(demo):
    rows = pd.concat(demo.splits.values())
    assert rows["text"].is_unique
    assert rows["text"].map(demo_label).tolist() == rows["label"].tolist()
    assert demo.synthetic
    assert demo.labels == ("negative", "positive")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("We loved this witty film.", "positive"),
        ("The story was very dull and bland.", "negative"),
        ("We loved this dull film.", None),
        ("We loved this witty film", None),
        ("We loved this witty film. ", None),
        ("", None),
    ],
)
def test_the_check_is_exact(text, label):
    assert demo_label(text) == label


def test_an_unknown_corpus_is_refused():
    with pytest.raises(InputError, match="Did you mean 'sst'"):
        load_corpus("sst2")


def test_e2e_holds_out_whole_meaning_representations(real_data):
    table = pd.read_csv(storage.data_dir() / "e2e/trainset.csv")
    corpus = load_corpus("e2e")
    unseen = load_training_corpus(Config(dataset="e2e", hold_out=True))
    assert 0.08 < len(corpus.held_out) / len(corpus.train) < 0.12
    assert not set(unseen.train["text"]) & set(unseen.held_out["text"])
    alone = ~corpus.train["text"].duplicated(keep=False)  # a few sentences serve two meanings
    held, kept = (
        set(table["mr"][alone & corpus.train["text"].isin(s["text"])])
        for s in (corpus.held_out, unseen.train)
    )
    assert len(held) > 400 and not held & kept
