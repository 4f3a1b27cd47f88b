"""OpenClaw's agent database."""
