"""Read the content blocks of a message. Apps spell the same few kinds in many ways."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ..jsonl import limits
from ..jsonl.jsontext import Object, parse
from .model import Part, PartKind

_SPELLINGS: dict[PartKind, str] = {
    "text": "text inputtext outputtext",
    "reasoning": "thinking reasoning summarytext reasoningtext",
    "tool_call": "toolcall tooluse toolrequest function functioncall customtoolcall servertooluse",
    "tool_result": "toolresult toolresponse functioncalloutput customtoolcalloutput",
    "attachment": "image imageurl inputimage localimage file document binary attachment mention",
}
_KINDS = {word: kind for kind, words in _SPELLINGS.items() for word in words.split()}
_FIELDS: dict[PartKind, tuple[str, ...]] = {
    "text": ("text",),
    "reasoning": ("thinking", "text", "summary"),
    "tool_call": ("arguments", "input", "args"),
    "tool_result": ("content", "output", "result", "value", "error"),
    "attachment": ("filename", "path", "name", "mimeType", "mime"),
}
_CHUNK = 2**17
_WRAPPERS = ("data", "function", "toolCall", "toolResult")


def decoded(text: object) -> Any:
    """The JSON that a column holds; if it holds none, the column itself."""
    try:
        return parse(text) if isinstance(text, str) else text
    except (ValueError, limits.LimitError):
        return text


def at(value: Any, *path: str) -> Any:
    """What lies at a path in JSON of any shape, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, indent=2)


def parts_of(content: object) -> tuple[Part, ...]:
    """Of a text, a block, or a list of blocks."""
    blocks = content if isinstance(content, list) else [content]
    return tuple(part for block in blocks for part in _parts(block) if part.text or part.name)


def results(content: object, tool: object = "") -> tuple[Part, ...]:
    """The content of a message that a tool wrote."""
    return tuple(
        Part("tool_result", part.text, as_text(tool)) if part.kind == "text" else part
        for part in parts_of(content)
    )


def _parts(block: object) -> Iterator[Part]:
    if not isinstance(block, dict):
        yield Part("text", as_text(block))
        return
    spelling, body = _unwrapped(block)
    if not (kind := _KINDS.get(re.sub("[_-]", "", spelling.lower()))):
        yield Part("text", body["text"] if isinstance(body.get("text"), str) else "")
        return
    said = next((body[field] for field in _FIELDS[kind] if body.get(field)), None)
    name = as_text(body.get("name") or body.get("tool_name"))
    if kind == "attachment":
        yield Part(kind, as_text(said) or spelling)
    elif kind != "tool_call" and isinstance(said, list | dict):
        yield Part(kind, "\n".join(part.text for part in parts_of(said)) or as_text(said), name)
    else:
        yield Part(kind, as_text(said), name)


def _unwrapped(block: Object) -> tuple[str, Object]:
    if "type" not in block and len(block) == 1:  # Rust's way: {"Text": …}
        ((spelling, body),) = block.items()
        return spelling, body if isinstance(body, dict) else {"text": body}
    body = next((block[name] for name in _WRAPPERS if isinstance(block.get(name), dict)), block)
    return as_text(block.get("type")), body["value"] if isinstance(
        body.get("value"), dict
    ) else body


def start_of(cut_json: object, field: str) -> str:
    """As much of a text field as lies in the start of a JSON document."""
    whole_characters = r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
    found = re.search(rf'"{field}":\s*"({whole_characters})', as_text(cut_json))
    return str(json.loads(f'"{found[1]}"')) if found else ""


def unpacked(data: object) -> str:
    """The text of a value that may be a zstd frame; empty if the frame is damaged."""
    import zstandard

    if not isinstance(data, bytes) or not data.startswith(zstandard.FRAME_HEADER):
        return as_text(data)
    try:
        with zstandard.ZstdDecompressor().stream_reader(data) as reader:
            chunks = iter(lambda: reader.read(_CHUNK), b"")
            return as_text(b"".join(islice(chunks, limits.DOCUMENT_BYTES // _CHUNK)))
    except zstandard.ZstdError:
        return ""
