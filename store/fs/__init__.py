"""Files, names and locks: the only package that knows which system it runs on."""
