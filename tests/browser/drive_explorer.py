"""The explorer in JupyterLab, worked by mouse and keyboard in headless Chromium, on loopback.

Its name keeps it out of `make test`. `make test-browser` runs it, with the chromium on PATH.
"""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
from chromium import chromium
from playwright.sync_api import expect

from ldlm_core import storage
from ldlm_core.models.files import write_text
from ldlm_core.study.notebook import EXPERIMENT, copy_notebooks

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
PATIENCE = 120  # seconds; the kernel imports torch before it shows anything
AWKWARD = "=1+1 <img src=x onerror=alert(1)> costs $5 or $6"
OFFLINE_LAB = [
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
NOTIFICATIONS = "lab/user-settings/@jupyterlab/apputils-extension/notification.jupyterlab-settings"

expect.set_options(timeout=60_000)


@contextmanager
def jupyter_lab(folder, runs, name="inspect_samples"):
    """Serves a copy of the notebook, with settings of its own. Yields the notebook's address."""
    if not (folder / f"{name}.ipynb").exists():
        copy_notebooks(folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    own = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = {name: str(folder / f".{name}") for name in own}
    environment |= {"JUPYTER_TOKEN": token, "LDLM_RUNS_DIR": str(runs)}
    write_text(folder / ".JUPYTER_CONFIG_DIR" / NOTIFICATIONS, '{"fetchNews": "false"}')
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", *OFFLINE_LAB]
    command += ["--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
    server = subprocess.Popen(command, cwd=folder, env=os.environ | environment)
    try:
        deadline = time.monotonic() + PATIENCE
        while not list((folder / ".JUPYTER_RUNTIME_DIR").glob("jpserver-*.json")):
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab didn't start"
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree/{name}.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


def run_all(page):
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()


@contextmanager
def running_notebook(address, height=1400):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1500, "height": height})
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(address)
        expect(page.get_by_text(re.compile(r"Python 3.* \| Idle"))).to_be_visible()
        run_all(page)
        yield page
        browser.close()


class Tab:
    def __init__(self, page, title):
        self.page = page
        page.locator(".ldlm-explorer").get_by_role("tab", name=title).click()
        self.root = page.locator(".ldlm-tab").nth(["Browse", "Generate"].index(title))
        self.sentences = self.root.locator(".ldlm-table .ldlm-text")

    def control(self, label):
        return self.root.get_by_label(label, exact=True)

    def enter(self, label, text):
        self.control(label).fill(text)
        self.control(label).press("Enter")

    def press(self, button):
        self.root.get_by_role("button", name=button, exact=True).click()

    def drag(self, slider, to):
        """Move a slider's last handle to a fraction of its track."""
        track = self.root.locator(f".ldlm-{slider} .noUi-base")
        track.locator(".noUi-handle").last.hover()
        box = track.bounding_box()
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + to * box["width"], box["y"], steps=4)
        self.page.mouse.up()

    def readout(self, slider):
        return self.root.locator(f".ldlm-{slider} .widget-readout")

    def type_in_readout(self, slider, number):
        self.readout(slider).fill(str(number))
        self.readout(slider).press("Enter")

    def shows(self, text):
        expect(self.root).to_contain_text(text)

    def export(self):
        with self.page.expect_download() as download:
            self.root.get_by_role("link", name="Export").click()
        return pd.read_csv(download.value.path(), keep_default_na=False)


# First, since only one Playwright can run at a time, and `page` keeps its own.
def test_the_experiment_shows_its_error_its_training_and_its_summary(tiny, tmp_path):
    text = EXPERIMENT.read_text().replace('preset = \\"laptop', 'preset = \\"smoke')
    for name, value in (("dataset", "demo"), ("encoder", tiny["bart"]), ("oracle", tiny["gpt2"])):
        text = text.replace(f'"{name} = None', f"\"{name} = '{value}'")
    text = text.replace('"split_seed = None', '"split_sed = 3')
    (tmp_path / "run_experiment.ipynb").write_text(text)
    with (
        jupyter_lab(tmp_path, tmp_path / "runs", "run_experiment") as address,
        running_notebook(address, height=900) as own,
    ):
        error = own.get_by_text("Did you mean 'split_seed'?").last
        expect(error).to_be_attached()
        own.get_by_text("# Parameters").last.click()
        line = own.locator(".cm-line", has_text="split_sed = 3")
        line.click()
        own.keyboard.press("Home")
        own.keyboard.type("split_seed = 3  # ")
        run_all(own)
        expect(own.get_by_text("For more sentences")).to_be_attached(timeout=PATIENCE * 1000)
        expect(own.get_by_text("After 40 steps")).to_be_attached()


