"""Recovery worktrees."""
