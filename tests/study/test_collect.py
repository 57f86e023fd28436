import shutil

import pytest

from ldlm_core import InputError, load_corpus, load_results, storage
from ldlm_core.models.files import read_record, write_record
from ldlm_core.study.cli import main
from ldlm_core.study.collect import collect, collect_trajectories, find_copies
from ldlm_core.study.experiment.records import stored_samples

SECRET = "Marta Kovács was told on Tuesday that her biopsy came back positive ."
HARMLESS = "Nothing here resembles any of them."
RECORD_FILES = {"history.jsonl", "result.json", "samples.jsonl", "scores.csv"}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def edit_record(path, config=(), **fields):
    record = read_record(path)
    write_record(path, record | fields | {"config": record["config"] | dict(config)})


def add_rescoring(folder):
    shutil.copy(folder / "scores.csv", folder / "judged.csv")
    write_record(folder / "judged.json", {"draws": 1})


def texts(record):
    return [row["text"] for row in stored_samples(record)]


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def copy_run(finished_run, tmp_path):
    """Copies the finished run under a new name, and gives its scoring folder."""

    def copy(name):
        scoring = shutil.copytree(finished_run.path, tmp_path / "runs" / name)
        scoring /= finished_run.scoring_path.name
        edit_record(scoring / "result.json", run=name)
        return scoring

    return copy


@pytest.fixture
def private(copy_run, demo, tmp_path):
    """A scoring as if trained on notes.csv, in which two variants have copied a sentence."""
    file, scoring = tmp_path / "notes.csv", copy_run("private")
    demo.train[:300].assign(text=[*demo.train["text"][:299], SECRET]).to_csv(file, index=False)
    corpus = load_corpus(file)
    assert SECRET in set(corpus.train["text"])
    fingerprint = {"data_fingerprint": corpus.fingerprint}
    edit_record(
        scoring.parent / "config.json", {"dataset": str(file), "train_limit": 0}, **fingerprint
    )
    samples = [
        {"text": SECRET, "label": None, "variant": "model", "perplexity": 31.416},
        {"text": HARMLESS, "label": None, "variant": "model", "perplexity": 50.0},
        {"text": SECRET.upper(), "label": "negative", "variant": "baseline", "perplexity": 27.183},
    ]
    storage.write_lines(scoring / "samples.jsonl", samples)
    rows = read_record(scoring / "result.json")["rows"] | {"samples": 3}
    edit_record(scoring / "result.json", {"dataset": "notes"}, rows=rows)
    return scoring


def test_a_built_in_corpus_gives_its_records_unchanged(finished_run, results):
    (record,) = collect([finished_run.path.parent], results, name="mine")
    assert record == results / "runs/mine"
    assert list(record.parent.iterdir()) == [record]
    assert contents(record).keys() == RECORD_FILES
    for name in RECORD_FILES - {"history.jsonl"}:
        assert (record / name).read_bytes() == (finished_run.scoring_path / name).read_bytes()


def test_a_folder_without_finished_runs_is_refused(tmp_path, results):
    with pytest.raises(InputError, match="finished runs"):
        collect([tmp_path], results)


@pytest.mark.parametrize("name", ["..", "a/b", ".hidden"])
def test_a_name_must_be_one_visible_folder(finished_run, results, name):
    with pytest.raises(InputError, match="can't name"):
        collect([finished_run.path], results, name)


def test_another_runs_record_moves_aside_whole(copy_run, results):
    kept = []
    for run in ("first", "second"):
        (record,) = collect([copy_run(run)], results, "mine")
        assert contents(record).keys() == RECORD_FILES
        add_rescoring(record)
        (record / "trajectories.jsonl").touch()
        kept.append(contents(record))
    collect([copy_run("third")], results, "mine")
    assert [contents(results / "replaced" / name) for name in ("mine-1", "mine-2")] == kept
    assert set(load_results(results)["trained_model"]) == {"third"}
    assert set(load_results(results / "replaced")["trained_model"]) == {"first", "second"}


def test_collecting_the_same_run_again_mends_it_and_keeps_its_rescoring(finished_run, results):
    (record,) = collect([finished_run.path], results, "mine")
    add_rescoring(record)
    whole = contents(record)
    (record / "samples.jsonl").write_text("{")
    collect([finished_run.path], results, "mine")
    assert contents(record) == whole
    assert not (results / "replaced").exists()


