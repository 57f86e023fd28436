import pytest

from ldlm_core import Config, InputError
from ldlm_core.study.config import keyed_settings


def test_thesis_preset_is_table_a1():
    table_a1 = {
        "max_length": 64,
        "loss": "l1",
        "learning_rate": 1e-4,
        "batch_size": 64,
        "warmup_steps": 1000,
        "weight_decay": 0.01,
        "dropout": 0.1,
        "gradient_clip": 1.0,
        "ema_decay": 0.9999,
        "steps": 50_000,
    }
    protocol = {"dim": 512, "layers": 10, "sampling_steps": 250, "decoding": "beam"}
    protocol |= {"samples": 1000, "sampling_repeats": 5, "oracle": "gpt2-large"}
    assert Config(preset="thesis").model_dump().items() >= (table_a1 | protocol).items()


def test_laptop_keeps_the_thesis_objective():
    laptop, thesis = (keyed_settings(Config(preset=p), "training") for p in ("laptop", "thesis"))
    differing = {name for name in thesis if laptop.get(name) != thesis[name]}
    sizes = {"dim", "layers", "steps", "batch_size", "batch_order"}
    assert differing == sizes | {"learning_rate", "warmup_steps"}


def test_none_takes_the_presets_value():
    assert Config(preset="smoke", dim=None) == Config(preset="smoke")
    assert Config(preset=None) == Config(preset="laptop")


def test_strings_from_papermill_mean_what_they_say():
    config = Config(self_conditioning="false", learning_rate="1e-4", steps="300")
    assert (config.self_conditioning, config.learning_rate, config.steps) == (False, 1e-4, 300)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encodr": "t5_small"}, "Did you mean 'encoder'"),
        ({"preset": "lapto"}, "Did you mean 'laptop'"),
        ({"dim": 200}, "use 192 or 256"),
        ({"steps": 0}, "steps=0"),
        ({"steps": True}, "not a switch"),
        ({"steps": 2.5}, "steps=2.5"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"loss": "l3"}, "'l1', 'l2' or 'velocity'"),
        ({"sampling_steps": 1001}, "1000"),
        ({"self_conditioning": "maybe"}, "self_conditioning='maybe'"),
        ({"dataset": " "}, "empty"),
        ({"device": "gpu"}, "cuda:N"),
        ({"batch_tokens": 10}, "raise it"),
        ({"layers": 100_000}, "layers=100000.*1000"),
        ({"steps": 10**10}, "steps=10000000000.*100000000"),
        ({"sampling_repeats": 10**9}, "sampling_repeats=.*1000"),
        ({"samples": 10**6, "sampling_repeats": 100}, "limit of 10,000,000"),
        ({"seed": 2**64}, f"seed=.*less than {2**64}"),
    ],
)
def test_bad_settings_name_the_cause(settings, message):
    with pytest.raises(InputError, match=message):
        Config(**settings)


def test_replace_resolves_again_from_the_values_that_were_given():
    assert Config().replace(preset="thesis") == Config(preset="thesis")
    assert Config(dim=128).replace(preset="thesis") == Config(preset="thesis", dim=128)
    assert Config(dim=256).replace(steps=5).replace(preset="thesis").dim == 256
    assert Config().replace(latent="sentence") == Config(latent="sentence")
    assert Config(dim=128).replace(dim=None) == Config()


def test_a_stored_config_is_the_same_and_can_change_its_preset():
    config = Config(preset="quick", seed=3, extra_metrics="a:b")
    stored = Config.from_stored(config.model_dump())
    assert stored == config
    assert stored.replace(preset="tuned") == Config(
        preset="tuned", latent="sentence", seed=3, extra_metrics="a:b"
    )


def test_a_setting_that_a_stored_run_lacks_has_its_old_value():
    stored = Config(preset="quick").model_dump(exclude={"pooling"})
    assert Config.from_stored(stored).pooling == "mean"
    assert "pooling" not in keyed_settings(Config.from_stored(stored), "training")


def test_quick_on_token_latents_shortens_the_laptops_recipe():
    quick = Config(preset="quick", latent="tokens")
    assert (quick.dim, quick.layers, quick.steps, quick.warmup_steps) == (256, 4, 1200, 100)
    assert (quick.sampling_steps, quick.decoding) == (25, "greedy")


@pytest.mark.parametrize(("dataset", "rate"), [("e2e", 6e-4), ("sst", 5e-5), ("my.csv", 2e-4)])
def test_the_tuned_baseline_has_fixed_steps_and_its_corpuss_rate(dataset, rate):
    config = Config(preset="tuned", dataset=dataset)
    assert (config.baseline_steps, config.baseline_learning_rate) == (1100, rate)
    other = config.replace(baseline_learning_rate=6e-4)
    assert Config.from_stored(other.model_dump()).baseline_learning_rate == 6e-4
