import json
import threading

import pytest
import torch

from ldlm_core import InputError, storage
from ldlm_core.models.files import FORMAT_VERSION, atomic, read_record, write_text
from ldlm_core.models.tensor_files import read_tensors, write_tensors


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "file"
    write_text(path, "old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_lines_keep_any_text(tmp_path):
    rows = [{"text": 'a\nb\u2028c "é" \\ \x85', "label": None}]
    storage.write_lines(tmp_path / "rows", rows)
    assert storage.read_lines(tmp_path / "rows") == rows


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x01", lambda data: b""]
)
def test_damaged_tensors_are_refused(tmp_path, damage):
    path = tmp_path / "tensors"
    write_tensors(path, {"a": torch.ones(50)}, {"step": 3})
    assert read_tensors(path, "")[1] == {"step": 3}
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"damaged.*Delete it"):
        read_tensors(path, "Delete it")


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "record").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        read_record(tmp_path / "record")


def test_a_lock_admits_one_at_a_time(tmp_path):
    events = []

    def second():
        with storage.locked(tmp_path):
            events.append("second")

    with storage.locked(tmp_path):
        thread = threading.Thread(target=second)
        thread.start()
        thread.join(0.2)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


def test_runs_go_to_the_checkouts_root_or_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("LDLM_RUNS_DIR")
    inner = tmp_path / "notebooks"
    inner.mkdir()
    monkeypatch.chdir(inner)
    assert storage.runs_dir() == inner / "runs"
    (tmp_path / "ldlm_core").mkdir()
    (tmp_path / "pyproject.toml").touch()
    assert storage.runs_dir() == tmp_path / "runs"
