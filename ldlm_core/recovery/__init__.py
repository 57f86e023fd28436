"""Sentence vectors for frozen language models (Subramani, Bowman and Cho, 2019)."""

from ldlm_core.recovery.sentences import recover

__all__ = ["recover"]
