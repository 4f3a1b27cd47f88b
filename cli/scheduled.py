"""What a scheduler starts: `python -m storemend.cli.scheduled [NAME=VALUE...] WORD...`."""

import os
import sys

from .main import main

if __name__ == "__main__":
    words = sys.argv[1:]
    while words and "=" in words[0]:
        name, _, value = words.pop(0).partition("=")
        os.environ[name] = value
    with open(os.devnull, "w", encoding="utf-8") as nowhere:  # pythonw has no streams.
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere
        main(words, prog_name="storemend")
