"""Experiments: the stages joined in `pipeline.py`, and the run folders that they leave."""
