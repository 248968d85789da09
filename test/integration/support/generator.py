"""Seeded random conversations, mostly valid and sometimes not.

The generator keeps only a rough idea of the session; where that is wrong the
result is an error, which is as good a reply as any. It stays clear of what
doc/limits.md lists, and of replies that depend on timing: notifications, rows
in no order, and one client waiting for another.
"""

import random

from . import wire
from .conversation import X, Y
from .stage import SHOW_SETTINGS, TENANT

INT4, INT8, TEXT = 23, 20, 25
INT4PL, INT4DIV = 177, 154

STATEMENTS = ("s1", "s2", "s3", "S 4")
PORTALS = ("p1", "p2")

# {n} is a small number, {key} one that is mostly new, and {own} one that only this client uses.
READS = (
    "SELECT {n}",
    "SELECT * FROM t ORDER BY i",
    "SELECT * FROM t WHERE i = {n}",
    "SELECT * FROM w ORDER BY i",
    "SELECT count(*), sum(i) FROM w",
    "SELECT max(i) FROM v",
    "SELECT twice(i), chatty(i) FROM t WHERE i < {n} ORDER BY i",
    "SELECT generate_series(1, {n})",
    "SELECT repeat('x', 9000 * {n}), NULL",
    "SELECT '2020-03-04 05:06+00'::timestamptz, '1 day'::interval, 1 / 3::float8, chr(233)",
    "/* ; */ (select 'it''s; {n}', $q$ SET ROLE x; $q$) -- ;",
    "VALUES ({n}), (2)",
    "WITH c AS (SELECT i FROM t) SELECT count(*) FROM c",
    "SELECT count(*) FROM unlogged",
    "SELECT FROM t",
    "COPY (SELECT * FROM t ORDER BY i) TO STDOUT",
    "COPY (SELECT * FROM w ORDER BY i) TO STDOUT (FORMAT binary)",
    "",
    ";",
)
WRITES = (
    "INSERT INTO w (i, s) VALUES ({key}, 'inserted')",
    "INSERT INTO w (i) VALUES ({key}) ON CONFLICT DO NOTHING RETURNING *",
    "UPDATE t SET s = s || '+' WHERE i = {n}",
    "DELETE FROM w WHERE i % 7 = {n}",
    "WITH u AS (UPDATE t SET s = 'cte' WHERE i = {n} RETURNING i) SELECT * FROM u",
    "SELECT i FROM t ORDER BY i FOR UPDATE",
    "SELECT store({key})",
    "SELECT nextval('seq')",
    "INSERT INTO unlogged VALUES ({n})",
    "INSERT INTO late VALUES ({n})",
)
FAILURES = (
    "SELEC {n}",
    "SELECT 1 / 0",
    "SELECT 6 / (3 - i) FROM generate_series(1, 5) i",
    "SELECT nothing FROM t",
    "SELECT * FROM missing",
    "INSERT INTO t (i) VALUES (1)",
    "SET lock_timeout = 'junk'",
    "SET ROLE nobody",
    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "COPY (SELECT 6 / (3 - i) FROM generate_series(1, 5) i) TO STDOUT",
    "EXECUTE missing",
    "COMMIT",
    "BEGIN",
)
DDL = (
    "ALTER TABLE t ADD IF NOT EXISTS extra int DEFAULT 7",
    "ALTER TABLE t DROP IF EXISTS extra",
    "ALTER TABLE w ADD IF NOT EXISTS extra text",
    "ALTER TABLE w DROP IF EXISTS extra",
    "ALTER TABLE t ALTER s TYPE varchar(9{n})",
    "TRUNCATE w",
)
PINNING = (
    "CREATE TEMP TABLE IF NOT EXISTS tt AS SELECT {n} AS i",
    "CREATE TEMP TABLE IF NOT EXISTS tt (i int) ON COMMIT DROP",
    "DROP TABLE IF EXISTS tt",
    "SELECT pg_advisory_lock({own})",
    "SELECT pg_advisory_unlock({own})",
    "SELECT pg_advisory_unlock_all()",
    "DECLARE held CURSOR WITH HOLD FOR SELECT i FROM t ORDER BY i",
    "CLOSE ALL",
    "LISTEN news",
    "UNLISTEN *",
    "SELECT enter('tenant {n}')",
    "DO $$BEGIN SET work_mem = '1{n}MB'; END$$",
    "DISCARD TEMP",
    "DISCARD PLANS",
    "DISCARD ALL",
)
# What may follow once a statement with this word in it has been sent.
SEQUELS = {
    "TEMP TABLE": ("SELECT * FROM tt ORDER BY i", "INSERT INTO tt VALUES ({n})"),
    "DECLARE": ("FETCH 2 FROM held", "SELECT name FROM pg_cursors WHERE is_holdable"),
    "LISTEN": ("SELECT pg_listening_channels()",),
}
SETTINGS = {
    "application_name": ("one", "it''s two", ""),
    "DateStyle": ("German", "SQL, DMY", "ISO"),
    "TimeZone": ("Asia/Tokyo", "America/Lima", "UTC"),
    "IntervalStyle": ("iso_8601", "postgres"),
    "extra_float_digits": ("-2", "3"),
    "search_path": ("public", "other", "public", ""),
    "work_mem": ("1MB", "2048"),
    "statement_timeout": ("1h", "0"),
    "client_encoding": ("LATIN1", "UTF8"),
    "standard_conforming_strings": ("off", "on"),
    "default_transaction_isolation": ("repeatable read", "serializable", "read committed"),
    "default_transaction_read_only": ("on", "off", "off"),
    "app.tenant": ("a", "b"),
}
IDENTITIES = (
    "SET ROLE writer",
    "SET ROLE reader",
    "SET LOCAL ROLE writer",
    "SELECT set_config('role', 'writer', false)",
    "SET SESSION AUTHORIZATION writer",
    "RESET ROLE",
    "SET ROLE NONE",
    "RESET SESSION AUTHORIZATION",
    "SET SESSION AUTHORIZATION DEFAULT",
)
STARTUPS = (
    {},
    {},
    {"application_name": "generated", "extra_float_digits": "2"},
    {"DateStyle": "SQL", "TimeZone": "Europe/Oslo", "client_encoding": "LATIN1"},
    {"options": r"-c work_mem=3MB -c app.tenant=start --search-path=public,\ other"},
)
BEGINS = (
    *["BEGIN"] * 4,
    "START TRANSACTION",
    "BEGIN READ ONLY",
    "BEGIN ISOLATION LEVEL REPEATABLE READ",
    "BEGIN ISOLATION LEVEL SERIALIZABLE",
)
# Each takes one number.
WITH_PARAMETER = (
    "SELECT $1::int + 1",
    "SELECT $1",
    "SELECT * FROM t WHERE i >= $1 ORDER BY i",
    "SELECT * FROM w WHERE i > $1 ORDER BY i",
    "SELECT 12 / (one * $1) FROM generate_series(1, 1) one",
    "UPDATE t SET s = 'bound' WHERE i = $1 RETURNING *",
    "INSERT INTO w (i) VALUES ($1) ON CONFLICT DO NOTHING",
    "SELECT set_config('app.tenant', concat($1::int8), false)",
)


