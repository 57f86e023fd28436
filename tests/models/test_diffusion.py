import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler
from hypothesis import given
from hypothesis import strategies as st

from ldlm_core import InputError
from ldlm_core.models.diffusion import (
    add_noise,
    alphas,
    built_in_schedules,
    ddim,
    estimator,
    linear,
    sample,
    sampling_times,
)
from ldlm_core.models.seeds import SentenceNoise
from ldlm_core.models.sentence.guides import with_classifier_guidance


def seeded_noise(*shape):
    generator = torch.Generator().manual_seed(0)
    return lambda: torch.randn(*shape, generator=generator)


def schedule(name, tan_d=9):
    return alphas(built_in_schedules(tan_d)[name])


def diffusers_ddim():
    return DDIMScheduler(prediction_type="sample", timestep_spacing="trailing", clip_sample=False)


def test_the_forward_process_is_diffusers():
    draw, t = seeded_noise(3, 4, 5), torch.tensor([0, 400, 999])
    x, noise = draw(), draw()
    ours = add_noise(x, noise, alphas(linear).float()[t])
    torch.testing.assert_close(ours, diffusers_ddim().add_noise(x, noise, t), atol=1e-4, rtol=0)


@pytest.mark.parametrize("steps", [1, 5, 50, 250])
def test_the_sampler_agrees_with_diffusers(steps):
    def estimate_x(z, t, previous):
        return torch.tanh(z + t / 1000) + (0 if previous is None else 0.1 * previous)

    scheduler, noise = diffusers_ddim(), seeded_noise(3, 4, 5)
    scheduler.set_timesteps(steps)
    z, x = noise(), None
    for t in scheduler.timesteps:
        x = estimate_x(z, int(t), x)
        z = scheduler.step(x, t, z, eta=1.0, variance_noise=noise()).prev_sample
    torch.testing.assert_close(
        sample(ddim, estimate_x, seeded_noise(3, 4, 5), alphas(linear).tolist(), steps),
        x,
        atol=1e-3,
        rtol=0,
    )


def test_the_cosine_schedule_is_diffusers_but_for_its_small_offset():
    theirs = DDPMScheduler(beta_schedule="squaredcos_cap_v2").alphas_cumprod.double()
    torch.testing.assert_close(schedule("cosine"), theirs, atol=0.01, rtol=0)


def test_tan_d_lowers_the_signal_to_noise_ratio_by_d_squared():
    cosine, tan = (schedule(name, tan_d=3) for name in ("cosine", "tan"))
    torch.testing.assert_close(cosine / (1 - cosine), 9 * tan / (1 - tan))


def test_guidance_extrapolates_from_the_null_class():
    def denoiser(z, t, mask, labels, previous):
        return z + torch.tensor([5.0, 7.0, 1.0])[labels]

    mask = torch.ones(1, 1, dtype=torch.bool)
    conditions = (0, None, 1.0), (1, None, 3.0), (None, None, 3.0)
    found = [estimator(denoiser, mask, 2, *c)(torch.zeros(1), 9, None).item() for c in conditions]
    assert found == [5, 1 + 3 * (7 - 1), 1]


@pytest.mark.parametrize("name", ["linear", "cosine", "tan"])
def test_the_exact_denoiser_of_a_gaussian_recovers_it(name):
    mean, sd, alpha = 1.5, 0.7, schedule(name)

    def posterior_mean(z, t, _):
        a = alpha[t].item()
        return mean + a**0.5 * sd**2 / (a * sd**2 + 1 - a) * (z - a**0.5 * mean)

    x = sample(ddim, posterior_mean, seeded_noise(40_000), alpha.tolist(), 1000)
    assert (x.mean().item(), x.std().item()) == pytest.approx((mean, sd), abs=0.015)


def test_250_steps_are_the_published_timesteps():
    assert sampling_times(250) == list(range(999, 2, -4))


@given(st.integers(1, 1000))
def test_any_number_of_steps_falls_strictly_from_the_top(steps):
    times = sampling_times(steps)
    assert (len(times), times[0]) == (steps, 999)
    assert times == sorted(set(times), reverse=True)
    assert times[-1] >= 0


def test_a_sentences_noise_is_its_own():
    cpu = torch.device("cpu")
    alone, together = SentenceNoise([7], [3], 5, cpu), SentenceNoise([1, 7], [9, 3], 5, cpu)
    for _ in range(3):
        assert torch.equal(alone()[0], together()[1, :3])


@pytest.mark.parametrize(
    "broken", [lambda x, _: (x - 9).sqrt().sum(1), lambda x, _: (x - 9).log().sum(1)]
)
def test_a_guide_that_gives_nan_is_refused_by_its_number(broken):
    guides = [lambda x, _: x[:, 0], broken]
    guided = with_classifier_guidance(
        lambda z, *_: z, guides, torch.ones(4), alphas(linear).tolist()
    )
    with pytest.raises(
        InputError, match=r"guides\[1\] gave a score or a gradient that is not finite"
    ):
        guided(torch.zeros(3, 1, 4), 500, None)
