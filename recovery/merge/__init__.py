"""Planning and applying a run's change to its source."""