class Author:
    """Writes one client's part. Each unit is a list of writes, and a write a list of messages."""

    def __init__(self, rng, speaker, own, version=0):
        self.rng, self.speaker, self.own = rng, speaker, own
        self.version = version  # the server's major version
        self.prepared = {}  # name to number of parameters
        self.sequels = []
        # Each seed leans its own way, and many never pin, so that their state has to move.
        self.kinds = {
            lambda: rng.choice(READS): 8,
            lambda: rng.choice(WRITES): rng.choice((0, 3, 5)),
            lambda: rng.choice(FAILURES): rng.choice((0.3, 1)),
            lambda: rng.choice(DDL): rng.choice((0, 0, 2)),
            self.pinning: rng.choice((0, 0, 4)),
            self.setting: rng.choice((1, 5)),
            self.inspection: 2,
            self.sql_prepared: rng.choice((0, 1, 4)),
        }

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, weighted):
        return self.rng.choices(list(weighted), list(weighted.values()))[0]()

    def sql(self):
        numbers = {"n": self.rng.randint(1, 6), "key": self.rng.randint(10, 400), "own": self.own}
        return self.pick(self.kinds).format(**numbers)

    def pinning(self):
        text = self.rng.choice(self.sequels if self.sequels and self.chance(0.5) else PINNING)
        self.sequels += [s for word, more in SEQUELS.items() if word in text for s in more]
        if text == "DISCARD ALL":
            self.sequels.clear()
            self.prepared.clear()
        return text

    def setting(self):
        name = self.rng.choice(list(SETTINGS))
        value = self.rng.choice(SETTINGS[name])
        return self.rng.choice(
            (
                f"SET {name} = '{value}'",
                f"set session {name} to '{value}'",
                f"SET LOCAL {name} = '{value}'",
                f"SELECT set_config('{name}', '{value}', {self.chance(0.3)})",
                f"SET {name} TO DEFAULT",
                f"RESET {self.rng.choice((name, 'ALL'))}",
                self.rng.choice(IDENTITIES),
            )
        )

    def inspection(self):
        return self.rng.choice(
            (
                SHOW_SETTINGS,
                SHOW_SETTINGS,
                f"SELECT {TENANT}",
                f"SHOW {self.rng.choice([name for name in SETTINGS if '.' not in name])}",
                "SHOW transaction_isolation",
                "SHOW transaction_read_only",
                "SELECT name, parameter_types FROM pg_prepared_statements ORDER BY 1",
            )
        )

    def known_statement(self):
        if self.prepared and self.chance(0.95):
            return self.rng.choice(list(self.prepared))
        return self.rng.choice(STATEMENTS)

    def new_statement(self):
        free = [name for name in STATEMENTS if name not in self.prepared]
        return self.rng.choice(free if free and self.chance(0.9) else STATEMENTS)

    def sql_prepared(self):
        name = self.known_statement()
        if name not in self.prepared or not name or self.chance(0.2):
            name = self.new_statement()
            self.prepared.setdefault(name, 1)
            return f'PREPARE "{name}" (int) AS {self.rng.choice(WITH_PARAMETER)}'
        if self.chance(0.75):
            return f'EXECUTE "{name}"' + " ({n})" * self.prepared[name]
        if self.chance(0.3):
            self.prepared.clear()
            return "DEALLOCATE ALL"
        del self.prepared[name]
        return f'DEALLOCATE "{name}"'

    def parse(self, name):
        messages = []
        if name and name in self.prepared and self.chance(0.85):
            messages.append(wire.close_statement(name))
        if self.chance(0.35):
            types = self.rng.choice(((), (), (INT4,), (INT8,), (0,)))
            messages.append(wire.parse(self.rng.choice(WITH_PARAMETER), name, types))
            self.prepared[name] = 1
        else:
            messages.append(wire.parse(self.sql(), name))
            self.prepared[name] = 0
        if self.chance(0.3):
            messages.append(wire.describe_statement(name))
        return messages

    def bind(self, name, portal=""):
        count = self.prepared.get(name, 0) + self.chance(0.02)
        values = [self.rng.choice((*range(7), *range(1, 7), None, "junk")) for _ in range(count)]
        messages = [wire.bind(values, name, portal, results=[1] * self.chance(0.2))]
        return messages + [wire.describe_portal(portal)] * self.chance(0.5)

    def run(self):
        """One statement by the extended protocol, with no Sync."""
        if self.prepared and self.chance(0.45):
            return [*self.bind(self.known_statement()), wire.execute()]
        name = self.new_statement() if self.chance(0.4) else ""
        return [*self.parse(name), *self.bind(name), wire.execute()]

    def simple(self):
        text = "; ".join(self.sql() + "\n" for _ in range(self.rng.choice((1, 1, 1, 1, 2, 4))))
        self.prepared.pop("", None)
        return [[wire.query(text)]]

    def extended(self):
        writes = [[]]
        for _ in range(self.rng.choice((1, 1, 1, 2, 3, 5))):
            writes[-1] += self.run()
            if self.chance(0.06):
                query = self.simple()[0]  # Drawn in any case, so that a seed is otherwise the same.
                # From version 18, the Sync after it leaves the server in an invalid state.
                writes[-1] += query if self.version < 18 else []
            if self.chance(0.2):
                writes[-1].append(wire.flush())
            if self.chance(0.25):
                writes.append([])
        writes[-1].append(wire.sync())
        return writes

    def describe_first(self):
        name = self.rng.choice(("", self.new_statement()))
        pause = self.rng.choice((wire.flush(), wire.sync()))
        first = [*self.parse(name), wire.describe_statement(name), pause]
        return [first, [*self.bind(name), wire.execute(), wire.sync()]]

    def cursor(self):
        portal = self.rng.choice(("", *PORTALS))
        pause = self.rng.choice((wire.flush(), wire.flush(), wire.sync()))
        text = self.rng.choice(("SELECT * FROM t ORDER BY i", "SELECT generate_series(1, 5)"))
        self.prepared[""] = 0
        writes = [[wire.parse(text), *self.bind("", portal), wire.execute(portal, 1), pause]]
        for _ in range(self.rng.randint(1, 3)):
            aside = self.run() if portal and self.chance(0.3) else []
            writes.append([*aside, wire.execute(portal, self.rng.randint(0, 3)), pause])
        return [*writes, [wire.close_portal(portal)] * self.chance(0.8) + [wire.sync()]]

    def stray(self):
        name, portal = self.known_statement(), self.rng.choice(("", *PORTALS))
        message = self.rng.choice(
            (
                wire.close_statement(name),
                wire.describe_statement(name),
                wire.describe_portal(portal),
                wire.execute(portal),
                wire.close_portal(portal),
                wire.flush(),
                wire.sync(),
                wire.copy_data("late\n") + wire.copy_done(),
            )
        )
        if message == wire.close_statement(name):
            self.prepared.pop(name, None)
        return [[message, wire.sync()]]

    def copy_in(self):
        lines = [f"{self.rng.randint(400, 9999)}\tcopied\n" for _ in range(self.rng.randint(0, 4))]
        if self.chance(0.2):
            lines.insert(self.rng.randint(0, len(lines)), "not a number\tx\n")
        data = [wire.copy_data(line) for line in lines]
        end = wire.copy_fail("changed my mind") if self.chance(0.15) else wire.copy_done()
        text = "COPY public.w (i, s) FROM STDIN"
        self.prepared.pop("", None)
        if self.chance(0.5):
            return [[wire.query(text + self.rng.choice(("", "; SELECT 1")))], data, [end]]
        pause = self.rng.choice((wire.sync(), wire.flush()))
        return [[wire.statement(text), pause], data, [end, wire.sync()], self.simple()[0]]

    def function_call(self):
        values = [6, self.rng.randint(0, 3)]
        return [[wire.function_call(self.rng.choice((INT4PL, INT4DIV)), values)]]

    def pipeline(self):
        units = (self.unit() for _ in range(self.rng.choice((3, 5, 30))))
        return [[message for unit in units for write in unit for message in write]]

    def unit(self):
        return self.pick(
            {
                self.simple: 10,
                self.extended: 10,
                self.describe_first: 2,
                self.cursor: 1.5,
                self.stray: 1.5,
                self.copy_in: 1,
                self.function_call: 0.5,
            }
        )

    def command(self, text, may_share_sync=False):
        if self.chance(0.6):
            self.prepared.pop("", None)
            return [[wire.query(text)]]
        self.prepared[""] = 0
        return [[wire.statement(text)] + [wire.sync()] * (not may_share_sync or self.chance(0.5))]

    def transaction(self):
        writes = self.command(self.rng.choice(BEGINS), may_share_sync=True)
        for _ in range(self.rng.randint(0, 4)):
            if self.chance(0.25):
                writes += self.command("SAVEPOINT a") + self.unit()
                writes += self.command(self.rng.choice(("ROLLBACK TO a",) * 2 + ("RELEASE a",)))
            else:
                writes += self.unit()
        if self.chance(0.1):
            writes += self.command("COMMIT AND CHAIN") + self.unit()
        return writes + self.command(self.rng.choice(("COMMIT", "COMMIT", "ROLLBACK", "END")))

    def passage(self):
        """Steps that end with every reply in. Some writes are joined, so they do not wait."""
        steps = []
        for write in self.pick({self.unit: 10, self.transaction: 3, self.pipeline: 1}):
            step = self.speaker(*write)
            if steps and self.chance(0.15):
                steps[-1] = step._replace(messages=steps[-1].messages + step.messages)
            elif write:
                steps.append(step)
        return steps


