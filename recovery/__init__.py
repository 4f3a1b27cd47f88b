"""Recovery worktrees: find an agent run's changes, and merge or keep them safely."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .closing import discard_recovery as discard_recovery
    from .keeping import keep_recovery as keep_recovery
    from .looking import inspect_recovery as inspect_recovery
    from .looking import list_recoveries as list_recoveries
    from .merging import MergeRefusedError as MergeRefusedError
    from .merging import merge_recovery as merge_recovery
    from .pruning import plan_prune as plan_prune
    from .pruning import prune_recoveries as prune_recoveries
    from .reports import Inspection as Inspection
    from .reports import Listing as Listing
    from .reports import Outcome as Outcome
    from .reports import PrunePlan as PrunePlan
    from .reports import Recovery as Recovery
    from .running import run_isolated as run_isolated

# Imported on use, because `doctor` passes through here and must start quickly.
_HOMES = {
    "Inspection": "reports",
    "Listing": "reports",
    "MergeRefusedError": "merging",
    "Outcome": "reports",
    "PrunePlan": "reports",
    "Recovery": "reports",
    "discard_recovery": "closing",
    "inspect_recovery": "looking",
    "keep_recovery": "keeping",
    "list_recoveries": "looking",
    "merge_recovery": "merging",
    "plan_prune": "pruning",
    "prune_recoveries": "pruning",
    "run_isolated": "running",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
