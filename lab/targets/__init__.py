"""From what a user calls a kernel to the files that a guest boots."""

from lab.targets.spec import distribution_kernel, resolve
from lab.targets.target import Target

__all__ = ["Target", "distribution_kernel", "resolve"]
