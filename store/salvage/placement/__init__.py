"""Which rows enter which table."""
