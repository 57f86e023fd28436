"""This package finds a vector from which a frozen language model writes a given sentence.

It follows Subramani, Bowman and Cho (2019). `codec` holds `recover`, `decoders` adds a vector z to
a model's hidden states, and `search` optimises z and decodes from it.
"""
