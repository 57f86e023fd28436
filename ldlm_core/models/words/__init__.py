"""The model with a narrow embedding for each word. Start reading at `model.py`."""
