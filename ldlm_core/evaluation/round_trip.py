"""What adapting did to the encoder, measured on test text with the pretrained decoder."""

from collections.abc import Iterator
from typing import Any

from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.evaluation.draws import plan_draws
from ldlm_core.evaluation.scores import FROZEN_ENCODER, MODEL, score_row
from ldlm_core.latents.autoencoder import Autoencoder
from ldlm_core.latents.diagnostics import round_trips, spread, token_states
from ldlm_core.progress import Progress


def adaptation_scores(
    adapted: Autoencoder, frozen: Autoencoder, corpus: Corpus, config: Config
) -> Iterator[dict[str, Any]]:
    draw = plan_draws(config, len(corpus.test))[-1]
    texts, progress = draw.real(corpus, "test"), Progress("Round trips", 2 * draw.n)
    for variant, autoencoder in ((MODEL, adapted), (FROZEN_ENCODER, frozen)):
        trips = round_trips(autoencoder, texts)
        yield score_row("round_trip_exact", trips.exact_match, variant, draw)
        yield score_row("round_trip_bleu", trips.bleu, variant, draw)
        yield score_row("latent_spread", spread(token_states(autoencoder, texts)), variant, draw)
        progress.advance(draw.n)
