"""Pages that open from the disk. They load nothing, and run no script but the index's search."""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from urllib.parse import quote

import jinja2
import pygments
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ...text import counted
from .page import Listed, Page, label, speaker, when

# Longer texts are logs or data, and would take the parsers long.
_LONGEST_RENDERED, _LONGEST_COLOURED = 200_000, 20_000


def conversation(page: Page) -> Iterator[str]:
    return (
        _templates().get_template("conversation.jinja").generate(page=page, talk=page.conversation)
    )


def index(listed: list[Listed]) -> Iterator[str]:
    script = _asset("search.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        _templates()
        .get_template("index.jinja")
        .generate(listed=listed, script=Markup(script), script_hash=Markup(digest))
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    light, dark = map(_colours, ("friendly", "github-dark"))
    colours = (
        f"@media (prefers-color-scheme: light) {{{light}}}@media (prefers-color-scheme:"
        f" dark) {{{dark}}}"
    )
    style = _asset("style.css") + re.sub(r" ?/\*.*?\*/", "", colours)
    templates.globals |= {"style": Markup(style), "counted": counted}
    templates.filters |= {
        "rendered": _rendered,
        "when": when,
        "speaker": speaker,
        "label": label,
        "url": quote,
    }
    return templates


def _colours(style: str) -> str:
    return "\n".join(HtmlFormatter(style=style).get_token_style_defs("code"))  # type: ignore[no-untyped-call]


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("https://", "http://", "mailto:"))


@cache
def _markdown() -> MarkdownIt:
    options = {"html": False, "breaks": True, "highlight": _coloured}
    return _Markdown("commonmark", options).enable(["table", "strikethrough"]).disable("image")


def _rendered(text: str) -> Markup:
    if len(text) > _LONGEST_RENDERED:
        return Markup("<pre>{}</pre>").format(text)
    return Markup(_markdown().render(text))


def _coloured(code: str, language: str, _: str) -> str:
    """Empty for code that is to stay plain."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return (
        pygments.highlight(code, lexer, HtmlFormatter(nowrap=True))
        if len(code) < _LONGEST_COLOURED
        else ""
    )
