"""The commands that replace or rewrite a store."""
