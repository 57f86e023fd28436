"""A map of sentence vectors, with the path that a sample takes across it."""

from collections.abc import Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray

_WIDTH, _HEIGHT, _MARGIN = 480, 300, 12


def vector_map(texts: Sequence[str], places: NDArray[np.float32], path: NDArray[np.float32]) -> str:
    """An SVG picture. `places` [texts, 2] and `path` [steps, 2] are the first two components."""
    both = np.concatenate([places, path])
    shares = (both - both.min(0)) / np.maximum(np.ptp(both, axis=0), 1e-9)
    points = (_MARGIN + shares * [_WIDTH - 2 * _MARGIN, _HEIGHT - 2 * _MARGIN]).round(1)
    dots = "".join(
        f'<circle cx="{x}" cy="{y}" r="3.5"><title>{escape(text)}</title></circle>'
        for text, (x, y) in zip(texts, points, strict=False)
    )
    steps = points[len(texts) :]
    line = " ".join(f"{x},{y}" for x, y in steps)
    ends = "".join(
        f'<circle class="ldlm-{name}" cx="{x}" cy="{y}" r="6"/>'
        for name, (x, y) in (("first", steps[0]), ("last", steps[-1]))
    )
    return (
        f'<svg class="ldlm-map" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="A map of '
        f'sentence vectors">{dots}<polyline points="{line}"/>{ends}</svg><div class="ldlm-note">'
        "The run's samples by their two main components: point at one to read it. The estimate "
        "moves from the ring to the disc.</div>"
    )
