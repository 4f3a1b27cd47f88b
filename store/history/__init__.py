"""Read conversations from any source, with no app and no change."""
