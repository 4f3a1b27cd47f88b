"""What the archive holds for a target, according to the manifests."""

from __future__ import annotations

import os
from pathlib import Path

from ..draft import Draft
from ..legacy.legacy_files import live_files
from .manifest import Manifest, ManifestError, Move, read_manifests, unfinished


class Archives:
    def __init__(self, draft: Draft, *, needed: bool) -> None:
        """A manifest that cannot be used is a blocking issue if `needed`, and else a warning."""
        self.target = draft.target
        manifests, faults = read_manifests(self.target.state)
        self.runs: dict[Manifest, list[Move]] = {}
        for manifest in manifests:
            try:
                if manifest.record_of(self.target):
                    self.runs[manifest] = manifest.moves(self.target)
            except ManifestError as error:
                faults.append((manifest.path, str(error)))
        for path, fault in faults:
            message = f"the manifest cannot be used: {fault}"
            next_action = (
                "Put a good copy in its place, or move it away. The files that it archived are in "
                f"{self.target.archive}, each under a name that contains its old one."
            )
            if needed:
                draft.block("manifest_unreadable", message, next_action, file=path)
            else:
                draft.warn("manifest_unreadable", message, file=path, next_action=next_action)
        self.unfinished = unfinished(list(self.runs), self.target)

    def files_to_import(self) -> dict[str, Path]:
        """The legacy files as they will be once those of unfinished runs are put back."""
        moves = [move for manifest in self.unfinished for move in self.runs[manifest]]
        return {m.source.name: m.archive for m in moves if is_held(m)} | live_files(self.target)


def is_held(move: Move) -> bool:
    """Whether the archive has a regular file for it."""
    return os.path.isfile(move.archive) and not move.archive.is_symlink()