@pytest.fixture(scope="module")
def copied(finished_run):
    return finished_run.corpus().train["text"][0]


@pytest.fixture(scope="module")
def page(finished_run, sentence_run, words_run, copied, tmp_path_factory):
    """Open the explorer on three tiny runs. The newest has two planted samples."""
    folder = tmp_path_factory.mktemp("lab")
    shutil.copytree(words_run.path, folder / "runs" / "words")
    shutil.copytree(sentence_run.path, folder / "runs" / "sentence")
    run = shutil.copytree(finished_run.path, folder / "runs" / "tiny")
    file = run / finished_run.scoring_path.name / "samples.jsonl"
    rows = storage.read_lines(file)
    added = [{**rows[0], "text": text} for text in (AWKWARD, copied)]
    storage.write_lines(file, added + rows[2:])
    with jupyter_lab(folder, run.parent) as address, running_notebook(address) as page:
        page.locator(".ldlm-explorer").wait_for()
        yield page


def test_text_stays_text_on_the_page_and_in_the_export(page, copied):
    tab = Tab(page, "Browse")
    expect(tab.sentences.nth(1).locator(".ldlm-memorised")).to_have_text(copied)
    tab.shows(f"Nearest in training (1.00): {copied}")
    expect(tab.sentences.first).to_have_text(AWKWARD)
    expect(tab.root.locator("img, mjx-container")).to_have_count(0)
    expect(tab.sentences.first).to_have_css("text-align", "left")
    table = tab.export()
    assert len(table) > 10 and (table["nearest"][1:] != "").all()  # not only the visible page
    assert table["nearest"][0] == ""  # it shares no word with the corpus
    texts = table["text"].tolist()
    assert texts[:10] == [f"'{AWKWARD}", *tab.sentences.all_inner_texts()[1:]]
    tab.shows(f"{len(texts)} of {len(texts)} match")


def test_the_list_stays_beside_the_controls_at_1024_pixels(page):
    tab, usual = Tab(page, "Browse"), page.viewport_size
    page.set_viewport_size({"width": 1024, "height": 768})
    page.wait_for_timeout(1000)
    controls, main = (tab.root.locator(f".ldlm-{k}").bounding_box() for k in ("sidebar", "main"))
    page.set_viewport_size(usual)
    assert main["y"] == controls["y"]


def test_committed_runs_are_filtered_side_by_side(page):
    tab = Tab(page, "Browse")
    tab.control("Run").select_option("laptop-sst")
    tab.control("Beside").select_option("tuned-sst")
    tab.shows("tuned-sst · model")
    tab.control("Label").select_option("positive")
    tab.control("Search").press_sequentially("FILM")
    tab.drag("perplexity", to=6 / 15)  # 40
    tab.drag("words", to=9 / 14)  # 30
    expect(tab.root.locator(".ldlm-range > .widget-label")).to_have_text(["0–30", "0–40"])
    tallies = []
    for name in ("laptop-sst", "tuned-sst"):
        file = NOTEBOOKS.parent / "book/results/runs" / name / "samples.jsonl"
        samples = pd.read_json(file, lines=True).query("variant == 'model'")
        texts = samples.query("label == 'positive' and perplexity <= 40")["text"]
        count = sum("film" in text.lower() and len(text.split()) <= 30 for text in texts)
        tallies.append(re.compile(f"^{count} of {len(samples):,} match"))
    expect(tab.root.get_by_text("their median perplexity")).to_have_text(tallies)
    expect(tab.sentences.first.locator(".ldlm-found").first).to_be_visible()
    tab.press("›")
    tab.shows("Page 2 of")


def test_the_model_follows_the_controls(page, finished_run):
    tab = Tab(page, "Generate")
    expect(tab.sentences).to_have_text(finished_run.generate(8))
    tab.type_in_readout("level", 0.75)
    tab.shows("level=0.75")
    tab.type_in_readout("guidance", 2)
    tab.enter("Seed", "3")
    tab.shows(re.compile(r"level=0\.75, guidance=2\.0.*seed=3"))
    expect(tab.sentences).to_have_text(finished_run.generate(8, level=0.75, guidance=2, seed=3))


