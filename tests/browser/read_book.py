"""The built book, opened from its files in headless Chromium with the network off.

Its name keeps it out of `make test`. `make test-browser` builds the book and runs it.
"""

from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from chromium import chromium
from playwright.sync_api import expect

BOOK = Path(__file__).parents[2] / "_build/html"
RUNS = Path(__file__).parents[2] / "book/results/runs"
PHONE = 390
PAGES = sorted(str(file.relative_to(BOOK)) for file in BOOK.glob("book/*/*.html"))


@pytest.fixture(scope="module")
def browser():
    assert PAGES, "Run `make book` first"
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    # A page opened from a file may not preload its fonts, and loads them when it uses them.
    page.on("requestfailed", lambda request: is_font(request.url) or faults.append(request.url))

    def open_page(name, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((BOOK / name).as_uri())
        return page

    yield open_page
    page.context.close()
    assert not faults


@pytest.fixture(scope="module")
def served():
    """On loopback, for the search, which fetches the pages that it quotes."""
    handler = partial(SimpleHTTPRequestHandler, directory=BOOK)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def is_font(url):
    return url.endswith(".woff2") and Path(unquote(urlsplit(url).path)).is_file()


@cache
def anchors(file):
    ids = {tag["id"] for tag in BeautifulSoup(file.read_text(), "html.parser").select("[id]")}
    return ids | {f"run={run.name}" for run in RUNS.iterdir() if file.name == "gallery.html"}


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole(visit, name):
    page = visit(name)
    expect(page.locator(".math mjx-container")).to_have_count(page.locator(".math").count())
    assert not page.locator("mjx-merror").count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    tables = page.locator(".ldlm-scroll, .pst-scrollable-table-container")
    assert tables.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth + 1)")
    captions = page.locator("figcaption").all_inner_texts()
    assert len(set(captions)) == len(captions)
    for address in map(urlsplit, page.evaluate("[...document.links].map(link => link.href)")):
        if address.scheme == "file":
            target = Path(unquote(address.path))
            assert target.exists()
            assert not address.fragment or unquote(address.fragment.split("&")[0]) in anchors(
                target
            )


def test_the_gallery_filters(visit):
    gallery = visit("book/chapters/gallery.html").locator(".ldlm-gallery")
    gallery.get_by_label("Corpus").select_option("SST")
    gallery.get_by_label("Label").select_option("negative")
    gallery.get_by_label("Containing").fill("FILM")
    gallery.get_by_role("button", name="Show more").click()
    items = [item.lower() for item in gallery.locator("li").all_inner_texts()]
    assert len(items) == 50
    assert all("film" in item and "negative" in item for item in items)
    assert all("sst" in item or "control-" in item for item in items)  # the controls are on SST
    corpora = gallery.get_by_label("Corpus").locator("option").all_inner_texts()
    assert corpora == ["all", "SST", "Yelp"]  # E2E has no such label


def test_the_player_runs_to_its_last_step(visit):
    player = visit("book/chapters/gallery.html").locator(".ldlm-player")
    first, steps = player.locator(".ldlm-frame").inner_text(), player.get_by_label("Step")
    last = int(steps.get_attribute("max"))
    steps.fill(str(last - 2))
    player.get_by_role("button", name="Play").click()
    expect(player).to_contain_text(f"Step {last + 1} of {last + 1}")
    expect(player.get_by_role("button")).to_have_text("Play")
    assert player.locator(".ldlm-frame").inner_text() != first


@pytest.mark.parametrize("name", PAGES)
def test_a_page_fits_a_phone(visit, name):
    page = visit(name, PHONE)
    expect(page.locator(".math mjx-container")).to_have_count(page.locator(".math").count())
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    formulas = page.locator("div.math mjx-math")
    assert formulas.evaluate_all("all => all.every(one => one.offsetWidth <= innerWidth - 32)")
    # Labels of 10 points are then at least 11 pixels high.
    charts = page.locator("picture img")
    assert charts.evaluate_all("all => all.every(one => one.width > 0.85 * one.naturalWidth)")
    diagrams = page.locator(".ldlm-diagram img")
    assert diagrams.evaluate_all("all => all.every(one => one.width > 0.85 * one.naturalWidth)")
    page.locator("article details").evaluate_all("all => all.forEach(one => one.open = true)")
    boxes = page.locator(".ldlm-scroll, .pst-scrollable-table-container, .ldlm-diagram")
    clipped = boxes.evaluate_all("all => all.filter(b => b.scrollWidth > b.clientWidth + 1).length")
    expect(page.locator(".ldlm-scroll-hint:visible")).to_have_count(clipped)


