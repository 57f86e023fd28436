"""A pretrained left-to-right language model. Oracle, baseline and recovery all build on it."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForCausalLM
from transformers.activations import NewGELUActivation

from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import Pretrained


class CausalModel:
    """Frozen, in fp32, and on the CPU until its user places it.

    Sentences are padded on the right, where it never looks, so it needs no attention mask.
    """

    def __init__(self, pretrained: Pretrained, compute: Compute) -> None:
        architecture = pretrained.causal_architecture().get_text_config()
        self.name, self.revision, self.compute = pretrained.name, pretrained.revision, compute
        self.positions: int = getattr(architecture, "max_position_embeddings", 1024)
        self.model, self.tokenizer = pretrained.load(AutoModelForCausalLM)
        self.end, start = self.tokenizer.eos_token_id, self.tokenizer.bos_token_id
        self.start = self.end if start is None else start
        _fuse_gelu(self.model)

    def token_ids(self, texts: Sequence[str], most: int) -> list[list[int]]:
        """Without start or end marks, and cut to `most`."""
        options = {"add_special_tokens": False, "truncation": True, "max_length": most}
        return self.tokenizer(list(texts), **options)["input_ids"]

    def token_losses(self, ids: Tensor) -> Tensor:
        """[batch, length − 1]: −log p of each token after the first, for ids [batch, length]."""
        logits = self.model(input_ids=ids[:, :-1], use_cache=False).logits
        targets = ids[:, 1:]
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view_as(
            targets
        )


def blocks_of(model: nn.Module, depth: int) -> list[nn.Module]:
    for module in model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return list(module)
    raise ValueError(f"it has no list of {depth} blocks")


def _fuse_gelu(model: nn.Module) -> None:
    """GPT-2's GELU as one kernel instead of eight. It is the same function."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, NewGELUActivation):
                setattr(parent, name, nn.GELU("tanh"))
