"""What adapting did to the encoder, measured on test text with the pretrained decoder."""

from collections.abc import Iterator

from ldlm_core.config import Config
from ldlm_core.data import Corpus
from ldlm_core.evaluation.scores import FROZEN_ENCODER, MODEL, Row, score_row
from ldlm_core.evaluation.subsets import largest_subset
from ldlm_core.latents.round_trips import round_trips, spread, token_states
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.runtime.progress import Progress


def adaptation_scores(
    adapted: TokenSpace, frozen: TokenSpace, corpus: Corpus, config: Config
) -> Iterator[Row]:
    draw = largest_subset(config, corpus)
    texts, progress = draw.real(corpus, "test"), Progress("Round trips", 2 * draw.n)
    for variant, autoencoder in ((MODEL, adapted), (FROZEN_ENCODER, frozen)):
        trips = round_trips(autoencoder, texts)
        yield score_row("round_trip_exact", trips.exact_match, variant, draw)
        yield score_row("round_trip_bleu", trips.bleu, variant, draw)
        yield score_row("latent_spread", spread(token_states(autoencoder, texts)), variant, draw)
        progress.advance(draw.n)
