"""Write a training log as TensorBoard events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ldlm_core.models.files import writing
from ldlm_core.models.loop import LogEntry


@contextmanager
def tensorboard_log(folder: Path) -> Iterator[Callable[[LogEntry], None]]:
    """Yield a function that writes each log entry to `folder` as TensorBoard events."""
    writer = None

    def write(entry: LogEntry) -> None:
        from torch.utils.tensorboard import SummaryWriter  # an optional dependency

        nonlocal writer
        with writing(folder):
            # After resuming, purge_step replaces what was written since the checkpoint.
            writer = writer or SummaryWriter(folder, purge_step=entry["step"])
            for name in entry.keys() - {"step"}:
                writer.add_scalar(name, entry[name], entry["step"])
            writer.flush()

    try:
        yield write
    finally:
        if writer:
            writer.close()
