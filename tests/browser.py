"""Opens pages in a real browser, and checks that they can be read."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from uqstudy.report.figures.style import SETTINGS

WIDTHS, HEIGHT, SMALLEST_TEXT = (1280, 420), 800, 11
FAULTS = """([smallest, textInImage]) => {
    const faults = [], width = document.documentElement.clientWidth;
    if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
    for (const own of document.querySelectorAll("main *")) {
        if (!own.checkVisibility()) continue;
        const box = own.getBoundingClientRect(), name = own.outerHTML.slice(0, 90);
        if (box.left < 0 || box.right > width) faults.push(`off the page: ${name}`);
        if (own.clientWidth && own.scrollWidth > own.clientWidth + 1) faults.push(`cut: ${name}`);
        const sizes = [null, "::before"].map(of => parseFloat(getComputedStyle(own, of).fontSize));
        if (own.tagName == "IMG") sizes.push(textInImage * box.width / own.naturalWidth);
        if (!(Math.min(...sizes) >= smallest)) faults.push(`text of ${sizes} pixels: ${name}`);
    }
    return faults;
}"""


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, file, width):
    """Without a network or scripts of the page's own."""
    with browser.new_context(viewport={"width": width, "height": HEIGHT}, offline=True) as context:
        page, requests = context.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
        assert {url for url in requests if not url.startswith("data:")} == {file.as_uri()}


def check_readable(browser, file):
    for width in WIDTHS:
        with opened(browser, file, width) as page:
            for summary in page.locator("summary").all():
                summary.press("Enter")
            assert not page.locator("details:not([open]), script").count()
            text_in_image = SETTINGS["font.size"] * SETTINGS["figure.dpi"] / 72
            assert page.evaluate(FAULTS, [SMALLEST_TEXT, text_in_image]) == []
            for link in page.locator("a").all():
                link.press("Enter")
                assert page.locator(":target").inner_text() == link.inner_text()
