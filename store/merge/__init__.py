"""Add a salvage's rows to the store that its app has made since."""
