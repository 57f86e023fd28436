"""Train tiny models with whichever release of `ldlm_core` is importable, and keep what it stores.

    python write_runs.py FOLDER '{"run name": {settings}, ...}'

The tests run this on old releases from git history, so it uses documented names only. It writes:

    runs/       the finished run folders
    stopped/    the same folders as a kill would have left them, shortly before training ended
    results/    the collected records
    exports/    an export of each run, from a release that can write one
    facts.json  what the release said about each run, and its public interface
"""

import inspect
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_pre_hook

import ldlm_core

STEPS, STOPPED_AT = 20, 18
TEXTS = ["We loved this witty film.", "The story was very dull and bland."]


def model_outputs(run):
    """Return greedy sentences that depend on the stored encoder, denoiser and decoder."""
    options = {"decoding": "greedy", "seed": 3}
    steered = {"label": "positive"} if run.labels else {}
    if getattr(run.config, "is_paired", False):
        options["source"] = "We loved this"
    return {
        "rewrites": [run.rewrite(text, strength=0.3, **options) for text in TEXTS],
        "samples": run.generate(3, guidance=1.5, **steered, **options),
    }


def public_interface():
    """Return the parameter names of each public function and method, and the names of settings."""
    functions = {name: getattr(ldlm_core, name) for name in ldlm_core.__all__}
    functions |= {f"Run.{name}": member for name, member in vars(ldlm_core.Run).items()}
    interface = {
        name: [
            parameter.name
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        for name, function in functions.items()
        if inspect.isfunction(function) and "._" not in name
    }
    return interface | {"Config": list(ldlm_core.Config.model_fields)}


def copy_before_the_last_steps(root):
    """Copy any run folder whose checkpoint has just reached step `STOPPED_AT`."""
    for checkpoint in root.glob("runs/*/checkpoint.safetensors"):
        folder, copy = checkpoint.parent, root / "stopped" / checkpoint.parent.name
        last_entry = json.loads((folder / "history.jsonl").read_text().splitlines()[-1])
        if last_entry["step"] == STOPPED_AT and not copy.exists():
            shutil.copytree(folder, copy)


def main(root, settings_by_name):
    os.environ.update(LDLM_RUNS_DIR=str(root / "runs"), LDLM_CACHE_DIR=str(root / "cache"))
    register_optimizer_step_pre_hook(lambda *_: copy_before_the_last_steps(root))
    runs = {}
    for name, settings in settings_by_name.items():
        run = ldlm_core.run_experiment(ldlm_core.Config(**settings))
        runs[name] = {
            "settings": settings,
            "folder": run.path.name,
            "scoring": run.scoring_path.name,
            "outputs": model_outputs(run),
        }
        if hasattr(run, "encode"):  # the first release has no such method
            runs[name]["latents"] = [latent.tolist() for latent in run.encode(TEXTS)]
        if hasattr(run, "save_pretrained"):
            corpus, guides = run.corpus().train, {}
            if "guides" in run.controls and run.labels:
                guides["tone"] = run.fit_guide(corpus["text"], corpus["label"])
                runs[name]["guided"] = run.generate(3, guides=[guides["tone"].toward("negative")])
            run.save_pretrained(root / "exports" / name, guides)
    sys.argv = ["collect", str(root / "runs"), "--into", str(root / "results")]
    runpy.run_module("ldlm_core.study.collect", run_name="__main__")
    facts = {"package": ldlm_core.__file__, "runs": runs, "interface": public_interface()}
    (root / "facts.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
