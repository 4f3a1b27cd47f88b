"""SQLite's file format, as bytes: nothing here opens a connection."""
