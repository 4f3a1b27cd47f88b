"""The archived originals, and the manifest of their moves."""
