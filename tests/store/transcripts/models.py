"""What each app would make of a file, written apart from storemend's readers."""

import json

from corpora.agent_transcripts import LINKS, MARK, PROJECTION, line_of, marks_in, query


def records_in(path):
    data = path.read_bytes()
    assert data.endswith(b"\n")
    return [json.loads(line.decode()) for line in data.splitlines()]


def path_of(app, records):
    """The records that the model is sent."""
    if app == "codex":
        return records
    key, link = LINKS[app]
    nodes = {record[key]: record for record in records if link in record and key in record}
    path, at = [], records[-1].get(key) if app == "pi" else list(nodes)[-1]
    while at is not None:
        path.insert(0, nodes.pop(at))
        at = path[0][link]
    return path


def sent(app, path):
    return [m for record in path_of(app, records_in(path)) for m in marks_in(line_of(record))]


def marks(text):
    return MARK.findall(text)


def assert_codex_can_go_on(talk):
    """Ordinals rise, and whatever points into the rollout points at the end of the right record."""
    data, records = talk.path.read_bytes(), records_in(talk.path)
    numbers = [record["ordinal"] for record in records]
    assert numbers == sorted(set(numbers))
    assert (records[0]["type"], records[0]["payload"]["id"]) == ("session_meta", talk.id)
    pointers = query(
        talk.home / PROJECTION,
        "SELECT next_rollout_ordinal, next_rollout_byte_offset FROM thread_history_projection_state"
        " WHERE thread_id = ?1 UNION SELECT rollout_ordinal, rollout_byte_offset FROM thread_turns"
        " WHERE thread_id = ?1",
        talk.id,
    )
    for ordinal, offset in pointers:
        assert_points(data, ordinal, offset)
    return bool(pointers)


def assert_points(data, ordinal, offset):
    assert data[offset - 1 : offset] == b"\n"
    assert json.loads(data[:offset].splitlines()[-1])["ordinal"] == ordinal - 1
