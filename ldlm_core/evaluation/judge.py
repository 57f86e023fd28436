"""A second reader, which no recipe trains: a masked language model, mean-pooled.

The oracle's feature is its state at the last token, so the final punctuation dominates it (He et
al., 2023). A mean over all tokens has no such blind spot.
"""

from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import Pretrained
from ldlm_core.runtime.sentence_encoder import PooledEncoder


class Judge(PooledEncoder):
    stage = "Judge's features"

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        pretrained.masked_architecture()
        super().__init__(pretrained, compute)
