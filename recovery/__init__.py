"""Recovery worktrees: find an agent run's changes, and merge or keep them safely."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .commands.closing import discard_recovery as discard_recovery
    from .commands.keeping import keep_recovery as keep_recovery
    from .commands.looking import inspect_recovery as inspect_recovery
    from .commands.looking import list_recoveries as list_recoveries
    from .commands.merging import MergeRefusedError as MergeRefusedError
    from .commands.merging import merge_recovery as merge_recovery
    from .commands.pruning import plan_prune as plan_prune
    from .commands.pruning import prune_recoveries as prune_recoveries
    from .commands.running import run_isolated as run_isolated
    from .reports import Inspection as Inspection
    from .reports import Listing as Listing
    from .reports import Outcome as Outcome
    from .reports import PrunePlan as PrunePlan
    from .reports import Recovery as Recovery

# Imported on use, because `doctor` passes through here and must start quickly.
_HOMES = {
    "Inspection": "reports",
    "Listing": "reports",
    "MergeRefusedError": "commands.merging",
    "Outcome": "reports",
    "PrunePlan": "reports",
    "Recovery": "reports",
    "discard_recovery": "commands.closing",
    "inspect_recovery": "commands.looking",
    "keep_recovery": "commands.keeping",
    "list_recoveries": "commands.looking",
    "merge_recovery": "commands.merging",
    "plan_prune": "commands.pruning",
    "prune_recoveries": "commands.pruning",
    "run_isolated": "commands.running",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