def generate(seed, version, passages=18):
    """A conversation. Those of even seeds open with a read that any standby can serve."""
    rng = random.Random(seed)
    speakers = (X, Y) if rng.random() < 0.3 else (X,)
    authors = [Author(rng, speaker, own, version) for own, speaker in enumerate(speakers)]
    steps = [speaker.login(**rng.choice(STARTUPS)) for speaker in speakers]
    if seed % 2 == 0:
        steps.append(X("SELECT * FROM t ORDER BY i"))
    author = authors[0]
    for _ in range(passages):
        steps += author.passage()
        if len(authors) > 1 and rng.random() < 0.4:
            # With no transaction open, neither can block the other.
            steps.append(author.speaker(wire.sync(), wire.statement("COMMIT"), wire.sync()))
            author.prepared[""] = 0
            author = authors[author is authors[0]]
    return steps


def generate_repetitive(seed, runs=25):
    """A few statements run again and again, as applications do, between DDL and settings."""
    rng = random.Random(seed)
    author = Author(rng, X, 0)
    texts = ["SELECT * FROM t WHERE i >= $1 ORDER BY i", *rng.sample(WITH_PARAMETER, 3)]
    steps = [X.login(**rng.choice(STARTUPS))]
    for _ in range(runs):
        text, types = rng.choice(texts), rng.choice(((), (INT4,)))
        author.prepared[""] = 1
        for _ in range(rng.randint(1, 6)):
            parse = wire.parse(text, "", types)
            steps.append(X(parse, *author.bind(""), wire.execute(), wire.sync()))
        change = rng.choice((*DDL, "ALTER TABLE t ALTER i TYPE bigint", author.setting()))
        if author.chance(0.4):
            steps.append(rng.choice((X, Y))(change.format(n=rng.randint(1, 6))))
        if author.chance(0.3):
            steps.append(X(*author.bind(""), wire.execute(), wire.sync()))
    return steps
