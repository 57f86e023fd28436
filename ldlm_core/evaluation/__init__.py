"""Scores for generated text (thesis, section 3.4)."""

from ldlm_core.evaluation.ngrams import diversity, memorisation

__all__ = ["diversity", "memorisation"]
