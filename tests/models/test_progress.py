import os
import pty
from types import SimpleNamespace

from ldlm_core.models import progress
from ldlm_core.models.progress import Progress
from ldlm_core.study.terminal import TerminalHandler


def test_a_line_gives_the_step_the_loss_and_the_time_left(monkeypatch, caplog):
    clock = iter([0, 15, 20, 200, 200, 230, 300])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    training = Progress("Fine-tuning the writer", 280, done=7, unit="steps")
    training.loss = 1.9249
    for steps in (21, 1, 251):
        training.advance(steps)
    Progress("Sampling", 2000).advance(1000)
    Progress("", 5)
    assert caplog.messages == [
        "Fine-tuning the writer: step 7/280, starting",
        "Fine-tuning the writer: step 28/280, loss 1.92, 3 min left",
        "Fine-tuning the writer: step 280/280, loss 1.92, done in 3 min",
        "Sampling: 0/2,000 sentences, starting",
        "Sampling: 1,000/2,000 sentences, 30 s left",
    ]


def shown_by_a_handler(descriptor, monkeypatch):
    handler = TerminalHandler()
    handler._descriptor = descriptor
    monkeypatch.setattr(progress.log, "handlers", [handler])
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_REPORTS", 0)
    for _ in range(2):
        scoring = Progress("Scoring", 2)
        scoring.advance()
        Progress("Reading", 1).advance()
        scoring.advance()
    progress.log.warning("Odd \x1b[2J text")


def test_a_log_file_gets_one_line_for_a_stage(tmp_path, monkeypatch):
    with (tmp_path / "log").open("wb") as file:
        shown_by_a_handler(file.fileno(), monkeypatch)
    lines = (tmp_path / "log").read_text().splitlines()
    assert lines == ["Scoring: 2/2 sentences, done in 0 s", "NOTICE: Odd  [2J text"]


def test_a_terminal_redraws_its_last_line_and_keeps_the_same(monkeypatch):
    screen, terminal = pty.openpty()
    shown_by_a_handler(terminal, monkeypatch)
    shown = b""
    while b"text" not in shown:
        shown += os.read(screen, 1000)
    assert b"Scoring: 1/2" in shown and b"Reading" in shown
    kept = [line.rpartition("\x1b[K")[2] for line in shown.decode().strip().split("\r\n")]
    assert kept == ["Scoring: 2/2 sentences, done in 0 s", "NOTICE: Odd  [2J text"]
