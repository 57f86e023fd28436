from types import SimpleNamespace

from ldlm_core.runtime import progress
from ldlm_core.runtime.progress import Progress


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
