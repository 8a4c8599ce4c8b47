"""The Linux control groups that hold this process. Other systems have none."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Cgroup(NamedTuple):
    folder: Path
    version: int

    def read(self, name: str) -> str:
        """Empty where the group has no such file."""
        return _text(self.folder / name)


def enclosing(controller: str, root: Path = Path("/")) -> Iterator[Cgroup]:
    """The process's group and its ancestors. `root` holds the `proc` and `sys` folders."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount, version = (controller, 1) if controllers else ("", 2)
        group = Path(name.lstrip("/"))
        # A container may see the host's name for its group, and the group itself at the top.
        for ancestor in (group, *group.parents):
            yield Cgroup(root / "sys/fs/cgroup" / mount / ancestor, version)


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
