"""Draw the figures that explain diffusion. They show formulas and simulations, not records."""

from collections.abc import Mapping, Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ldlm_core.study.figures import BLUE, ORANGE, SERIES, new_figure, one_legend

_DASHES = ("-", "--", ":")


def forward_process(noised: Mapping[int, Tensor], alpha: Tensor) -> Figure:
    """Plot a histogram of the noised values at each timestep. `alpha` is [timesteps]."""
    figure, axes = new_figure(len(noised), height=2.2)
    for panel, (t, z) in zip(axes, noised.items(), strict=True):
        panel.hist(z.flatten().numpy(), bins=120, range=(-3, 3), color=BLUE, histtype="stepfilled")
        panel.set(title=f"t = {t}, α = {alpha[t]:.2f}", xlabel="z", yticks=[])
    return figure


def schedules(alphas: Mapping[str, Tensor]) -> Figure:
    """Plot each noise schedule's signal fraction and signal-to-noise ratio over time."""
    figure, (signal, ratio) = new_figure(panels=2, height=3.1)
    for (name, alpha), (colour, _), dashes in zip(alphas.items(), SERIES, _DASHES, strict=False):
        signal.plot(alpha.numpy(), dashes, color=colour, label=name)
        ratio.plot((alpha / (1 - alpha)).log10().numpy(), dashes, color=colour)
    signal.set(xlabel="Timestep t", ylabel="Signal fraction, α")
    ratio.set(xlabel="Timestep t", ylabel="Signal-to-noise ratio, log₁₀")
    return one_legend(figure)


def reverse_process(visited: Sequence[tuple[int, Tensor, Tensor]]) -> Figure:
    """Plot sampling paths. Each step is its t, z [samples] and estimate of x [samples]."""
    times, *paths = zip(*visited, strict=True)
    figure, axes = new_figure(panels=2, height=3.1)
    ends_high = (paths[1][-1] > 0).tolist()
    for panel, steps, title in zip(
        axes, paths, ("The sample, z", "The estimate of x"), strict=True
    ):
        for path, high in zip(torch.stack(steps).T.numpy(), ends_high, strict=True):
            panel.plot(times, path, "-" if high else "--", color=BLUE if high else ORANGE, lw=1)
        panel.set(xlabel="Timestep t", title=title)
        panel.invert_xaxis()
    return figure
