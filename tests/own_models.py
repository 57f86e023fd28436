"""Methods of a researcher's own, written as the manual says, on the library's public names."""

import torch
from torch import nn
from torch.nn import functional as F

from ldlm_core.models import FlowLM, LatentDiffusionLM, Normaliser, add_noise, sentence_distance


class PerDimension(Normaliser):
    def fit(self, vectors):
        self.mean, self.std = vectors.mean(0), vectors.std(0)


class WithHead(LatentDiffusionLM):
    """This replaces the normaliser, the times, the loss, the sampler and the decoding."""

    def __init__(self, parts):
        super().__init__(parts)
        self.normaliser = PerDimension(self.width)
        self.head = nn.Linear(self.width, self.vocabulary_size)

    def sample_times(self, count):
        return (torch.rand(count, device=self.device).sqrt() * 999).long()

    def loss(self, batch):
        t = self.sample_times(len(batch.x))
        estimate = self.denoise(
            add_noise(batch.x, torch.randn_like(batch.x), self.alpha[t]), t, batch
        )
        words = F.cross_entropy(self.head(batch.x).mT, batch.ids, reduction="none")
        words = (words * batch.mask).sum() / batch.mask.sum()
        return sentence_distance(estimate, batch.target, batch.mask, "l2").mean() + words

    def sample(self, estimate_x, noise, request, start=None, strength=1.0):
        x = 0 if start is None else start
        for t in torch.linspace(999 * strength, 0, request.settings.sampling_steps).int().tolist():
            x = estimate_x(self.alpha[t].sqrt() * x + (1 - self.alpha[t]).sqrt() * noise(), t, None)
        return x

    def decode(self, x, mask, request=None):
        rows = zip(self.head(x).argmax(-1), mask, strict=True)
        return self.autoencoder.detokenize(ids[real].tolist() for ids, real in rows)


class ForEachSentence(LatentDiffusionLM):
    def loss(self, batch):
        return self.sentence_losses(batch, self.sample_times(len(batch.x)))


class NoisierFlow(FlowLM):
    def sample_times(self, count):
        return super().sample_times(count).clamp(min=100)
