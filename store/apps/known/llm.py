"""llm: a message is named by a hash of its words and its parent, which proves a mended link."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...conversations.blocks import as_text, at, decoded, listed, parts_of
from ...conversations.model import (
    IS_LOST,
    LOST,
    SEARCH_INDEX,
    UNPLACED,
    Heading,
    Message,
    Part,
    PartKind,
    best_words,
    moment,
    placeholder_title,
)
from ...conversations.tables import Row, Tables
from ..app import App, Ledger, Sieve

if TYPE_CHECKING:
    from ...conversations.mending import Mending

_TREE = ("threads", "turns", "messages", "parts", "turn_search")
_INPUT_ROLES = ("user", "tool")
_UNPLACED_ID = "storemend-unplaced"
_TIPS = "SELECT tip_message_hash FROM turns WHERE tip_message_hash NOT NULL"
_OLD_TOOLS: list[tuple[PartKind, str]] = [("tool_result", "output"), ("tool_call", "arguments")]
_OLD_ID = "coalesce(conversation_id, id)"


class Llm(App):
    name = "llm"
    overrides = ("$LLM_USER_PATH",)
    folders = ("$CONFIG/io.datasette.llm",)
    stores = ("logs.db",)
    first_start, needs_empty_file = "Run `llm logs` once", True

    signature = ("_llm_migrations.name", "responses.prompt")
    ledger = Ledger("_llm_migrations", "name", rest={})
    history = ("parts", "messages", "turns", "threads", "responses", "conversations")
    witnesses = ("turns", "responses", "threads", "conversations")

    def headings(self, t: Tables) -> Iterator[Heading]:
        turns = [f"SELECT {_OLD_ID} AS id, datetime_utc FROM responses WHERE {_only_old(t)}"]
        turns += ["SELECT thread_id, datetime_utc FROM turns"] * t.has("turns")
        tables = filter(t.has, ("conversations", "threads"))
        names = {r["id"]: r["name"] for n in tables for r in t.select(f"SELECT id, name FROM {n}")}
        for row in t.select(
            "SELECT id, min(datetime_utc) AS first, max(datetime_utc) AS last, count(*) AS n"
            f" FROM ({' UNION ALL '.join(turns)}) GROUP BY 1"
        ):
            times = moment(row["first"]), moment(row["last"])
            yield Heading(as_text(row["id"]), as_text(names.get(row["id"])), *times, 2 * row["n"])

    def messages(self, t: Tables, conversation: str) -> Iterator[Message]:
        yield from (said for _, said in _old_turns(t, f"{_OLD_ID} = ?", conversation))
        turns = "SELECT * FROM turns WHERE thread_id IS nullif(?, '') ORDER BY id"
        for n, turn in enumerate(t.select(turns, conversation) if t.has("turns") else ()):
            for row in _segment(t, turn, from_root=n == 0):
                yield Message(
                    as_text(row["role"]), _parts(t, row["hash"]), moment(turn["datetime_utc"])
                )

    def matches(self, t: Tables, sieve: Sieve) -> Iterator[tuple[str, Message]]:
        yield from _old_turns(t, sieve("prompt", "response", "system"))
        if not t.has("turns"):
            return
        turns = {
            turn["tip_message_hash"]: turn
            for turn in t.select("SELECT tip_message_hash, thread_id, datetime_utc FROM turns")
        }
        borrowing = (
            "SELECT part_id FROM part_fragments WHERE fragment_id IN (SELECT id FROM fragments"
            f" WHERE {sieve('content')})"
        )
        for key in t.values(
            "SELECT DISTINCT message_hash FROM parts"
            f" WHERE {sieve('text', 'payload')} OR id IN ({borrowing})"
        ):
            if turn := next(filter(None, map(turns.get, _downwards(t, key))), None):
                said = Message(
                    as_text(_row(t, key).get("role")), _parts(t, key), moment(turn["datetime_utc"])
                )
                yield as_text(turn["thread_id"]), said

    def mend(self, m: Mending) -> None:
        for remnant in m.remnants("responses"):
            words = [
                best_words(remnant.values.get(c), "", remnant.cut.get(c))
                for c in ("prompt", "response")
            ]
            for fate in filter(None, (w.fate for w in words)):
                m.count(remnant.values.get("conversation_id"), fate)
            if remnant.values.get("prompt") or remnant.cut:
                m.put(
                    "responses",
                    {
                        "prompt": words[0].text,
                        "response": words[1].text,
                        "options_json": "{}",
                        **remnant.values,
                    },
                )
        for table, content in (("fragments", LOST), ("schemas", "{}")):
            for key, remnant in m.remnants_by(table, "id").items():
                m.put_placeholder(table, {"id": key, "content": content, **remnant.values})
        if m.has("turns") and m.is_damaged(*_TREE):
            m.set_aside("messages", "its role is garbled", "role NOT GLOB '[a-z]*'")
            _TreeMender(m).run()

    def conversation_key(self, t: Tables) -> tuple[str, str] | None:
        return None  # Its ids are random.

    def rows_of(self, t: Tables, literal: str) -> dict[str, str]:
        chosen = {"responses": f"{_OLD_ID} = {literal}"}
        if t.has("turns"):
            chain = (
                "WITH chain(hash) AS (SELECT tip_message_hash FROM turns"
                f" WHERE thread_id = {literal}"
                " UNION SELECT parent_hash FROM messages JOIN chain USING (hash)) SELECT hash"
                " FROM chain"
            )
            chosen |= {"threads": f"id = {literal}", "turns": f"thread_id = {literal}"}
            chosen |= {"messages": f"hash IN ({chain})"}
        return chosen


def _only_old(t: Tables) -> str:
    """Some releases wrote each turn to both sets of tables."""
    return "id NOT IN (SELECT id FROM turns)" if t.has("turns") else "1"


def _old_turns(t: Tables, where: str, *values: str) -> Iterator[tuple[str, Message]]:
    found = f"SELECT {_OLD_ID} AS thread, * FROM responses WHERE ({where}) AND {_only_old(t)}"
    for row in t.select(f"{found} ORDER BY id", *values):
        thought = [Part("reasoning", as_text(row["reasoning"]))] if row.get("reasoning") else []
        outcomes, calls = (
            [
                Part(kind, as_text(tool[column]), as_text(tool["name"]))
                for tool in t.select(f"SELECT * FROM {kind}s WHERE response_id = ?", row["id"])
            ]
            if t.has(f"{kind}s", column)
            else []
            for kind, column in _OLD_TOOLS
        )
        for role, parts in (
            ("system", parts_of(row.get("system"))),
            ("user", (*outcomes, *parts_of(row["prompt"]))),
            ("assistant", (*thought, *parts_of(row["response"]), *calls)),
        ):
            if parts:
                yield as_text(row["thread"]), Message(role, parts, moment(row["datetime_utc"]))


def _row(t: Tables, key: object) -> Row:
    return t.first("SELECT * FROM messages WHERE hash = ?", key)


def _upwards(t: Tables, key: object) -> Iterator[Row]:
    seen = set()
    while key not in seen and (row := _row(t, key)):
        seen.add(key)
        yield row
        key = row["parent_hash"]


def _downwards(t: Tables, key: object) -> Iterator[Any]:
    seen = set()
    while key and key not in seen:
        seen.add(key)
        yield key
        key = t.first("SELECT hash FROM messages WHERE parent_hash = ?", key).get("hash")


def _segment(t: Tables, turn: Row, from_root: bool = False) -> list[Row]:
    """What the turn was given since the last answer, and what it added."""
    rows, is_input = [], False
    for row in _upwards(t, turn["tip_message_hash"]):
        is_input |= row["hash"] == turn["parent_message_hash"]
        if is_input and row["role"] not in _INPUT_ROLES and not from_root:
            break
        rows.append(row)
    return rows[::-1]


def _parts(t: Tables, key: object) -> tuple[Part, ...]:
    blocks = []
    for row in t.select("SELECT * FROM parts WHERE message_hash = ? ORDER BY position", key):
        block = payload if isinstance(payload := decoded(row["payload"]), dict) else {}
        pieces = (
            at(piece, "literal")
            or t.first("SELECT content FROM fragments WHERE id = ?", at(piece, "fragment")).get(
                "content"
            )
            for piece in listed(block.get("text_ref"))
        )
        blocks.append(
            block | {"type": row["type"], "text": row["text"] or "".join(map(as_text, pieces))}
        )
    return parts_of(blocks)


def _text(t: Tables, key: object) -> str:
    return "".join(part.text for part in _parts(t, key) if part.kind == "text")


def _hash(parent: object, role: str, text: str) -> str:
    """That of a message of one text part."""
    import hashlib

    whole = {"parent": parent, "message": {"role": role, "parts": [{"type": "text", "text": text}]}}
    spelled = json.dumps(whole, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"b2:{hashlib.blake2b(spelled.encode(), digest_size=16).hexdigest()}"


class _TreeMender:
    def __init__(self, m: Mending) -> None:
        self.m = m
        self.lost_turns = m.remnants_by("turns", "id")
        self.lost_parts = [r for r in m.remnants("parts") if "message_hash" in r.values]
        self.lost_messages = m.remnants_by("messages", "hash")
        self.named = {*self.lost_messages, *(r.values["message_hash"] for r in self.lost_parts)}
        self.named |= {r.values.get("parent_hash") for r in m.remnants("messages")}
        self.named |= set(
            m.values(
                "SELECT hash FROM messages UNION SELECT parent_hash FROM messages"
                " UNION SELECT message_hash FROM parts UNION SELECT tip_message_hash FROM threads"
                " UNION SELECT parent_message_hash FROM turns UNION SELECT tip_message_hash"
                " FROM turns"
            )
        )
        self.named.discard(None)
        self.present = set(m.values("SELECT hash FROM messages"))
        self.fates: dict[str, str] = {}

    def run(self) -> None:
        self.m.run("CREATE INDEX storemend_tips ON turns(tip_message_hash)")
        self._link_by_hashes()
        self._restore_from_search()
        self._link_by_turns()
        self._mark_lost_parts()
        if self.m.is_damaged("turns"):
            self._cover_with_turns()
        self._place_threads()
        self._search_again()
        self.m.run("DROP INDEX storemend_tips")

    def _link(self, key: Any, parent: object, role: str | None) -> None:
        if key and key not in self.present:
            known = self.lost_messages[key].values if key in self.lost_messages else {}
            self.m.put("messages", {"hash": key, "parent_hash": parent, "role": role, **known})
            self.present.add(key)
            self.named.add(key)

    def _link_by_hashes(self) -> None:
        """Parts are written in the order of their messages, so the last one is a likely parent."""
        last = None
        for key in self.m.values("SELECT message_hash FROM parts GROUP BY 1 ORDER BY min(id)"):
            if key not in self.present:
                known = self.lost_messages[key].values if key in self.lost_messages else {}
                text = _text(self.m, key)
                for parent in {known.get("parent_hash"), last, None}:
                    for role in ("user", "assistant", "system"):
                        if _hash(parent, role, text) == key:
                            self._link(key, parent, role)
            last = key

    def _restore_from_search(self) -> None:
        """Each turn's prompt and response stand in `turn_search` too, in the order of time."""
        m, tips = self.m, dict[Any, Any]()
        for copy in m.select("SELECT id, turn_id FROM turn_search ORDER BY id"):
            turn = m.first("SELECT * FROM turns WHERE id = ?", key := copy["turn_id"])
            texts = m.first("SELECT prompt, response FROM turn_search WHERE id = ?", copy["id"])
            prompt, response = map(as_text, texts.values())
            if not turn and (key in self.lost_turns or m.may_lack("turns", id=key)):
                turn = self._turn_of(key, prompt, response, tips)
            if turn:
                self._restore_text(turn["parent_message_hash"], prompt)
                self._restore_text(turn["tip_message_hash"], response)
                tips[turn["thread_id"]] = tips["last"] = turn["tip_message_hash"]

    def _turn_of(self, key: str, prompt: str, response: str, tips: dict[Any, Any]) -> Row:
        thread = self.lost_turns[key].values.get("thread_id") if key in self.lost_turns else None
        # The turn before it may have lost its own row of `turn_search`.
        earlier = self.m.values(f"{_TIPS} AND id < ? ORDER BY id DESC LIMIT 8", key)
        for parent in (tips.get(thread), tips.get("last"), None, *tips.values(), *earlier):
            answer = _hash(question := _hash(parent, "user", prompt), "assistant", response)
            if {question, answer} & self.named:
                break
        else:
            question, answer = self._by_words(prompt, response)
            if not answer:  # Nothing else is left of it.
                parent = tips.get(thread := thread or _UNPLACED_ID)
                answer = _hash(question := _hash(parent, "user", prompt), "assistant", response)
        self._link(question, parent, "user")
        self._link(answer, question, "assistant")
        return self._put_turn(key, thread, question, answer)

    def _by_words(self, prompt: str, response: str) -> tuple[Any, Any]:
        """For messages with more than a text, whose hashes cannot be computed again."""
        for row in self.m.select(
            "SELECT parent_hash, hash FROM messages WHERE role = 'assistant'"
            f" AND hash NOT IN ({_TIPS}) ORDER BY rowid"
        ):
            asked, answered = (_text(self.m, key) for key in row.values())
            agreeing = (asked and asked == prompt, answered and answered == response)
            if any(agreeing) and asked in ("", prompt) and answered in ("", response):
                return row["parent_hash"], row["hash"]
        return None, None

    def _restore_text(self, key: object, text: str) -> None:
        has_text = self.m.first("SELECT 1 FROM parts WHERE message_hash = ? AND type = 'text'", key)
        if key and text and not has_text and self.m.is_damaged("parts"):
            self._put_part(key, text, SEARCH_INDEX)

    def _put_part(self, key: Any, text: str, fate: str) -> None:
        taken = self.m.values("SELECT position FROM parts WHERE message_hash = ?", key)
        position = min(set(range(len(taken) + 1)) - set(taken))
        if self.m.put(
            "parts", {"message_hash": key, "position": position, "type": "text", "text": text}
        ):
            self.fates[key] = fate

    def _link_by_turns(self) -> None:
        tips: dict[Any, Any] = {}
        for turn in list(
            self.m.select(
                "SELECT thread_id, parent_message_hash, tip_message_hash FROM turns ORDER BY id"
            )
        ):
            thread, question, answer = turn.values()
            self._link(question, tips.get(thread), "user")
            self._link(answer, question, "assistant")
            tips[thread] = answer
        for key in sorted(self.named - self.present):
            self._link(key, None, None)
        for key in self.m.values("SELECT hash FROM messages WHERE role IS NULL"):
            self.m.run("UPDATE messages SET role = ? WHERE hash = ?", self._role_by_turn(key), key)

    def _role_by_turn(self, key: str) -> str:
        """Counted from the nearest message of known role, above or below."""
        for way in (_upwards(self.m, key), (_row(self.m, k) for k in _downwards(self.m, key))):
            for steps, row in enumerate(way):
                if row.get("role"):
                    return ("assistant", "user")[(steps + (row["role"] in _INPUT_ROLES)) % 2]
        return "user"

    def _mark_lost_parts(self) -> None:
        cuts = {r.values["message_hash"]: r.cut.get("text") for r in self.lost_parts}
        for key in self.m.values("SELECT hash FROM messages EXCEPT SELECT message_hash FROM parts"):
            if key in cuts or self.m.may_lack("parts", message_hash=key):
                self._put_part(key, *best_words(None, "", cuts.get(key)))

    def _cover_with_turns(self) -> None:
        """llm lists turns, so a message in none of them is not shown."""
        m = self.m
        for key in m.values(
            f"SELECT hash FROM messages AS m WHERE role = 'user' AND hash NOT IN ({_TIPS})"
            " AND NOT EXISTS (SELECT 1 FROM messages WHERE parent_hash = m.hash)"
        ):
            if _text(m, key) != LOST:
                self._link(answer := _hash(key, "assistant", LOST), key, "assistant")
                self._put_part(answer, LOST, IS_LOST)
        turns = m.select("SELECT parent_message_hash, tip_message_hash FROM turns")
        shown = {row["hash"] for turn in list(turns) for row in _segment(m, turn)}
        for answer in m.values("SELECT hash FROM messages WHERE role = 'assistant' ORDER BY rowid"):
            # Earlier answers first, for a turn's id follows from the one before it.
            waiting = []
            for row in _upwards(m, answer):
                if row["hash"] in shown:
                    break
                shown.add(row["hash"])
                waiting += [row] * (row["role"] == "assistant")
            pairs = ((row["parent_hash"], row["hash"]) for row in waiting)
            said = any(_text(m, key) not in ("", LOST) for pair in pairs for key in pair)
            if not said and not self._turn_before(answer):
                continue  # Nothing is left to show, and nowhere to say so.
            for row in reversed(waiting):
                self._put_turn(None, None, row["parent_hash"], row["hash"])

    def _turn_before(self, key: Any) -> Row:
        ending = "SELECT * FROM turns WHERE tip_message_hash = ?"
        turns = (self.m.first(ending, row["hash"]) for row in _upwards(self.m, key))
        return next(filter(None, turns), {})

    def _turn_after(self, key: Any) -> Row:
        """Or, with no id, the end of a thread."""
        ending = (
            "SELECT id, thread_id FROM turns WHERE tip_message_hash = ?1"
            " UNION ALL SELECT NULL, id FROM threads WHERE tip_message_hash = ?1"
        )
        return next(filter(None, (self.m.first(ending, k) for k in _downwards(self.m, key))), {})

    def _put_turn(self, key: str | None, thread: Any, question: Any, answer: Any) -> Row:
        m = self.m
        after, before = self._turn_after(answer), self._turn_before(question)
        thread = thread or (after or before).get("thread_id") or f"storemend-{answer[-16:]}"
        # Where its link upwards is lost, it follows the last turn that is not known to be later.
        earlier = "SELECT * FROM turns WHERE thread_id = ? AND id < ? ORDER BY id DESC"
        before = before or m.first(earlier, thread, key or after.get("id") or "~")
        # Ids sort by time, and a thread's own comes just before its first turn's.
        key = key or f"{(before.get('id') or thread)[:26]}{m.db.total_changes():09}"
        near = before or m.first("SELECT * FROM turns ORDER BY thread_id = ? DESC, id", thread)
        row = {
            "id": key,
            "thread_id": thread,
            "parent_message_hash": question,
            "tip_message_hash": answer,
        }
        row |= {
            "model": near.get("model", "unknown"),
            "datetime_utc": _time_of(key) or near.get("datetime_utc"),
        }
        m.put_placeholder("turns", row)
        return row

    def _place_threads(self) -> None:
        m = self.m
        for thread in m.values(
            "SELECT thread_id FROM turns WHERE thread_id NOT NULL EXCEPT SELECT id FROM threads"
        ):
            of_thread = "SELECT * FROM turns WHERE thread_id = ? ORDER BY id"
            first, last = m.first(of_thread, thread), m.first(f"{of_thread} DESC", thread)
            title = placeholder_title(_text(m, first["parent_message_hash"]))
            row = {"id": thread, "name": UNPLACED if thread == _UNPLACED_ID else title}
            m.put_placeholder(
                "threads",
                row
                | {
                    "tip_message_hash": last["tip_message_hash"],
                    "datetime_utc": first["datetime_utc"],
                },
            )

    def _search_again(self) -> None:
        m = self.m
        searched = set(m.values("SELECT turn_id FROM turn_search"))
        for turn in list(
            m.select("SELECT id, thread_id, parent_message_hash, tip_message_hash FROM turns")
        ):
            key, thread, *hashes = turn.values()
            for fate in filter(None, (self.fates.pop(h, None) for h in hashes)):
                m.count(thread, fate)
            if key not in searched and any(texts := [_text(m, h) for h in hashes]):
                m.put(
                    "turn_search",
                    dict(zip(("turn_id", "prompt", "response"), (key, *texts), strict=True)),
                )
        m.derived_again.add("turn_search")


def _time_of(turn: str) -> str | None:
    """An id starts with its milliseconds, in Crockford's base 32."""
    digits = ["0123456789abcdefghjkmnpqrstvwxyz".find(letter) for letter in turn[:10]]
    time = min(digits) >= 0 and moment(sum(d << 5 * n for n, d in enumerate(reversed(digits))))
    return time.isoformat() if time else None
