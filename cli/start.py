"""The installed command. Python's collector would take a fifth of a short run, and free nothing."""

import gc


def run() -> None:
    gc.disable()
    from .main import main

    try:
        main()
    finally:
        gc.freeze()  # Spares the collections at exit.
