# The public names. Each is imported on first use, so that `doctor` starts quickly.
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
