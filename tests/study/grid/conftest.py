import pytest
import torch
import yaml


@pytest.fixture
def base(tiny):
    """The settings of the `config` fixture, as a grid gives them."""
    models = {"encoder": tiny["bart"], "oracle": tiny["gpt2"]}
    sizes = {"steps": 20, "max_length": 20, "precision": "fp32"}
    return {"preset": "smoke", "dataset": "demo", **models, **sizes}


@pytest.fixture
def write_grid(tmp_path, base):
    def write(cells, file="study", **changes):
        file = tmp_path / "params" / f"{file}.yaml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(yaml.safe_dump({"base": base | changes, "cells": cells}, sort_keys=False))
        return str(file)

    return write


@pytest.fixture
def pretend_gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    return pretend
