"""OpenClaw's legacy files: the index and the transcripts."""
