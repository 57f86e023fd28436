"""Evaluate generated text against real text (thesis, section 3.4).

`metrics` has the formulas and `models` the pretrained models behind them. `scorer` applies metrics
to texts, `subsets` and `protocol` decide which texts, and `scores` is the table that results.
"""

from ldlm_core.evaluation.metrics import diversity, memorisation

__all__ = ["diversity", "memorisation"]
