"""Headless Chromium, with its own background traffic switched off."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

OFFLINE_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, so that `chromium` is on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE_CHROMIUM)
