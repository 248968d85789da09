"""Plays one conversation to PostgreSQL and through pgproxy, and compares every reply.

The oracle plays first, and a Ledger tells when each step's replies are all in.
The proxy must then give the same replies, by the same step, and leave the same
data. To cover a new feature, add a row to MODES.
"""

import fcntl
import itertools
import random
import re
import socket
import termios
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property

from . import servers, tls, wire
from .admin import ask
from .conversation import BEHIND, Ledger, Speaker, Step, show_step, shrink
from .stage import PROBE, SHOW_SETTINGS, Neighbours, Stage

REPLY_TIMEOUT = 10.0
SHRINK_REPLY_TIMEOUT = 1.0
SHRINK_SECONDS = 8.0


@dataclass(frozen=True)
class Mode:
    settings: dict
    standby: bool = False
    env: dict = field(default_factory=dict)
    encrypted: bool = False  # to clients and to servers

    @cached_property
    def client(self):
        """Options of wire.Client."""
        return {"tls": tls.client_context()} if self.encrypted else {}

    @property
    def shared(self):
        return self.settings.get("pool_mode") == "transaction"

    @property
    def reads_forced(self):
        return self.standby and self.settings.get("backend_weight0") == 0


# Two of a conversation's clients may hold a connection at once; the third is the neighbours'.
_SHARED = {"pool_mode": "transaction", "pool_size": 3}
_BY_STATEMENT = {"statement_level_load_balance": True}

MODES = {
    "session": Mode({}),
    "session_standby": Mode({"backend_weight0": 0}, standby=True),
    "transaction": Mode({**_SHARED, "num_init_children": 1}),
    "transaction_balanced": Mode(
        {**_SHARED, **_BY_STATEMENT, "max_prepared_statements": 4}, standby=True
    ),
    "session_auto_prepare": Mode({"auto_prepare": True, "backend_weight0": 0}, standby=True),
    "transaction_quick": Mode(
        {**_SHARED, **_BY_STATEMENT, "auto_prepare": True, "read_batching": True}, standby=True
    ),
    "transaction_batched": Mode(
        {**_SHARED, "auto_prepare": True, "read_batching": True},
        env={"PGPROXY_TEST_QUICK_READS": "1"},
    ),
    "tls": Mode({**_SHARED, **_BY_STATEMENT}, standby=True, encrypted=True),
    "weak_hash": Mode(
        {**_SHARED, "backend_weight0": 0}, standby=True, env={"PGPROXY_TEST_WEAK_HASH": "1"}
    ),
}

CLOSED = ("closed",)
SILENCE = ("nothing more came",)
_FIELDS = "SVCMDHPstcdn"
_LOCAL_NAMES = re.compile(rb"(stage_|pg_temp_)\d+")


def _mask(oid):
    return min(oid, 16384)  # Objects that initdb did not make are numbered as they come.


def normal(reply):
    """A reply as a readable tuple, less what differs between any two connections."""
    kind = reply.kind
    if kind in "EN":
        fields = reply._replace(body=_LOCAL_NAMES.sub(rb"\1", reply.body)).fields
        return (kind, *(f"{code}:{fields[code]}" for code in _FIELDS if code in fields))
    if kind == "T":
        return (kind, *(tuple(c._replace(table=_mask(c.table))) for c in reply.columns))
    if kind == "A":
        return (kind, reply.body[4:])
    if kind == "K":
        return (kind, len(reply.body))
    return (kind, reply.body) if reply.body else (kind,)


def _in_order(replies):
    """Sorts each run of ParameterStatus: the protocol gives their order no meaning."""
    runs = itertools.groupby(replies, lambda reply: reply[0] == "S")
    return [reply for status, run in runs for reply in (sorted(run) if status else run)]


def wait_until_read(sock):
    """Gives the peer of a Unix socket a moment to read, so that the next write comes apart."""
    patience = 0.01 if sock.family == socket.AF_UNIX else 0.0003  # TCP would show delayed ACKs.
    deadline = time.monotonic() + patience  # It may have good reason not to read.
    while any(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4))) and time.monotonic() < deadline:
        time.sleep(0.00005)


