"""The speed record: every measurement, and the ratios drawn from them."""

from typing import Any

from ldlm_core.study.config import Config
from ldlm_core.study.provenance import peak_memory, provenance
from notebooks.helpers.benchmark.bench import Bench
from notebooks.helpers.benchmark.generating import time_generation
from notebooks.helpers.benchmark.steps import time_sampling, time_training
from notebooks.helpers.benchmark.text import time_text_stages
from notebooks.helpers.benchmark.timing import matmul_rate, spread

_TEXT_STAGE_SENTENCES = 200


def measure_speed(config: Config, n: int, rounds: int) -> dict[str, Any]:
    """`config` gives the model and corpus; generation uses the default steps and decoding."""
    bench = Bench(config)
    made_by, default = provenance(bench.compute), bench.compute.precision
    rates: dict[str, list[float]] = {precision: [] for precision in bench.models}

    def between_matmuls(measurement: dict[str, Any]) -> dict[str, Any]:
        for precision, seen in rates.items():
            compute = bench.models[precision].compute
            size = 8192 if compute.device.type == "cuda" else 2048
            seen += [matmul_rate(compute, size) for _ in range(rounds)]
        return measurement

    training = between_matmuls(time_training(bench.steps, rounds))
    sampling = between_matmuls(time_sampling(bench.steps, n, rounds))
    generation = between_matmuls(time_generation(bench, Config(), n, max(1, rounds // 2)))
    matmul = {precision: spread(seen) for precision, seen in rates.items()}
    baseline_generation = generation["baseline_seconds_extrapolated"]["median"]
    return {
        "setting": {
            "dataset": bench.corpus.name,
            "encoder": bench.encoder.name,
            **config.model_dump(
                include={"dim", "layers", "batch_size", "batch_order", "max_length"}
            ),
            "mean_length": float(bench.steps.lengths.mean()),
            "default_precision": default,
            "rounds": rounds,
        },
        "speedup": {
            "train_fp32": _speedup(training, "fp32"),
            "train": _speedup(training, default),
            "sample_fp32": _speedup(sampling, "fp32"),
            "sample": _speedup(sampling, default),
            "generate": baseline_generation / generation["seconds"],
        },
        "share_of_matmul_rate": {
            precision: {
                "train": _flop_rate(training, precision) / rate["median"],
                "sample": _flop_rate(sampling, precision) / rate["median"],
            }
            for precision, rate in matmul.items()
        },
        "matmul_flops_per_second": matmul,
        "training_step": training,
        "sampling_step_per_sentence": sampling,
        "generation": generation,
        "text_stages": time_text_stages(bench, min(n, _TEXT_STAGE_SENTENCES), 1),
        "peak_memory": peak_memory(bench.compute),
        "provenance": made_by,
    }


def _speedup(measurement: dict[str, Any], precision: str) -> float:
    seconds = measurement["seconds"]
    return seconds["baseline"]["median"] / seconds[precision]["median"]


def _flop_rate(measurement: dict[str, Any], precision: str) -> float:
    return measurement["useful_flops"] / measurement["seconds"][precision]["median"]
