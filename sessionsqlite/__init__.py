"""OpenClaw's legacy JSON and JSONL sessions, to SQLite and back."""
