"""The model with one vector for the whole sentence. Start reading at `model.py`."""