def pieces(parts, rng):
    """Cuts messages at a few points, most of them in or next to a header."""
    data = b"".join(parts)
    if len(data) < 60 and rng.random() < 0.1:
        cuts = set(range(len(data)))
    else:
        starts = list(itertools.accumulate(map(len, parts), initial=0))
        cuts = {rng.choice(starts) + rng.randint(-1, 6) for _ in range(rng.randint(1, 3))}
        cuts |= {rng.choice(starts), rng.randint(0, len(data))}
    bounds = [0, *sorted(c for c in cuts if 0 < c < len(data)), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(bounds)]


class Player:
    """One of a conversation's clients."""

    def __init__(self, client, rng):
        self.client, self._rng = client, rng
        self.ledger = Ledger()
        self.gone = False
        self._reported = None  # by PostgreSQL 13, as of its last ReadyForQuery

    def perform(self, step):
        with suppress(BrokenPipeError, ConnectionResetError):  # The replies will show it.
            if step.action == "login":
                self._write([wire.startup(self.client.params)])
            elif step.action == "send":
                self._write([bytes(m) for m in step.messages])
            elif step.action == "leave":
                self._write([wire.terminate()])
            else:
                self.client.drop()
                self.gone = True
        self.ledger.sent(step.messages)

    def _write(self, parts):
        for i, piece in enumerate(pieces(parts, self._rng) if self._rng else [b"".join(parts)]):
            if i:
                wait_until_read(self.client.sock)
            self.client.send(piece)

    def _next(self):
        try:
            reply = self.client.recv()
        except wire.ClosedError:
            self.gone = True
            return None
        return reply

    def promised_replies(self, step):
        """Reads what the protocol says must come."""
        replies = []
        wanted = {"login": "Z", "leave": "never"}.get(step.action, step.until)
        while not self.gone and (wanted or self.ledger.owed):
            if reply := self._next():
                self.ledger.received(reply)
                wanted = "" if reply.kind == wanted else wanted
            replies += self._with_late_reports(reply) if reply else [CLOSED]
        return _in_order(replies)

    def _with_late_reports(self, reply):
        """A listed limit: 13's ParameterStatus messages come as those of later versions do."""
        now = self.client.parameters
        if self._reported is not None and reply.kind == "S":
            return []
        changed = []
        if reply.kind == "Z" and self.client.server_version < 14:
            changed = now.items() - (self._reported or now).items()
            self._reported = dict(now)
        return [*(("S", wire.cstr(k) + wire.cstr(v)) for k, v in changed), normal(reply)]

    def replies_like(self, expected):
        """Reads as much as the oracle gave; after a difference, only what is on its way."""
        replies = []
        for wanted in (reply for reply in expected if reply[0] != "S"):
            try:
                while (reply := self._next()) and reply.kind == "S":
                    replies.append(normal(reply))
            except TimeoutError:
                return [*_in_order(replies), SILENCE]
            replies.append(normal(reply) if reply else CLOSED)
            if not reply:
                break
            if replies[-1] != wanted:
                self.client.sock.settimeout(0.05)
                continue
            with suppress(KeyError, TypeError):  # Out of step only after a difference.
                self.ledger.received(reply)
        return _in_order(replies)

    @property
    def idle(self):
        return self.gone or (self.ledger.settled and self.client.status == "I")


def complete(steps):
    """Adds each client's login, and an ending that draws out any reply too many."""
    whole, present = [], {}
    for step in steps:
        if step.client not in present and step.action != "login":
            whole.append(Step(step.client, "login"))
        present[step.client] = Speaker(step.client)
        whole.append(step)
        if step.action in ("leave", "drop"):
            del present[step.client]
    for client in present.values():
        whole += [client(wire.copy_fail("the end"), wire.sync(), "COMMIT")]
        whole += [client(SHOW_SETTINGS), client.leave()]
    return whole


def play(steps, connect, read, rng=None, between=None):
    """Yields each step's replies, which read(player, index) collects."""
    players = {}
    with ExitStack() as stack:
        for index, step in enumerate(steps):
            if step.action == "login":
                client = stack.enter_context(connect(step.client, dict(step.params)))
                players[step.client] = Player(client, rng)
            player = players[step.client]
            if player.gone:
                yield []
                continue
            player.perform(step)
            yield read(player, index)
            if between and step.action == "send":
                between(list(players.values()))


