"""Backups that are known to be good."""
