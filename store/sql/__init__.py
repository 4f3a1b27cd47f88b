"""Reading and checking a store through SQLite."""
