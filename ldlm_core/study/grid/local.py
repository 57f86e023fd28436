"""Running cells on this machine: one at a time on each GPU, and one at a time on the CPU."""

import os
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event

import torch

from ldlm_core.errors import InputError, RunError, first_line
from ldlm_core.study.grid.cell import Cell, StoppedError, cell_variables
from ldlm_core.study.grid.plan import by_problem
from ldlm_core.study.grid.status import Board
from ldlm_core.study.sweeps import refuse

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """Each GPU, by the name under which a child process can be given it alone."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    listed = os.environ.get(_VISIBLE)
    names = listed.split(",") if listed else map(str, range(count))
    return [name.strip() for name in names][:count]  # CUDA ignores all after a name that is wrong


def require_devices(cells: Sequence[Cell], gpus: Sequence[str]) -> None:
    problem = "device is cuda, but PyTorch sees no GPU here. Use auto, or --slurm."
    faults = {cell.name: [problem] * (cell.config.device == "cuda" and not gpus) for cell in cells}
    refuse("The grid can't be run", by_problem(faults))


def run_here(cells: Sequence[Cell], gpus: Sequence[str], board: Board) -> None:
    """In the grid's order. However this ends, no cell is left running."""
    for_gpus: SimpleQueue[Cell] = SimpleQueue()
    for_cpu: SimpleQueue[Cell] = SimpleQueue()
    for cell in cells:
        (for_gpus if gpus and cell.config.device in ("auto", "cuda") else for_cpu).put(cell)
    slots = [*((gpu, for_gpus) for gpu in gpus), ("", for_cpu)]
    stop = Event()
    with ThreadPoolExecutor(len(slots)) as pool:
        try:
            workers = [pool.submit(_work, *slot, board, stop) for slot in slots]
            for worker in wait(workers, return_when=FIRST_EXCEPTION).done:
                worker.result()
        finally:
            stop.set()


def _work(gpu: str, queue: SimpleQueue[Cell], board: Board, stop: Event) -> None:
    """`gpu` is empty for the CPU, which hides every GPU from the cell."""
    with suppress(Empty):
        while not stop.is_set():
            cell = queue.get_nowait()
            board.start(cell, f"On GPU {gpu}" if gpu else "On the CPU")
            try:
                failure = cell.run({**cell_variables(cell.config), _VISIBLE: gpu}, stop)
            except StoppedError:
                board.set(cell.name, "stopped")
            except (OSError, InputError, RunError) as error:
                board.end(cell, failure=f"Its files can't be written ({first_line(error)}).")
            else:
                board.end(cell, failure)
