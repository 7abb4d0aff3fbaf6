import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE, PEERS, free_port, serving


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need chromium on the PATH"
    expect.set_options(timeout=PATIENCE * 250)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws or runs a dialog, or the page breaks its own policy."""
    with browser.new_context(locale="en-US", viewport={"width": 1200, "height": 760}) as context:
        page, mishaps = context.new_page(), []
        page.on("pageerror", mishaps.append)
        page.on("dialog", lambda dialog: (mishaps.append(dialog), dialog.dismiss()))
        page.on("console", lambda said: "Security Policy" in said.text and mishaps.append(said))
        yield page
        assert mishaps == []


@pytest.fixture
def look(page):
    """Checks that the page fits a phone, and saves screenshots if asked to."""

    def look(name):
        desk, folder = page.viewport_size, os.environ.get("SCREENSHOTS")
        phone = {"width": 375, "height": 700}
        for kind, size, scheme in [
            ("phone", phone, "light"),
            ("dark", desk, "dark"),
            ("light", desk, "light"),
        ]:
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            if folder:
                page.screenshot(
                    path=Path(folder) / f"{name}-{kind}.png", full_page=True, caret="initial"
                )
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]

    return look


@pytest.fixture(scope="module")
def issuer():
    """On another site than the gateways, as a real one is."""
    url = f"http://localhost:{free_port()}"
    script = Path(__file__).parents[1] / "interop/oidc_provider.mjs"
    with serving(url, ["node", script, url], NODE_PATH=str(PEERS / "node_modules")):
        yield url
