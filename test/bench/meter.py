"""The CPU time and memory of all of a daemon's processes, from /proc."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from pgproxy_setup import process_stat


def cpu_seconds(daemon):
    """User and system time so far, with that of children that have ended."""
    total = 0.0
    for pid in daemon.pids():
        with suppress(OSError):
            for task in Path(f"/proc/{pid}/task").iterdir():
                total += int((task / "schedstat").read_text().split()[0]) / 1e9
        total += sum(map(int, process_stat(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
    return total


def stolen_seconds():
    """How long a hypervisor has kept this machine's CPUs waiting so far, on average."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / os.cpu_count()


def pss_kb(pids):
    """Proportional set size: a page that the processes share counts once."""
    total = 0
    for pid in pids:
        with suppress(OSError, IndexError):
            total += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total


def peak_growth_kb(daemon, action):
    """How far memory rises during the action. Sampling costs CPU, so do not time the action."""
    pids = daemon.pids()
    samples = [pss_kb(pids)]
    done = threading.Event()

    def sample():
        while not done.wait(0.005):
            samples.append(pss_kb(pids))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        action()
    finally:
        done.set()
        sampler.join()
    return max(*samples, pss_kb(pids)) - samples[0]
