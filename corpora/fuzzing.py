"""Run a fuzz target under atheris, with caps on time and memory."""

import random
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

_CAPS = ("-max_total_time=600", "-timeout=10", "-rss_limit_mb=1024", "-max_len=4096")


def fuzz(
    target: Callable[[bytes], None],
    modules: Iterable[object],
    corpus: Iterable[bytes],
    mutate: Callable[[bytes, random.Random], bytes],
) -> None:
    """Half of the mutations are libFuzzer's own, and half are `mutate`'s, which know the format."""
    import atheris

    for module in modules:
        for member in list(vars(module).values()):
            for function in vars(member).values() if isinstance(member, type) else [member]:
                code = getattr(function, "__code__", None)
                if code and code.co_filename == module.__file__:
                    atheris.instrument_func(function)

    def mutator(data: bytes, size: int, seed: int) -> bytes:
        return mutate(data, random.Random(seed))[:size] if seed % 2 else atheris.Mutate(data, size)

    # libFuzzer ends the process itself, so the folder stays, with the inputs that it kept.
    folder = Path(tempfile.mkdtemp(prefix="storemend-fuzz-"))
    for n, data in enumerate(corpus):
        (folder / f"seed-{n}").write_bytes(data)
    options = [*_CAPS, f"-artifact_prefix={folder}/", *sys.argv[1:], str(folder)]
    atheris.Setup([sys.argv[0], *options], target, custom_mutator=mutator)
    atheris.Fuzz()
