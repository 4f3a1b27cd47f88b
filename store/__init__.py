"""One SQLite file set."""
