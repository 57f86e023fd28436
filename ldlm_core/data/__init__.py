"""From a data set's name to a Corpus."""

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.demo import demo_corpus, demo_label
from ldlm_core.data.published import UnavailableError, load_e2e, load_sst
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.progress import log

__all__ = ["Corpus", "demo_label", "load_corpus"]


def load_corpus(dataset: str = "auto") -> Corpus:
    """Load `e2e`, `sst` or `demo`. Only `auto` ever falls back: from E2E to `demo`."""
    loaders = {"auto": _e2e_or_demo, "e2e": load_e2e, "sst": load_sst, "demo": demo_corpus}
    if dataset not in loaders:
        raise InputError(
            f"dataset={dataset!r} is not one of {', '.join(loaders)}."
            + did_you_mean(str(dataset), loaders)
        )
    return loaders[dataset]()


def _e2e_or_demo() -> Corpus:
    try:
        return load_e2e()
    except UnavailableError as error:
        log.warning(
            "E2E IS NOT AVAILABLE, so this run uses the SYNTHETIC demo corpus instead. %s", error
        )
        return demo_corpus()
