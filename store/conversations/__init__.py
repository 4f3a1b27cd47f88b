"""Conversations and messages, as seen through a connection and an app."""
