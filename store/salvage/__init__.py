"""Page-level salvage, in stages that each hand on a plain value."""
