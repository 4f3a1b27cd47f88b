"""Each app's reader, on a store built from what is known of its format."""

import json

import apsw
import pytest
import zstandard

from corpora.app_stores import MODELS
from corpora.truth import Truth
from storemend.store import StoremendError, read_conversations
from storemend.store.conversations.model import LOST
from tests.stores import make, query, zero_pages
from tests.support import storemend


def sql(value):
    return apsw.format_sql_value(value if isinstance(value, bytes) else json.dumps(value))


CALL, RESULT = ("tool_call", "read"), ("tool_result", "the file")
ZED = {
    "messages": [
        {"User": {"content": [{"Text": "question"}]}},
        {
            "Agent": {
                "content": [
                    {"Thinking": {"text": "hm"}},
                    {"Text": "answer"},
                    {"ToolUse": {"name": "read", "input": {}}},
                ],
                "tool_results": {"1": {"tool_name": "read", "content": {"Text": "the file"}}},
            }
        },
    ]
}
KIRO = {
    "history": [
        {
            "user": {"content": {"Prompt": {"prompt": "question"}}},
            "assistant": {
                "ToolUse": {"content": "answer", "tool_uses": [{"name": "read", "args": {"p": 1}}]}
            },
        },
        {
            "user": {
                "content": {
                    "ToolUseResults": {"tool_use_results": [{"content": [{"Text": "the file"}]}]}
                }
            },
            "assistant": {"Response": {"content": ""}},
        },
    ]
}
STELLA = [
    ("reasoning", {"delta": "h"}),
    ("reasoning", {"delta": "m"}),
    ("text_delta", {"delta": "ans"}),
    ("text", {"text": "answer"}),
    ("tool_start", {"call": {"call_id": "1", "name": "read", "input": {}}}),
    ("tool_result", {"call_id": "1", "output": {"ok": {"content": "the file"}}}),
]
CRUSH = [
    {"type": "reasoning", "data": {"thinking": "hm"}},
    {"type": "text", "data": {"text": "answer"}},
    {"type": "tool_call", "data": {"name": "read", "input": "{}"}},
    {"type": "tool_result", "data": {"name": "read", "content": "the file"}},
    {"type": "finish", "data": {"reason": "stop"}},
]
GOOSE = [
    {"type": "thinking", "thinking": "hm"},
    {"type": "text", "text": "answer"},
    {"type": "toolRequest", "toolCall": {"value": {"name": "read", "arguments": {}}}},
    {
        "type": "toolResponse",
        "toolResult": {"value": {"content": [{"type": "text", "text": "the file"}]}},
    },
]
BUBBLE = {"type": 2, "text": "answer", "toolFormerData": {"name": "read", "result": "the file"}}
HEADERS = {"fullConversationHeadersOnly": [{"bubbleId": "q"}, {"bubbleId": "a"}]}
ITEMS = [
    {"type": "userMessage", "content": [{"type": "text", "text": "question"}]},
    {"type": "agentMessage", "text": "answer"},
    {"type": "mcpToolCall", "tool": "read", "arguments": {}, "result": "the file"},
]
STORES = {
    "zed": f"""CREATE TABLE threads(id PRIMARY KEY, summary, updated_at, data_type, data);
        INSERT INTO threads VALUES ('c', '', '2026-01-01T00:00:00Z', 'zstd',
          {sql(zstandard.compress(json.dumps(ZED).encode()))})""",
    "kiro": f"""CREATE TABLE conversations_v2(key, conversation_id, value, updated_at);
        INSERT INTO conversations_v2 VALUES ('/p', 'c', {sql(KIRO)}, 1767225600000)""",
    "amazon-q": f"""CREATE TABLE conversations(key, value);
        INSERT INTO conversations VALUES ('c', {sql(KIRO)})""",
    "stella": """CREATE TABLE executions(id INTEGER PRIMARY KEY, kind, provider, model,
          prompt NOT NULL, started_at, session_id);
        CREATE INDEX by_session ON executions(session_id, id);
        CREATE TABLE events(execution_id, seq, ts, event_type, payload);
        INSERT INTO executions VALUES (1, 'k', 'p', 'm', 'question', '2026-01-01 00:00:00', 'c');"""
    + "".join(
        f"INSERT INTO events VALUES (1, {n}, '', '{kind}', {sql(event)});"
        for n, (kind, event) in enumerate(STELLA)
    ),
    "bonsai": """CREATE TABLE projects(id INTEGER PRIMARY KEY); INSERT INTO projects VALUES (4);
        CREATE TABLE sessions(id INTEGER PRIMARY KEY, project_id NOT NULL REFERENCES projects,
          name NOT NULL, started_at_ms NOT NULL);
        CREATE INDEX by_project ON sessions(project_id);
        CREATE TABLE messages(session_id INTEGER REFERENCES sessions, seq, role, content,
          UNIQUE(session_id, seq));
        CREATE TABLE transcript_blocks(session_id, seq, kind, body);
        CREATE TABLE tool_calls(session_id INTEGER, seq, name, args_json, result_json);
        INSERT INTO sessions VALUES (1, 4, '', 1767225600000);
        INSERT INTO messages VALUES (1, 0, 'user', 'question'), (1, 1, 'assistant', 'answer');
        INSERT INTO tool_calls VALUES (1, 0, 'read', '{}', '"the file"')""",
    "crush": f"""CREATE TABLE sessions(id PRIMARY KEY, parent_session_id, title, created_at);
        CREATE TABLE messages(id PRIMARY KEY, session_id
          REFERENCES sessions, role, parts, created_at);
        CREATE INDEX by_session ON messages(session_id);
        INSERT INTO sessions VALUES ('c', NULL, '', 1767225600);
        INSERT INTO messages
          VALUES ('b', 'c', 'user', '[{{"type":"text","data":{{"text":"question"}}}}]', 1),
          ('a', 'c', 'assistant', {sql(CRUSH)}, 1)""",
    "goose": f"""CREATE TABLE sessions(id PRIMARY KEY, name, working_dir, created_at);
        CREATE TABLE messages(id INTEGER PRIMARY KEY, session_id REFERENCES sessions, role,
          content_json, created_timestamp);
        CREATE INDEX by_session ON messages(session_id);
        INSERT INTO sessions VALUES ('c', '', '/p', '2026-01-01 00:00:00');
        INSERT INTO messages VALUES (1, 'c', 'user', '[{{"type":"text","text":"question"}}]', 1),
          (2, 'c', 'assistant', {sql(GOOSE)}, 1)""",
    "cursor": f"""CREATE TABLE ItemTable(key UNIQUE
          , value); CREATE TABLE cursorDiskKV(key UNIQUE, value);
        INSERT INTO ItemTable
          VALUES ('composer.composerHeaders', '{{"allComposers":[{{"composerId":"c"}}]}}');
        INSERT INTO cursorDiskKV VALUES ('bubbleId:c:a', CAST({sql(BUBBLE)} AS BLOB)),
          ('bubbleId:c:q', '{{"type":1,"text":"question"}}'), ('composerData:c', {sql(HEADERS)})""",
    "codex": "CREATE TABLE thread_items(thread_id, rollout_ordinal, created_at_ms, item_json);"
    + "".join(
        f"INSERT INTO thread_items VALUES ('c', {n}, 1, {sql(item)});"
        for n, item in enumerate(ITEMS)
    ),
}