@dataclass
class Recording:
    steps: list
    replies: list
    contents: list
    ambiguous: bool

    @property
    def sqlstates(self):
        errors = (reply for step in self.replies for reply in step if reply[0] == "E")
        return [f[2:] for error in errors for f in error if f.startswith("C:")]


class Oracle:
    """PostgreSQL itself. A conversation is played to it once, whatever the number of modes."""

    def __init__(self, cluster):
        self.stage = Stage(cluster)
        self._recordings = {}

    def record(self, conversation, timeout=REPLY_TIMEOUT):
        key = tuple(conversation)
        if key not in self._recordings:
            self._recordings[key] = self._record(complete(conversation), timeout)
        return self._recordings[key]

    def _record(self, steps, timeout):
        port, ledgers = self.stage.cluster.primary.port, set()

        def connect(name, params):
            return wire.Client(port, self.stage.name, login=False, timeout=timeout, params=params)

        def read(player, index):
            ledgers.add(player.ledger)
            return player.promised_replies(steps[index])

        self.stage.prepare()
        replies = list(play(steps, connect, read))
        return Recording(steps, replies, self.stage.contents(), any(x.ambiguous for x in ledgers))


def _show(reply):
    text = " ".join(part if isinstance(part, str) else repr(part) for part in reply)
    return text if len(text) < 300 else f"{text[:250]}... ({len(text)} characters)"


class MismatchError(AssertionError):
    def __init__(self, steps, expected, actual, what="the replies to the last step"):
        pairs = itertools.zip_longest(expected, actual, fillvalue=("",))
        at, pair = next((i, p) for i, p in enumerate(pairs) if p[0] != p[1])
        self.signature = (what, pair[0][0], pair[1][0])
        lines = [f"    {show_step(step)}," for step in steps]
        lines.append(f"{what} differ at number {at + 1}:")
        for title, replies in (("PostgreSQL", expected), ("pgproxy", actual)):
            lines.append(f"  {title}")
            for i in range(max(at - 8, 0), min(at + 8, len(replies))):
                lines.append(f"  {'>' if i == at else ' '} {i + 1:3} {_show(replies[i])}")
        super().__init__("\n".join(lines))