def test_text_is_edited_and_an_error_appears_in_place(page, finished_run):
    tab = Tab(page, "Generate")
    tab.press("Infill")
    tab.enter("Template", "The film")
    expect(tab.root.get_by_role("alert")).to_contain_text("has no gap")
    tab.enter("Template", "The film ___")
    expect(tab.sentences).to_have_text([re.compile(r"^The film\b")] * 8)
    first, second = "We enjoyed this lovely film.", "This film is rather shallow."
    tab.press("Rewrite")
    tab.enter("Sentence", "")
    expect(tab.root.get_by_role("alert")).to_contain_text("The Sentence box is empty")
    tab.enter("Sentence", first)
    tab.drag("strength", to=0)
    tab.shows(f"run.rewrite({first!r}, n=8, strength=0.0")
    expect(tab.sentences).to_have_text(finished_run.rewrite(first, 8, strength=0))
    tab.press("Interpolate")
    tab.enter("Start", first)
    tab.enter("End", second)
    tab.shows(f"run.interpolate({first!r}, {second!r}")
    expect(tab.sentences).to_have_text(finished_run.interpolate(first, second, 8, strength=0))


def test_a_sentence_plays_out_of_noise(page, finished_run):
    tab, steps = Tab(page, "Generate"), finished_run.config.sampling_steps
    tab.press("Sample")
    tab.shows("run.generate(")
    finished = tab.sentences.first.inner_text()
    tab.press("Out of noise")
    frame = tab.root.locator(".ldlm-frame")
    expect(frame).to_have_text(f"Step {steps} of {steps}{finished}")
    tab.drag("step", to=0)
    expect(frame).to_contain_text(f"Step 1 of {steps}")
    assert tab.export()["step"].tolist() == list(range(1, steps + 1))


def test_readouts_show_the_values_in_use(page):
    tab = Tab(page, "Generate")
    tab.press("Sample")
    tab.control("Decoding").select_option("nucleus")
    tab.shows("top_p=0.95")
    expect(tab.readout("top_p")).to_have_text("0.95")
    for slider, number in (("top_p", "0.90"), ("top_p", "0.93"), ("sampling_steps", "7")):
        tab.type_in_readout(slider, number)
        tab.shows(f"{slider}={float(number):g},")
        expect(tab.readout(slider)).to_have_text(number)


def test_another_model_keeps_the_label_and_maps_its_steps(page, sentence_run):
    tab, name = Tab(page, "Generate"), f"sentence/{sentence_run.scoring_path.name}"
    tab.control("Label").select_option("positive")
    tab.shows("label='positive'")
    tab.control("Model").select_option(name)
    expect(tab.root.locator(".ldlm-title")).to_have_text(name)
    expect(tab.control("Label")).to_have_value("positive")
    expect(tab.root.get_by_role("button", name="Infill")).to_have_count(0)
    tab.press("Out of noise")
    tab.shows(re.compile(r"run\.trajectory\(label='positive'"))
    tab.shows(re.compile(r"Step (\d+) of \1"))
    path, marker = tab.root.locator("polyline"), tab.root.locator(".ldlm-current")
    first, *_, last = (point.split(",")[0] for point in path.get_attribute("points").split())
    expect(marker).to_have_attribute("cx", last)
    tab.drag("step", to=0)
    expect(marker).to_have_attribute("cx", first)


def test_an_edit_keeps_its_words_and_marks_the_others(page, words_run):
    tab, text = Tab(page, "Generate"), "Zürich was rather shallow."
    tab.control("Model").select_option(f"words/{words_run.scoring_path.name}")
    tab.press("Rewrite")
    tab.enter("Sentence", text)
    tab.type_in_readout("strength", "0.50")
    tab.enter("Keep", "Zürich")
    tab.shows(re.compile(r"strength=0\.5, keep='Zürich'"))
    expect(tab.sentences).to_have_text([re.compile("Zürich")] * 8)
    expect(tab.sentences.locator(".ldlm-changed").first).to_be_visible()
    expect(tab.sentences.locator(".ldlm-changed", has_text="Zürich")).to_have_count(0)
