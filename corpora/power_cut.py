"""What a power cut leaves of a command that was at work: all that it had not yet synced may go."""

import os
import random
from pathlib import Path

_BLOCK = 4096


def lose_unsynced(steps, seed):
    """`steps` are those that `store.fs.files` announced and carried out, each `[action, *paths]`.

    A file's unsynced blocks read as zeros, or its end is gone. A folder loses the last of its
    unsynced renames, as a journalling file system keeps their order.
    """
    dice, dirty, renames = random.Random(seed), set(), []
    for action, *paths in steps:
        if action in ("create", "write"):
            dirty.add(paths[0])
        elif action == "sync":
            dirty.discard(paths[0])
        elif action == "sync-folder":
            renames = [move for move in renames if str(Path(move[1]).parent) != paths[0]]
        elif action in ("rename", "replace"):
            renames += [paths] if action == "rename" else []
            dirty = {paths[1] if path == paths[0] else path for path in dirty}
    for path in sorted(filter(os.path.isfile, dirty)):
        data = Path(path).read_bytes()
        blocks = (data[at : at + _BLOCK] for at in range(0, dice.randint(0, len(data)), _BLOCK))
        Path(path).write_bytes(b"".join(dice.choice((b, bytes(len(b)))) for b in blocks))
    for source, target in reversed(renames[dice.randint(0, len(renames)) :]):
        if os.path.lexists(target) and not os.path.lexists(source):
            os.rename(target, source)
