"""Running git, and reading what it stores."""
