"""A temporary directory and processes that end with their maker, however that ends.

Run as a program, this file is the janitor that sees to it.
"""

import atexit
import ctypes
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

TIMEOUT = 60.0

T = TypeVar("T")


class SetupError(Exception):
    """Something could not be built, started or reached."""


def wait_for(condition: Callable[[], T], what: str, timeout: float = TIMEOUT) -> T:
    """Polls until the condition gives a true value, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SetupError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def process_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on; none if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return []
    return fields if fields and fields[0] != "Z" else []


def can_run(pid: int) -> bool:
    stat = process_stat(pid)
    return bool(stat) and stat[0] not in "Tt"


def children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit()):
        if stat := process_stat(pid):
            children.setdefault(int(stat[1]), []).append(pid)
    return children


def process_tree(root: int) -> list[int]:
    """A process and its descendants, parents first."""
    children = children_by_parent()
    tree = [root] if process_stat(root) else []
    for pid in tree:
        tree.extend(children.get(pid, []))
    return tree


def signal_all(pids: Sequence[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def suspend_tree(root: int) -> list[int]:
    """Suspends a process and its descendants, and returns them, parents first.

    SIGSTOP lets a fork that has begun finish, so children are listed after their parent stops.
    """
    tree: list[int] = []
    generation = [root] if process_stat(root) else []
    while generation:
        tree.extend(generation)
        signal_all(generation, signal.SIGSTOP)
        wait_for(lambda: not any(map(can_run, tree)), f"process {root} to be suspended")
        children = children_by_parent()
        generation = [child for pid in generation for child in children.get(pid, [])]
    return tree


def kill_tree(root: int) -> None:
    tree = suspend_tree(root)  # so that none sees another die, and says goodbye
    signal_all(tree, signal.SIGKILL)
    wait_for(lambda: not any(map(process_stat, tree)), f"process {root} to die")


def release_shared_memory(data: Path) -> None:
    """Removes the System V segment that a killed server leaves behind."""
    with suppress(OSError, IndexError, ValueError):
        segment = int((data / "postmaster.pid").read_text().splitlines()[6].split()[1])
        ctypes.CDLL(None).shmctl(segment, 0, None)  # IPC_RMID


def janitor() -> None:
    """Makes a directory, reads "pid start-time" lines until their writer ends, and cleans up."""
    root = Path(tempfile.mkdtemp(prefix="pgproxy-"))
    root.chmod(0o711)
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), bytes(root) + b"\n")
    for pid, started in [line.split() for line in sys.stdin]:
        if process_stat(int(pid))[19:20] == [started]:  # not a later user of the same pid
            kill_tree(int(pid))
    for data in root.glob("*/data"):
        release_shared_memory(data)
    shutil.rmtree(root, ignore_errors=True)


class Workspace:
    """This process's temporary directory, watched by a janitor that outlives even kill -9."""

    def __init__(self) -> None:
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", os.path.abspath(__file__)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._janitor.stdout
        if not (root := self._janitor.stdout.readline()):
            raise SetupError("could not make a temporary directory")
        self.root = Path(os.fsdecode(root[:-1]))
        atexit.register(self._janitor.communicate)

    def watch(self, pid: int) -> None:
        assert self._janitor.stdin
        if stat := process_stat(pid):
            self._janitor.stdin.write(f"{pid} {stat[19]}\n".encode())

    def directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.root))


@functools.cache
def workspace() -> Workspace:
    return Workspace()


if __name__ == "__main__":
    janitor()
