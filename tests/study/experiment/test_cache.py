import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_models import encoded

from ldlm_core import RunError
from ldlm_core.models.autoencoder import Autoencoder
from ldlm_core.models.cache import Cache
from ldlm_core.study.experiment.cache import DiskCache, cache_folder


@pytest.fixture
def texts(demo):
    return demo.train["text"][:300].tolist()


@pytest.mark.parametrize("cache", [Cache, DiskCache])
def test_it_holds_the_encoders_states(cache, autoencoder, texts):
    rows = np.array([7, 299, 0, 123])
    latents, mask = cache().latents(autoencoder, texts).read(rows, torch.device("cpu"))
    expected, same_mask = encoded(autoencoder, [texts[row] for row in rows])
    assert torch.equal(mask, same_mask) and not latents[~mask].any()
    torch.testing.assert_close(latents[mask].float(), expected[mask], rtol=1e-3, atol=1e-3)


def test_the_key_holds_all_that_changes_the_latents(autoencoder, autoencoder_of, tiny, texts):
    others = [
        autoencoder_of(tiny["t5"]),
        autoencoder_of(tiny["bart"], max_length=8),
        autoencoder_of(tiny["bart"], precision="bf16"),
    ]
    folders = {cache_folder(coder, texts) for coder in (autoencoder, *others)}
    assert len(folders | {cache_folder(autoencoder, [*texts[:-1], "Another."])}) == 5


def test_a_whole_cache_is_never_encoded_again(autoencoder, texts, monkeypatch):
    first = DiskCache().latents(autoencoder, texts)
    monkeypatch.delattr(Autoencoder, "encode")
    assert DiskCache().latents(autoencoder, texts).path == first.path


def test_interrupted_encoding_goes_on(autoencoder, texts):
    path = DiskCache().latents(autoencoder, texts).path
    whole = path.read_bytes()
    (path.parent / "index.safetensors").unlink()
    path.write_bytes(whole[: len(whole) // 2 + 1])
    DiskCache().latents(autoencoder, texts)
    resumed, expected = np.fromfile(path, np.float16), np.frombuffer(whole, np.float16)
    np.testing.assert_allclose(resumed, expected, atol=1e-2)


@pytest.mark.parametrize("damage", ["cut", "half zeroed", "half zeroed while unfinished"])
def test_a_damaged_cache_is_encoded_again(autoencoder, texts, damage):
    path = DiskCache().latents(autoencoder, texts).path
    whole, index = np.fromfile(path, np.float16), path.with_name("index.safetensors")
    if "unfinished" in damage:
        index.unlink()
    (whole[:9] if damage == "cut" else whole * (np.arange(len(whole)) < len(whole) // 2)).tofile(
        path
    )
    DiskCache().latents(autoencoder, texts)
    np.testing.assert_allclose(np.fromfile(path, np.float16), whole, atol=1e-2)


def test_the_disk_is_checked_before_writing(autoencoder, texts, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(RunError, match="LDLM_CACHE_DIR"):
        DiskCache().latents(autoencoder, texts)
    assert (cache_folder(autoencoder, texts) / "latents.bin").stat().st_size == 0
