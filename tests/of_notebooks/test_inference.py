import torch

from ldlm_core.runtime import storage
from notebooks.helpers.inference import time_cells


def test_two_processors_of_one_name_get_a_record_each(finished_run, tmp_path, monkeypatch):
    capabilities = dict(torch.cpu.get_capabilities())
    for cache in (1, 2, 1):
        changed = {**capabilities, "l2_cache_size": cache}
        monkeypatch.setattr(torch.cpu, "get_capabilities", changed.copy)
        time_cells({"cell": finished_run.path}, tmp_path, n=1, repeats=2, device="cpu")
    records = map(storage.read_record, (tmp_path / "inference").glob("*.json"))
    assert [len(record["cells"]["cell"]["seconds"]) for record in records] == [2, 2]