@pytest.mark.parametrize("app", STORES)
def test_roles_words_and_tools_are_read_and_searched(app):
    (talk,) = read_conversations(store := make("any name", STORES[app]))
    parts = [part for message in talk.messages for part in message.parts]
    assert (talk.app, talk.title) == (app, "question")
    assert [(m.role, m.text) for m in talk.messages[:2]] == [
        ("user", "question"),
        ("assistant", "answer"),
    ]
    assert CALL in [(p.kind, p.name) for p in parts] and RESULT in [(p.kind, p.text) for p in parts]
    thoughts = [part.text for part in parts if part.kind == "reasoning"]
    assert thoughts == ["hm"] * (app in ("zed", "stella", "crush", "goose"))
    for text in ("QUESTION", "the file"):
        assert len(storemend("history", "search", text, store, "--json").json["matches"]) == 1


def test_warp_yields_its_prompts_and_cursors_command_line_its_blobs():
    make(
        "warp",
        """CREATE TABLE agent_conversations(conversation_id, last_modified_at);
        CREATE TABLE ai_queries(conversation_id, input, start_ts);
        INSERT INTO ai_queries VALUES ('c', '[{"Query":{"text":"question"}}]', '2026-01-01')""",
    )
    make(
        "chat/store.db",
        """CREATE TABLE meta(key, value); CREATE TABLE blobs(id, data);
        INSERT INTO blobs
          VALUES (1, x'0a20'), (2, CAST('{"role":"user","content":"question"}' AS BLOB))""",
    )
    assert {(t.app, t.messages[0].text) for t in read_conversations("warp", "chat")} == {
        ("warp", "question"),
        ("cursor", "question"),
    }


