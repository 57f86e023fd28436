"""The paper's decoder: a 2-layer LSTM, with z′ added to its hidden and cell states at each step."""

import sys
from collections.abc import Iterable, Sequence

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn

from ldlm_core.recovery.sentence_space import biased
from ldlm_core.recovery.steerable import Tokens
from ldlm_core.runtime.device import Compute

LAYERS = 2
# From PyTorch's small default, a short training leaves rare tokens with nearly the same output
# vector, and then no state at all can pick one of them. A wide start keeps them apart.
HEAD_SD = 0.25


def state_size(width: int) -> int:
    """d* = 2·d·l."""
    return 2 * width * LAYERS


class Vocabulary:
    """A byte-level BPE: it can spell any text, so no word is recovered as an unknown token."""

    def __init__(self, texts: Iterable[str], size: int) -> None:
        self.bpe = Tokenizer(models.BPE())
        self.bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.bpe.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=size - 1, initial_alphabet=alphabet, show_progress=False
        )
        self.bpe.train_from_iterator(texts, trainer)
        # It opens and closes a sentence. The BPE doesn't know it, so no text can spell it.
        self.mark: int = self.bpe.get_vocab_size()

    def __len__(self) -> int:
        return self.mark + 1

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return [[*encoding.ids, self.mark] for encoding in self.bpe.encode_batch(list(texts))]

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        return [self.bpe.decode([t for t in tokens if t != self.mark]) for tokens in sentences]


class LanguageModel(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, LAYERS, batch_first=True)
        self.head = nn.Linear(width, vocabulary)
        nn.init.normal_(self.head.weight, std=HEAD_SD)

    def forward(self, ids: Tensor) -> Tensor:
        """Ids [batch, length] → the last layer's states [batch, length, width], with no z."""
        return self.lstm(self.embedding(ids))[0]


class LSTMDecoder:
    """Its memory is every layer's hidden and cell state, side by side: [batch, 1, d*]."""

    positions = sys.maxsize

    def __init__(self, model: LanguageModel, vocabulary: Vocabulary, compute: Compute) -> None:
        self.model, self.compute = compute.place(model.eval().requires_grad_(False)), compute
        self.head, self._vocabulary = model.head, vocabulary
        self.start = self.end = vocabulary.mark
        self.state_size = state_size(model.lstm.hidden_size)
        self.spare_padding = compute.batch_tokens // 4  # each batch is one more loop over time

    def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        return self._vocabulary.tokenize(texts)

    def detokenize(self, sentences: Sequence[Tokens]) -> list[str]:
        return self._vocabulary.detokenize(sentences)

    def prepare(self, ids: Tensor) -> Tensor:
        return self.model.embedding(ids)

    def read(self, prepared: Tensor, columns: Tensor) -> Tensor:
        outputs, memory = [], None
        for inputs in prepared.unbind(1):
            output, memory = self._advance(inputs, columns, memory)
            outputs.append(output)
        return torch.stack(outputs, dim=1)

    def step(self, ids: Tensor, columns: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._advance(self.prepare(ids), columns, memory)

    def select(self, memory: Tensor, rows: Tensor) -> Tensor:
        return memory[rows]

    def _advance(self, x: Tensor, columns: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor]:
        """hₜ = f(hₜ₋₁ + z′, xₜ)."""
        if memory is None:
            memory = x.new_zeros(len(x), 1, self.state_size)
        before, after = biased(memory, columns).squeeze(1).chunk(2 * LAYERS, dim=1), []
        for layer, weights in enumerate(self.model.lstm.all_weights):
            x, cell = torch.lstm_cell(x, before[2 * layer : 2 * layer + 2], *weights)
            after += [x, cell]
        return x, torch.cat(after, dim=1).unsqueeze(1)
