"""Conversations: what clients send, step by step, with no word on what comes back.

    [X.login(DateStyle="German"), X("BEGIN"), X(parse("SELECT 1"), flush()), Y("SELECT 2")]

A step is one write by one client; a string stands for a Query. The next step
starts when every reply that the protocol promises by then has arrived.
"""

import struct
from collections import deque
from typing import NamedTuple

from . import wire


class Step(NamedTuple):
    client: str
    action: str  # send, login, leave or drop
    messages: tuple = ()
    until: str = ""  # also wait for a reply of this kind, which the protocol does not promise
    params: tuple = ()


class Speaker:
    def __init__(self, name):
        self.name = name

    def __call__(self, *parts, until=""):
        data = bytearray().join(wire.query(p) if isinstance(p, str) else p for p in parts)
        messages = tuple(wire.take_messages(data))
        assert not data, "a step holds whole messages"
        return Step(self.name, "send", messages, until)

    def login(self, **params):
        """Needed only to give startup parameters: a client's first step logs it in."""
        return Step(self.name, "login", params=tuple(params.items()))

    def leave(self):
        return Step(self.name, "leave")

    def drop(self):
        return Step(self.name, "drop")


X, Y, Z = map(Speaker, "XYZ")
BEHIND = Speaker("BEHIND")  # This one always connects to the primary itself.

# The replies that finish each message. An error also finishes the extended ones.
_FINISHED_BY = {"P": "1", "B": "2", "C": "3", "D": "Tn", "E": "CIs", "Q": "Z", "F": "Z", "S": "Z"}
_FLUSHES = "QFSH"


class Ledger:
    """Follows one connection's messages and replies, to tell whether more must come."""

    def __init__(self):
        self._unanswered = deque()
        self._flushes = 0  # how many of those make the server flush
        self._skipping = False  # after an error, up to Sync
        self._copying = False  # the first unanswered message is reading COPY data
        self._copied_data = False
        self._dying = False
        self._unsynced = False  # an implicit transaction may be open, with its locks
        # Set when the replies depend on how far a failing COPY had read.
        self.ambiguous = False

    @property
    def owed(self):
        return self._dying or (self._flushes > 0 and not self._copying)

    @property
    def settled(self):
        return not self._unanswered and not self._skipping and not self._unsynced

    def sent(self, messages):
        for m in messages:
            self._unanswered.append(m.kind)
            self._flushes += m.kind in _FLUSHES
            self._unsynced = m.kind in "PBDEC" or (self._unsynced and m.kind not in "SQF")
        self._advance()

    def received(self, reply):
        head = self._unanswered[0] if self._unanswered else None
        if reply.kind == "E" and reply.fields["V"] != "ERROR":
            self._dying = True
        elif reply.kind == "G":
            self._copying, self._copied_data = True, False
        elif reply.kind == "E":
            self._copying = False
            if head not in "QFS":
                self._remove(0)
                self._skipping = True
        elif head and reply.kind in _FINISHED_BY[head]:
            self._remove(0)
        self._advance()

    def _remove(self, index):
        kind = self._unanswered[index]
        del self._unanswered[index]
        self._flushes -= kind in _FLUSHES
        return kind

    def _advance(self):
        """Drops the messages that the server reads without a reply."""
        while self._copying and len(self._unanswered) > 1:
            kind = self._remove(1)
            self._copied_data |= kind == "d"
            self._copying = kind in "dHS"
            self.ambiguous |= kind not in "dcfHS" or (kind == "S" and self._copied_data)
        while self._unanswered:
            head = self._unanswered[0]
            self._skipping &= head != "S"
            if head in _FINISHED_BY and not self._skipping:
                break
            self._remove(0)


class _Body:
    def __init__(self, data):
        self.data = data

    def take(self, size):
        taken, self.data = self.data[:size], self.data[size:]
        return taken

    def number(self, code):
        return struct.unpack("!" + code, self.take(struct.calcsize(code)))[0]

    def numbers(self, code):
        return [self.number(code) for _ in range(self.number("H"))]

    def string(self):
        data = self.take(self.data.index(b"\0") + 1)[:-1]
        return data.decode() if data.isascii() else data

    def values(self):
        sizes = (self.number("i") for _ in range(self.number("H")))
        return [None if size < 0 else self.take(size) for size in sizes]


def _call(message):
    """The name of the function in wire that builds a message, and its arguments."""
    kind, body = message.kind, _Body(message.body)
    if kind == "P":
        name = body.string()
        return "parse", [body.string(), name, body.numbers("I")]
    if kind == "B":
        portal, name, formats = body.string(), body.string(), body.numbers("h")
        return "bind", [body.values(), name, portal, formats, body.numbers("h")]
    if kind in "DC":
        what = {b"S": "statement", b"P": "portal"}[body.take(1)]
        return f"{'describe' if kind == 'D' else 'close'}_{what}", [body.string()]
    if kind == "E":
        return "execute", [body.string(), body.number("i")]
    if kind == "F":
        oid, formats = body.number("I"), body.numbers("h")
        return "function_call", [oid, body.values(), formats, body.number("h")]
    if kind in "Qf":
        return ("query" if kind == "Q" else "copy_fail"), [body.string()]
    if kind == "d":
        return "copy_data", [message.body]
    return {"S": "sync", "H": "flush", "c": "copy_done", "X": "terminate"}[kind], []


def _brief(value):
    text = repr(value)
    return text if len(text) <= 400 else f"{text[:300]}... ({len(text)} characters)"


def show_message(message):
    try:
        name, arguments = _call(message)
    except (KeyError, ValueError, struct.error):
        name, arguments = "message", [message.kind, message.body]
    if name == "query" and isinstance(arguments[0], str):
        return _brief(arguments[0])
    while len(arguments) > (name in ("parse", "copy_data", "copy_fail")) and not arguments[-1]:
        arguments.pop()
    return f"{name}({', '.join(map(_brief, arguments))})"


def show_step(step):
    """The step as Python, ready to become a written case."""
    if step.action != "send":
        params = ", ".join(f"{name}={value!r}" for name, value in step.params)
        return f"{step.client}.{step.action}({params})"
    parts = [show_message(m) for m in step.messages[:60]]
    if len(step.messages) > 60:
        parts.append(f"... {len(step.messages) - 60} more")
    if step.until:
        parts.append(f"until={step.until!r}")
    return f"{step.client}({', '.join(parts)})"


def _without_runs(items, still_fails):
    """Removes ever shorter runs of items for as long as the rest still fails."""
    size = max(len(items) // 2, 1)
    while size:
        end = len(items)
        while end > 0:
            start = max(end - size, 0)
            if still_fails(candidate := items[:start] + items[end:]):
                items = candidate
            end = start
        size //= 2
    return items


def shrink(steps, still_fails):
    """A shorter conversation that still fails: fewer steps, then fewer messages in each."""
    steps = _without_runs(list(steps), still_fails)
    for i, step in enumerate(steps):
        if len(step.messages) > 1:

            def with_messages(messages, i=i, step=step):
                return [*steps[:i], step._replace(messages=messages), *steps[i + 1 :]]

            kept = _without_runs(step.messages, lambda m: m and still_fails(with_messages(m)))
            steps[i] = step._replace(messages=kept)
    return _without_runs(steps, still_fails)
