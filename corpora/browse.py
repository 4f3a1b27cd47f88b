"""Open an HTML export in a real browser, use it, and take the manual's screenshot.

python -m corpora.browse [FOLDER FOR SCREENSHOTS]      Needs playwright, and chromium on the PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
from playwright.sync_api import expect, sync_playwright

from storemend.store.conversations.model import LOST

from .app_stores import MODELS, talks

_ANSWER = """The token expires **before** the redirect. Refresh it first:

```python
def login(user):
    if user.token.expired():  # after 15 minutes
        user.token = refresh(user)
```"""
_LOGIN = ["Why does the login fail after a while?", _ANSWER, LOST, "All 14 tests pass now."]
_HOSTILE = [
    "<script>alert(1)</script><img src=http://127.0.0.1:9/a onerror=alert(2)>",
    "[a](javascript:alert(3)) ![b](http://127.0.0.1:9/b) " + "w" * 300 + "\n\n|a|b|\n|-|-|\n|1|2|",
]


def export(home):
    store = MODELS["hermes"].build(home, {0: _LOGIN, 1: _HOSTILE} | talks(range(2, 5)))
    calls = [{"id": "1", "function": {"name": "read_file", "arguments": '{"path": "auth.py"}'}}]
    with closing(apsw.Connection(str(store))) as db:
        db.execute("UPDATE messages SET tool_calls = ? WHERE id = 2", (json.dumps(calls),))
    words = ("history", "export", "--format", "html", "-o", home / "out")
    environment = {"HOME": str(home), "PATH": os.environ["PATH"], "TZ": "UTC"}
    subprocess.run(
        [Path(sys.executable).with_name("storemend"), *words], env=environment, check=True
    )
    return (home / "out/index.html").as_uri()


def use(page, index, pictures, name):
    surprises = []
    page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", surprises.append)
    page.on("request", lambda asked: asked.url.startswith("file:") or surprises.append(asked.url))
    page.goto(index)
    expect(page.locator("li:visible")).to_have_count(5)
    page.get_by_role("searchbox").fill("REDIRECT.")
    expect(page.locator("li:visible mark")).to_have_text(["redirect."])
    page.screenshot(path=pictures / f"{name}-index.png")
    page.get_by_role("link", name="Fix login").click()
    expect(page.locator("strong")).to_have_text("before")
    expect(page.get_by_text("auth.py")).to_be_hidden()
    page.screenshot(path=pictures / f"{name}.png")
    page.get_by_text("Tool call: read_file").click()
    expect(page.get_by_text("auth.py")).to_be_visible()
    page.get_by_role("link", name="All conversations").click()
    page.get_by_role("searchbox").fill("<script>")
    page.get_by_role("link", name="Plan the release").click()
    expect(page.get_by_text("<script>alert(1)</script>")).to_be_visible()
    page.screenshot(path=pictures / f"{name}-hostile.png")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "it is too wide"
    assert not surprises, surprises
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def main():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        index, pictures = export(Path(folder)), Path(sys.argv[1] if sys.argv[1:] else folder)
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        backgrounds = {
            use(
                browser.new_page(
                    color_scheme=scheme, viewport={"width": width, "height": 620}, offline=True
                ),
                index,
                pictures,
                scheme,
            )
            for scheme, width in (("light", 720), ("dark", 360))
        }
        assert len(backgrounds) == 2, "the dark page looks like the light one"
    print("The export works in light and dark, wide and narrow, and loads and runs nothing.")


if __name__ == "__main__":
    main()
