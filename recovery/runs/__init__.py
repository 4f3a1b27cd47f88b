"""Finding, recording and capturing runs."""
