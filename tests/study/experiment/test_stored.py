"""Records that are cut, damaged, forbidden or on a full disk: nothing is lost or read as whole."""

import ctypes
import errno
import itertools
import os
import resource
import shutil
import stat
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ldlm_core import InputError, RunError, load_run, run_experiment, storage
from ldlm_core.evaluation.scores import read_scores, score_table, write_scores
from ldlm_core.models.tensor_files import read_tensors, write_tensors
from ldlm_core.study.collect import collect
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.experiment.records import stored_history, stored_samples, stored_scores

READERS = {
    "samples.jsonl": stored_samples,
    "scores.csv": lambda folder: stored_scores(folder).astype(str).to_dict("records"),
    "history.jsonl": lambda folder: stored_history(folder, 20),
}
reusing_folders = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def run(finished_run, tmp_path):
    return load_run(shutil.copytree(finished_run.path, tmp_path / "runs" / finished_run.path.name))


@pytest.fixture
def record(run, tmp_path):
    return collect([run.path], tmp_path / "results", "mine")[0]


def file_of(run, name):
    return next(run.path.rglob(name))


def drop_last_line(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("damage", [drop_last_line, Path.unlink])
def test_a_damaged_run_is_refused_and_spares_its_collected_copy(run, record, name, damage):
    before = contents(record.parent)
    damage(file_of(run, name))
    with pytest.raises(InputError, match=f"{name} is damaged"):
        getattr(run, name.partition(".")[0])
    with pytest.raises(InputError, match=f"{name} is damaged.*any copy of it is kept"):
        collect([run.path], record.parents[1], "mine")
    assert contents(record.parent) == before


def test_a_later_releases_record_is_not_overwritten(run, record):
    (record / "result.json").write_text('{"format_version": 2}')
    before = contents(record)
    with pytest.raises(InputError, match="Upgrade"):
        collect([run.path], record.parents[1], "mine")
    assert contents(record) == before


@reusing_folders
@given(st.sampled_from(list(READERS)), st.floats(0, 1), st.booleans())
def test_a_cut_record_gives_all_its_rows_or_an_input_error(record, name, share, at_a_lines_end):
    path, rows = record / name, READERS[name](record)
    whole = path.read_bytes()
    cut = whole[: int(share * len(whole))]
    path.write_bytes(cut[: cut.rfind(b"\n") + 1] if at_a_lines_end else cut)
    try:
        assert READERS[name](record) == rows
    except InputError as error:
        assert name in str(error)
    finally:
        path.write_bytes(whole)


@reusing_folders
@given(
    st.sampled_from([*READERS, "result.json"]),
    st.binary(max_size=40)
    | st.sampled_from([b"[]\n", b"3\n", b"{}\n", b'{"format_version": 1, "rows": 3}']),
)
def test_any_bytes_in_a_records_place_give_an_input_error(record, name, data):
    whole = (record / name).read_bytes()
    (record / name).write_bytes(data)
    with pytest.raises(InputError, match=name):
        READERS.get(name, stored_samples)(record)
    (record / name).write_bytes(whole)


@reusing_folders
@given(st.text("=+-@';,\" a1.\t", min_size=1, max_size=6))
def test_any_label_comes_back_from_the_scores_file(tmp_path, label):
    scores = score_table([{"metric": "mauve", "n": 10, "label": label}])
    write_scores(tmp_path / "scores.csv", scores)
    assert read_scores(tmp_path / "scores.csv")["label"].tolist() == [label]


@pytest.mark.parametrize(
    ("label", "cell"), [("=1+1", "'=1+1"), ("@a", "'@a"), ("a;=b", "a;'=b"), ("-1", "-1")]
)
def test_a_spreadsheet_finds_no_formula_in_a_label(tmp_path, label, cell):
    scores = score_table([{"metric": "mauve", "n": 10, "label": label}])
    write_scores(tmp_path / "scores.csv", scores)
    assert pd.read_csv(tmp_path / "scores.csv", dtype=str)["label"].tolist() == [cell]


def test_a_folder_with_a_hub_models_name_stays_that_folder(finished_run, tiny):
    assert Path(tiny["gpt2"]).name == "gpt2"
    assert load_run(finished_run.path).config.oracle == tiny["gpt2"]


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_tensor_files_follow_the_umask(tmp_path, umask):
    usual = os.umask(umask)
    try:
        write_tensors(tmp_path / "file", {"a": torch.ones(1)})
    finally:
        os.umask(usual)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o666 & ~umask


def give_up_overriding_permissions():
    """Root would read and write anything. It stays the owner of the test's files."""
    if os.geteuid() == 0:
        header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, no_capabilities) == 0


def test_what_is_forbidden_is_not_called_damaged(run, config, in_a_fork):
    def as_a_colleague():
        give_up_overriding_permissions()
        with pytest.raises(InputError, match=r"can't be read.*Ask its owner"):
            run.samples  # noqa: B018
        with pytest.raises(InputError, match=r"can't be read.*Ask its owner"):
            read_tensors(run.path / "weights.safetensors", "Delete it")
        with pytest.raises(InputError, match=r"read-only.*LDLM_RUNS_DIR"):
            run_experiment(config.replace(sampling_seed=7))

    for name in ("samples.jsonl", "weights.safetensors"):
        file_of(run, name).chmod(0)
    run.path.chmod(0o555)
    assert in_a_fork(as_a_colleague) == 0
    run.path.chmod(0o755)


def test_what_a_kill_left_half_written_is_cleared(tmp_path):
    for name in (".checkpoint.safetensors.draft", ".tmpAb12Cd", "checkpoint.safetensors"):
        (tmp_path / name).touch()
    storage.ensure_made((tmp_path / "weights").touch, tmp_path / "weights")
    left = {path.name for path in tmp_path.iterdir()} - {".lock"}
    assert left == {"checkpoint.safetensors", "weights"}


def test_a_disk_that_fills_at_any_write_gives_a_run_error(config, finished_run, monkeypatch):
    def fsync(_):
        if next(writes) >= room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    for failures in itertools.count():
        writes, room = itertools.count(), failures // 3  # a stage may need several writes
        try:
            run = run_experiment(config)
            break
        except RunError as error:
            assert "Free some space" in str(error)
    assert failures > 7
    assert run.samples["text"].tolist() == finished_run.samples["text"].tolist()


def test_a_tensor_file_that_outgrows_the_disk_gives_a_run_error(tmp_path, in_a_fork):
    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(RunError, match="Free some space"):
            write_tensors(tmp_path / "file", {"a": torch.ones(1000)})

    assert in_a_fork(write) == 0
    assert not list(tmp_path.iterdir())


def test_a_run_on_a_users_file_called_yelp_keeps_its_folder(config, demo, tmp_path):
    demo.train.to_csv(tmp_path / "yelp.csv", index=False)
    config = config.replace(dataset=tmp_path / "yelp.csv")
    today = scoring_folder(config).parent
    (earlier := today.with_name(today.name.removeprefix("own-"))).mkdir(parents=True)
    assert earlier != today and scoring_folder(config).parent == earlier
