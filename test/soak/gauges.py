"""The memory and descriptors of pgproxy's processes, and the verdict on them."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from support.processes import titles

# Allowances between the early and the late window. Busy descriptors follow the clients.
MEMORY_SLACK_KB = 256
BUSY_DESCRIPTOR_SLACK = 12
WINDOW = 0.2  # of a process's samples; the first such window is its warm-up


class Sample(NamedTuple):
    memory_kb: int
    descriptors: int


def processes(proxy):
    """Each pid by its name: "supervisor", "logger", "child 0" and so on."""
    return {"supervisor": proxy.pid, **titles(proxy)}


def measure(pid):
    """Memory is the heap and stacks, resident or swapped. Shared memory has a fixed size."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").open())
    memory = sum(int(status[field].split()[0]) for field in ("RssAnon", "VmSwap"))
    return Sample(memory, len(os.listdir(f"/proc/{pid}/fd")))


class Gauges:
    def __init__(self, proxy):
        self.proxy = proxy
        self.samples = defaultdict(list)

    def sample(self):
        for name, pid in processes(self.proxy).items():
            with suppress(OSError, KeyError):  # just killed
                self.samples[name, pid].append(measure(pid))

    def descriptors(self):
        return {name: measure(pid).descriptors for name, pid in processes(self.proxy).items()}

    def judge(self, names, rest_before, rest_after):
        """Prints a table for the present holders of these names, and returns what grew."""
        pids, grown = processes(self.proxy), []
        print("| Process | Samples | Memory, kB | Descriptors, busy | Descriptors, at rest |")
        print("|---|---|---|---|---|")
        for name in names:
            samples = self.samples[name, pids[name]]
            width = max(int(len(samples) * WINDOW), 1)
            early, late = (
                Sample(*(round(median(column)) for column in zip(*window, strict=True)))
                for window in (samples[width : 2 * width], samples[-width:])
            )
            print(
                f"| {name} | {len(samples)} | {early.memory_kb} → {late.memory_kb} "
                f"| {early.descriptors} → {late.descriptors} "
                f"| {rest_before[name]} → {rest_after[name]} |"
            )
            if late.memory_kb > early.memory_kb + MEMORY_SLACK_KB:
                grown.append(f"the memory of {name} grew")
            if (
                late.descriptors > early.descriptors + BUSY_DESCRIPTOR_SLACK
                or rest_after[name] > rest_before[name]
            ):
                grown.append(f"the descriptors of {name} grew")
        return grown
