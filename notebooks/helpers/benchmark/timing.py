"""Timing that survives a noisy machine: the sides take turns, and medians are compared."""

import json
import statistics
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from ldlm_core.models.device import Compute
from ldlm_core.models.progress import Progress


@dataclass(frozen=True)
class Work:
    run: Callable[[], object]
    units: float  # steps or sentences in one call; times are reported per unit


def alternate(
    stage: str, sides: Mapping[str, Work], rounds: int, compute: Compute
) -> dict[str, dict[str, float]]:
    """Each side's seconds per unit. The caller warms them up."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    progress = Progress(stage, rounds, unit="rounds")
    for _ in range(rounds):
        for name, work in sides.items():
            seconds[name].append(timed(work.run, compute) / work.units)
        progress.advance()
    return {name: spread(values) for name, values in seconds.items()}


def timed(run: Callable[[], object], compute: Compute) -> float:
    start = compute.clock()
    run()
    return compute.clock() - start


def matmul_rate(compute: Compute, size: int = 2048, repeats: int = 5) -> float:
    """Measure the FLOP/s of a large `torch.mm`, as a yardstick for a model's speed."""
    matrix = torch.full((size, size), 0.01, device=compute.device, dtype=compute.dtype)
    product = torch.mm(matrix, matrix)
    seconds = []
    for _ in range(repeats):
        start = compute.clock()
        torch.mm(matrix, matrix, out=product)
        seconds.append(compute.clock() - start)
    return 2 * size**3 / statistics.median(seconds)


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values)}


def working_memory(run: Callable[[], object], compute: Compute) -> float:
    """The most GB of tensors that a call holds on the device, beyond those it started with.

    It is read from the allocator's events: both sides share a process, whose size is no guide.
    """
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text(encoding="utf-8"))["traceEvents"]
    device_type = int(compute.device.type == "cuda")
    held = peak = 0
    for event in sorted((e for e in events if e.get("name") == "[memory]"), key=lambda e: e["ts"]):
        if event["args"]["Device Type"] == device_type:
            held += event["args"]["Bytes"]
            peak = max(peak, held)
    return peak / 1e9