@pytest.mark.parametrize("name", PAGES)
def test_no_line_of_code_is_cut_on_a_phone(visit, name):
    blocks = visit(name, PHONE).locator("pre:visible")
    assert blocks.evaluate_all("all => all.every(one => one.scrollWidth <= one.clientWidth + 1)")


def test_a_long_label_leaves_room_for_its_number_on_a_phone(visit):
    number = visit("book/chapters/speed.html", PHONE).locator(".ldlm td:last-child").first
    box = number.bounding_box()
    assert "×" in number.inner_text() and box["x"] + box["width"] <= PHONE


@pytest.mark.parametrize(
    ("button", "link"),
    [
        (".primary-toggle", ".bd-sidebar-primary a[href='background.html']"),
        (".secondary-toggle", ".bd-sidebar-secondary a:text('Every fit')"),
    ],
)
def test_a_phone_can_open_the_menus(visit, button, link):
    page = visit("book/chapters/questions.html", PHONE)
    expect(page.locator(link)).not_to_be_in_viewport()
    page.locator(f"{button}:visible").click()
    expect(page.locator(link)).to_be_in_viewport()
    page.locator(link).click()
    expect(page.locator(link)).not_to_be_in_viewport()


def test_the_gallerys_address_follows_its_run(visit):
    page = visit("book/chapters/gallery.html")
    gallery, address = page.locator(".ldlm-gallery"), page.url
    page.goto(f"{address}#run=absent")
    expect(gallery).to_contain_text("There is no run called absent")
    expect(gallery.locator("li")).to_have_count(0)
    gallery.get_by_label("Run").select_option("tuned-sst")
    gallery.get_by_label("Written by").select_option("frozen decoder")
    assert page.url == f"{address}#run=tuned-sst&by=frozen+decoder"
    page.reload()
    expect(gallery.locator("li").first).to_contain_text("tuned-sst · frozen decoder")


def test_a_shared_address_keeps_every_filter(visit):
    page = visit("book/chapters/gallery.html")
    gallery = page.locator(".ldlm-gallery")
    gallery.get_by_label("Corpus").select_option("SST")
    gallery.get_by_label("Label").select_option("negative")
    gallery.get_by_label("Containing").fill("a film")
    shown, other = gallery.locator("li").all_inner_texts(), page.context.new_page()
    other.goto(page.url)
    assert other.locator(".ldlm-gallery li").all_inner_texts() == shown != []


def test_a_cell_leads_to_its_samples_and_command_also_after_back(visit):
    page, cell, other = visit("book/chapters/appendix.html"), "sst-t5_base-128x2", "tuned-sst"
    page.get_by_role("link", name=cell, exact=True).first.click()
    page.wait_for_url("**/gallery.html*")
    gallery = page.locator(".ldlm-gallery")
    expect(gallery.locator("pre")).to_contain_text("--encoder t5_base --hold-out False --dim 128")
    expect(gallery.locator("li").first).to_contain_text(f"{cell} · frozen decoder")
    gallery.get_by_label("Encoder").select_option("")
    gallery.get_by_label("Run").select_option(other)
    page.locator(".bd-sidebar-primary a:text('Limits')").click()
    page.wait_for_url("**/limits.html")
    page.go_back()
    page.wait_for_timeout(300)  # for the browser to restore the menus
    expect(gallery.locator("li").first).to_contain_text(gallery.get_by_label("Run").input_value())


@pytest.mark.parametrize(
    ("words", "page"),
    [
        ("CSV", "own-data"),
        ("custom dataset", "own-data"),
        ("0.691", "replication"),
        ("Figure 4.1", "replication"),
    ],
)
def test_search_finds_the_page(browser, served, words, page):
    search = browser.new_page()
    search.goto(f"{served}/search.html")
    search.locator("main input[name=q]").fill(words)
    search.keyboard.press("Enter")
    found = search.locator(f"ul.search li:nth-child(-n + 3) > a[href*='{page}']")
    expect(found.first).to_be_visible()
