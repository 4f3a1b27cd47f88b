# The public names. Each is imported on first use, so that `doctor` starts quickly.
from .modes.running import run_migration as run_migration
from .report import Issue as Issue
from .report import Report as Report
from .report import TargetReport as TargetReport
