"""What the tests of both pages ask of them."""

import os
from pathlib import Path

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b> \x1b[31m"

_LEAST_CONTRAST = """() => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((v) => v / 255)
            .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
    };
    const hasText = (e) => [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
    const all = [...document.querySelectorAll("body *")];
    const shown = all.filter((e) => e.offsetParent && hasText(e));
    const ratios = shown.map((e) => light(getComputedStyle(e).color) / light(behind(e)));
    return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def assert_only_text(page):
    assert page.locator("img, b").count() == 0
    assert page.title() != "run"
    assert "\x1b" not in page.locator("main").inner_text()


def assert_legible(page, name, whole=True):
    """In the light and in the dark. SCREENSHOTS may name a folder for a picture of each."""
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(_LEAST_CONTRAST) >= 4.5
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=whole)
