"""The operating system, behind one set of names. Any module may import this one."""

from .posix import *  # noqa: F403
from .processes import *  # noqa: F403
