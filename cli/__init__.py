"""The `storemend` command. Its flags, exit codes and JSON are public; its Python names are not."""