def test_llms_earlier_tables_and_borrowed_fragments_are_read(home):
    store = make(
        MODELS["llm"].build(home, {0: ["x", "answer"]}),
        """
        INSERT INTO fragments VALUES (1, 'a novel');
        UPDATE parts
          SET text = NULL, payload = '{"text_ref":[{"fragment":1},{"literal":"!"}]}' WHERE id = 1;
        INSERT INTO part_fragments VALUES (1, 1);
        INSERT INTO responses
          VALUES ('r', 'old question', NULL, 'old answer', NULL, '2020-01-01')""",
    )
    said = [[message.text for message in talk.messages] for talk in read_conversations(store)]
    assert said == [["a novel!", "answer"], ["old question", "old answer"]]
    assert "1 match in" in storemend("history", "search", "novel").out


def test_an_unknown_store_yields_its_text_by_table_in_any_encoding_but_no_secrets():
    make(
        "x.db",
        """PRAGMA encoding = 'UTF-16le'; CREATE TABLE "odd ""name"(role, body, n);
        INSERT INTO "odd ""name" VALUES ('user', 'héllo there', 1);
        CREATE TABLE numbers(n); INSERT INTO numbers VALUES (1);
        CREATE TABLE credentials(v); INSERT INTO credentials VALUES ('sk-secret')""",
    )
    (talk,) = read_conversations("x.db")
    assert (talk.app, talk.id, talk.messages[0].role, talk.messages[0].text) == (
        None,
        'odd "name',
        "user",
        "héllo there",
    )


def test_a_host_that_has_the_store_open_can_read_it_and_errors_are_ours():
    host = apsw.Connection(str(make("host.db", STORES["goose"])))
    assert [talk.id for talk in read_conversations("host.db")] == ["c"]
    host.close()
    with pytest.raises(StoremendError, match="absent: "):
        list(read_conversations("absent"))


def repaired_without(app, table):
    store = make("app.db", STORES[app])
    zero_pages(store, Truth(store).trees[table].leaves)
    assert storemend("repair", store).code == 0
    return store


@pytest.mark.parametrize("app", ["bonsai", "crush", "goose"])
def test_a_lost_session_gets_a_placeholder_titled_by_its_first_message(app):
    (talk,) = read_conversations(store := repaired_without(app, "sessions"))
    assert talk.title == "question (recovered by storemend)" and not query(
        store, "PRAGMA foreign_key_check"
    )


@pytest.mark.parametrize(
    ("app", "table"),
    [
        ("bonsai", "messages"),
        ("crush", "messages"),
        ("goose", "messages"),
        ("stella", "executions"),
    ],
)
def test_a_lost_message_is_marked_where_it_lay(app, table):
    (talk,) = read_conversations(repaired_without(app, table))
    assert talk.messages[0].text == LOST and talk.messages[0].damage == "lost"


def test_cursors_list_is_rebuilt_and_united():
    listed = "SELECT value FROM ItemTable"
    store = repaired_without("cursor", "ItemTable")
    other = make("old.db", STORES["cursor"].replace(":c", ":d").replace('"c"', '"d"'))
    assert storemend("merge", other, "--into", store, "--keep-new").code == 0
    heads = json.loads(query(store, listed)[0][0])["allComposers"]
    assert [head["composerId"] for head in heads] == ["c", "d"]


def test_zed_refuses_an_odd_date_until_it_is_mended():
    store = make("zed.db", STORES["zed"].replace("T00:00:00Z", " 00:00:00"))
    assert storemend("doctor", store).code == 1 and storemend("repair", store).code == 0
    assert query(store, "SELECT updated_at FROM threads") == [("2026-01-01T00:00:00+00:00",)]


def test_stellas_events_follow_their_turn_into_a_fresh_store():
    fresh = make(
        "new.db",
        STORES["stella"]
        .replace("question", "later")
        .replace("'c'", "'d'")
        .replace("answer", "reply"),
    )
    assert storemend("merge", make("old.db", STORES["stella"]), "--into", fresh).code == 0
    assert {t.messages[0].text: t.messages[1].text for t in read_conversations(fresh)} == {
        "question": "answer",
        "later": "reply",
    }
