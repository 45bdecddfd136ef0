"""The CPUs that this process may use, by the rule of backends/runtime/platform/cpu_count.cpp."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from . import _library

_GROUPS, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _quotas() -> Iterator[int]:
    """Of this process's groups and those above them, in both versions of cgroups."""
    for line in _GROUPS.read_text().splitlines() if _GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = PurePosixPath(path.lstrip("/"))
        for ancestor in (group, *group.parents):
            folder = _HIERARCHY / ("cpu" if controllers else "") / ancestor
            with contextlib.suppress(OSError, ValueError):  # "max" is no number, and no limit.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def usable_cpus() -> int:
    return min([_library.usable_cpus(), *_quotas()])
