"""The formats of an export. Each module has `conversation` and `index`."""
