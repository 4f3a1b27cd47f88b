"""All that we know of each app, in one module for each."""
