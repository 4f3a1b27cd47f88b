"""What the pages hold, and where the holes are."""
