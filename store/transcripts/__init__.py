"""The JSONL transcripts of Codex, pi and Claude Code: find, check, rewrite and read them."""
