"""Reads a report's tables, and opens it in Chromium."""

import base64
import io
import os
import re
import shutil
from contextlib import contextmanager
from html import unescape

import pytest
import soundfile

# Without these, Chromium itself would call home.
FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-first-run", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"),
]
DECODE_PLAYERS = """() => Promise.all([...document.querySelectorAll("audio")].map(async audio => {
    audio.muted = true;
    await audio.play();
    audio.pause();
    const bytes = Uint8Array.from(atob(audio.src.split(",")[1]), character => character.charCodeAt(0));
    const decoded = await new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer);
    return decoded.length;
}))"""


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def rows_of(html, section):
    """The rows of a section's tables, as lists of text."""
    [inside] = re.findall(rf'<section id="{section}">(.*?)</section>', html, re.DOTALL)
    rows = re.findall(r"<tr>(.*?)</tr>", inside, re.DOTALL)
    return [[text_of(cell) for cell in re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.DOTALL)] for row in rows]


def audio_of(html):
    found = re.findall(r'data:audio/flac;base64,([^"]*)', html)
    return [soundfile.read(io.BytesIO(base64.b64decode(data)))[0] for data in found]


@contextmanager
def opened(path):
    """Fails if the page logs or requests anything, has a broken image, or scrolls sideways on a phone."""
    if not (executable := os.environ.get("NOISEMILL_TEST_BROWSER") or shutil.which("chromium")):
        pytest.skip("put chromium on PATH, or set NOISEMILL_TEST_BROWSER to its path")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        page, complaints, requests = browser.new_page(), [], []
        page.set_default_timeout(200_000)
        for event in ("console", "pageerror"):
            page.on(event, lambda complaint: complaints.append(str(complaint)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        yield page
        assert page.evaluate("document.images.length && [...document.images].every(image => image.naturalWidth)")
        assert page.locator("script, marquee, [onerror]").count() == 0
        for width in (320, 700, 1280):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert complaints == []
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        browser.close()
