"""The explorer's controls."""

from ldlm_core.study.explorer.widgets.app import Explorer

__all__ = ["Explorer"]
