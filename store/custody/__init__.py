"""Sole charge of a store's files: the lock, the renames and their record."""