def test_a_runs_rescorings_are_collected_but_no_other_table(copy_run, results):
    add_rescoring(scoring := copy_run("run"))
    (scoring / "picked.csv").write_text(f"text\n{SECRET}\n")
    (scoring / "picked.json").write_text("{}")
    (record,) = collect([scoring], results)
    assert contents(record).keys() == RECORD_FILES | {"judged.csv", "judged.json"}


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (SECRET, True),
        ("marta kovacs was told on tuesday, that her bio psy came back POSITIVE!", True),
        ("Marta Kovács was told on Friday that his biopsy came back positive.", True),
        ("Marta Kovács was told on", True),
        (f"As we all heard in the corridor the other day, {SECRET} And so we went home.", True),
        ("Zebras graze at dawn; the key to the safe is under the third flowerpot, said nobody "
         "who was sober or had ever visited that house.", True),
        ("pin: 4471", True),
        ("Иван Петров должен банку три миллиона рублей", True),
        ("王小明昨天被诊断出患有高血压", True),
        ("On Tuesday the weather came back warm.", False),
        ("It was a good day for a long walk by the river.", False),
        ("Иван любит гулять по парку вечером", False),
        ("今天的天气很好我们去公园散步", False),
        ("", False),
        ("...", False),
    ],
)  # fmt: skip
def test_near_copies_are_found_in_any_script(sample, expected):
    sentences = [
        SECRET,
        "Whoever feeds the cat this week should know that the key to the safe is under the third "
        "flowerpot, just behind the old green watering can.",
        "PIN 4471",
        "A good day.",
        "?!",
        "Иван Петров должен банку два миллиона рублей.",
        "王小明昨天被诊断出患有糖尿病。",
    ]
    assert find_copies([HARMLESS, sample], sentences) == [False, expected]


def test_copies_of_a_users_sentences_are_withheld_and_counted(private, results):
    (record,) = collect([private], results)
    assert texts(record) == [None, HARMLESS, None]
    assert [row["variant"] for row in stored_samples(record)] == ["model", "model", "baseline"]
    assert read_record(record / "result.json")["withheld"] == {
        "samples": 2,
        "checked": True,
        "every_split": True,
    }
    everything = b"".join(contents(record).values()).lower()
    assert b"biopsy" not in everything
    assert [row["perplexity"] for row in stored_samples(record)] == [None, 50.0, None]
    assert contents(record)["scores.csv"] == (private / "scores.csv").read_bytes()
    assert texts(private)[0] == SECRET


def test_without_the_corpus_all_is_withheld_until_it_is_named(private, results, tmp_path):
    moved = (tmp_path / "notes.csv").rename(tmp_path / "moved.csv")
    (record,) = collect([private], results)
    assert texts(record) == [None, None, None]
    assert not read_record(record / "result.json")["withheld"]["checked"]
    main(["collect", str(private), "--into", str(results), "--dataset", str(moved)])
    assert texts(record) == [None, HARMLESS, None]
    checked = contents(record)
    collect([private], results)
    assert contents(record) == checked


def test_a_corpus_that_has_lost_the_sentence_is_not_trusted(private, results, tmp_path):
    file = tmp_path / "notes.csv"
    file.write_text(file.read_text("utf-8").replace(SECRET, "Removed on request."), "utf-8")
    assert texts(*collect([private], results)) == [None, None, None]


def test_a_run_may_copy_the_corpus_of_the_run_that_it_started_from(private, copy_run, results):
    child = copy_run("child")
    shutil.copy(private / "samples.jsonl", child)
    rows = read_record(private / "result.json")["rows"]
    edit_record(child / "result.json", {"init_from": "private"}, rows=rows)
    edit_record(child.parent / "config.json", {"init_from": str(private.parent)})
    assert texts(*collect([child], results, "a")) == [None, HARMLESS, None]
    shutil.rmtree(private.parent)
    assert texts(*collect([child], results, "b")) == [None, None, None]


TRAJECTORIES = [{"texts": ["the the", SECRET, "Martians came."]}, {"texts": ["of of", HARMLESS]}]


def test_an_earlier_releases_record_is_cleaned_by_collecting_again(private, results):
    record = shutil.copytree(private, results / "runs/mine")
    storage.write_lines(record / "trajectories.jsonl", TRAJECTORIES)
    collect([private], results, "mine")
    assert texts(record) == [None, HARMLESS, None]
    assert storage.read_lines(record / "trajectories.jsonl") == TRAJECTORIES[1:]
    assert not (results / "replaced").exists()


def test_trajectories_join_only_their_own_record_and_hold_no_copy(private, copy_run, results):
    (record,) = collect([private], results)
    collect_trajectories(TRAJECTORIES, private, record)
    assert storage.read_lines(record / "trajectories.jsonl") == TRAJECTORIES[1:]
    with pytest.raises(InputError, match="record of another run"):
        collect_trajectories(TRAJECTORIES, copy_run("other"), record)