class Rig:
    """A proxy in one mode, with a database of its own."""

    def __init__(self, oracle, mode, nodes=None):
        self.oracle, self.mode = oracle, mode
        self.cluster = oracle.stage.cluster
        self._neighbours = None
        self.after_step = lambda step: None
        with ExitStack() as stack:
            self.stage = Stage(self.cluster)
            stack.callback(self.stage.close)
            self.stage.prepare()
            nodes = nodes or self.cluster.servers[: 1 + mode.standby]
            settings = {"num_init_children": 2, "backend_sslmode": "disable", **mode.settings}
            if mode.encrypted:
                settings |= {**tls.proxy_settings(), "backend_sslmode": "verify-full"}
                for server in nodes:
                    stack.enter_context(tls.switched_on(server))
            self.proxy = stack.enter_context(servers.Proxy(nodes, settings))
            self.proxy.start(env=mode.env)
            self.proxy.wait_for_nodes()
            self._cleanup = stack.pop_all()

    def close(self):
        """Returns the proxy's faults."""
        with self._cleanup:
            self._dismiss_neighbours()
            return self.proxy.finish()

    def _dismiss_neighbours(self):
        if self._neighbours:
            self._neighbours.close()
        self._neighbours = None

    def _forget_outside_writes(self):
        """With no change feed, the result cache is not promised to see them either."""
        if (
            self.mode.settings.get("memory_cache_enabled")
            and "change_feed" not in self.mode.settings
        ):
            ask(self.proxy, "invalidate_query_cache")

    def wait_for_standby(self):
        """Waits until the relation cache is warm and no write holds reads to the primary."""
        port = str(self.cluster.standbys[0].port)

        def balanced():
            with wire.Client(self.proxy.port, self.stage.name, "prober", **self.mode.client) as c:
                return c.query(PROBE)[0][0] == port

        servers.wait_until(balanced, "reads to reach the standby")

    def standby_reads(self):
        """How often the standby itself says that conversations read the table t."""
        return int(
            servers.sql(
                self.cluster.standbys[0],
                "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements, pg_database d"
                f" WHERE dbid = d.oid AND datname = '{self.stage.name}'"
                r" AND userid <> 'prober'::regrole AND query ~ 'FROM t\M'",
            )[0][0]
        )

    def compare(self, recording, split=None, timeout=REPLY_TIMEOUT):
        """Raises MismatchError. split seeds the cutting of the clients' bytes."""
        rng = None if split is None else random.Random(split)
        host = self.proxy.directory if rng and not self.mode.encrypted else self.proxy.host
        options = {"host": host, "login": False, "timeout": timeout, **self.mode.client}
        alone = len({step.client for step in recording.steps}) == 1

        def connect(name, params):
            if name == BEHIND.name:
                port = self.cluster.primary.port
                return wire.Client(port, self.stage.name, login=False, params=params)
            return wire.Client(self.proxy.port, self.stage.name, params=params, **options)

        def read(player, index):
            replies = player.replies_like(recording.replies[index])
            # Reads are not promised to see commits that bypass the proxy.
            if recording.steps[index].client == BEHIND.name and self.mode.standby:
                servers.catch_up(self.cluster)
            if recording.steps[index].client == BEHIND.name:
                self._forget_outside_writes()
            self.after_step(recording.steps[index])
            return replies

        def between(players):
            if self._neighbours:
                self._neighbours.visit(stay=alone)
            # Mostly a read races the write before it; now and then it finds the standby ready.
            if self.mode.reads_forced and rng and rng.random() < 0.1:
                if all(player.idle for player in players):
                    self.wait_for_standby()

        self.stage.prepare()
        self._forget_outside_writes()
        if self.mode.reads_forced:
            self.wait_for_standby()
        if self.mode.shared and not self._neighbours:
            self._neighbours = Neighbours(self.proxy, self.cluster.primary, self.stage.name)
        self._judge(recording, play(recording.steps, connect, read, rng, between))

    def _judge(self, recording, performance):
        done = 0
        try:
            for expected, actual in zip(recording.replies, performance, strict=True):
                done += 1
                if actual != expected:
                    raise MismatchError(recording.steps[:done], expected, actual)
            if self._neighbours:
                self._neighbours.visit(stay=False)
        except MismatchError:
            self._dismiss_neighbours()
            raise
        except (AssertionError, OSError, wire.ServerError) as error:
            self._dismiss_neighbours()
            problem = [(type(error).__name__,), *((line,) for line in str(error).splitlines())]
            steps = recording.steps[:done]
            raise MismatchError(steps, [], problem, "other clients' results") from error
        finally:
            performance.close()
        if (contents := self.stage.contents()) != recording.contents:
            raise MismatchError(recording.steps, recording.contents, contents, "the tables")

    def check(self, conversation, split=None, title="the conversation"):
        """Fails with the shortest conversation found that shows the same difference."""
        try:
            self.compare(self.oracle.record(conversation), split)
        except MismatchError as mismatch:
            shortest = self._shrunk(conversation, split, mismatch)
            how = "sent whole" if split is None else f"cut with split={split}"
            note = "as played" if shortest is mismatch else "shrunk"
            raise AssertionError(f"{title}, {how}, {note}:\n{shortest}") from None

    def _shrunk(self, conversation, split, mismatch):
        deadline = time.monotonic() + SHRINK_SECONDS
        found = [mismatch]

        def still_fails(steps):
            if time.monotonic() > deadline or self.proxy.faults():
                return False
            try:
                recording = self.oracle.record(steps, SHRINK_REPLY_TIMEOUT)
                if not recording.ambiguous:
                    self.compare(recording, split, SHRINK_REPLY_TIMEOUT)
            except MismatchError as again:
                if again.signature == mismatch.signature:
                    found.append(again)
                    return True
            except (AssertionError, OSError, wire.ServerError):
                return False  # Without the missing steps it cannot be played at all.
            return False

        shrink(conversation, still_fails)
        return found[-1]
