"""psycopg 3: pipelines, COPY, server cursors, prepared statements and threads."""

import hashlib
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

WHERE = "SELECT inet_server_port() FROM item WHERE id = %s"

# Whether a failed pipeline is also logged depends on how soon its error arrives.
logging.getLogger("psycopg").setLevel(logging.ERROR)


def reach(what, read):
    deadline = time.monotonic() + 20
    while read() != int(os.environ["READ_PORT"]):
        assert time.monotonic() < deadline, f"{what} stayed on the primary"
    print("reached", what)


def show(what, action):
    try:
        print(what, action())
    except psycopg.Error as error:
        print(what, type(error).__name__, error.sqlstate)


def balanced(db):
    def read(**options):
        (port,) = db.execute(WHERE, [1], **options).fetchone()
        db.commit()
        return port

    def piped():
        with db.pipeline():
            cursors = [db.execute(WHERE, [i]) for i in (1, 2, 3)]
        db.commit()
        return cursors[0].fetchone()[0]

    reach("unnamed", lambda: read(prepare=False))
    reach("prepared", lambda: read(prepare=True, binary=True))
    reach("pipeline", piped)


def values(db):
    db.add_notice_handler(lambda notice: print("notice", notice.message_primary))
    db.execute("SET TimeZone = 'Asia/Kathmandu'")
    db.commit()
    for i in range(1, 9):  # The sixth run is prepared.
        print(db.execute("SELECT *, chatty(id) FROM item WHERE id = %s", [i]).fetchall())
        db.commit()
    print(db.execute("SELECT md5(%s)", [b"x" * 1_000_000]).fetchone())
    print(sum(i for (i,) in db.cursor().stream("SELECT id FROM item")))
    db.rollback()


def pipelines(db):
    with db.pipeline() as pipeline:
        before = db.execute("SELECT count(*) FROM note")
        db.execute("INSERT INTO note (body) VALUES ('piped')")
        after = db.execute("SELECT count(*) FROM note")
        print(before.fetchone(), after.fetchone())  # Sends Flush.
        pipeline.sync()
        db.commit()

    def fail():
        with db.pipeline():
            db.execute("SELECT 1 / (id - %s) FROM item WHERE id = 1", [1])
            db.execute("INSERT INTO note (body) VALUES ('skipped')")

    show("failed pipeline", fail)
    print(db.info.transaction_status.name)
    db.rollback()
    cursor = db.cursor()
    insert = "INSERT INTO note (body) VALUES (%s) RETURNING id"
    cursor.executemany(insert, [(f"many {i}",) for i in range(20)], returning=True)
    print(cursor.fetchone(), cursor.rowcount)
    db.commit()


def copies(db):
    with db.cursor().copy("COPY item TO STDOUT (FORMAT binary)") as copy:
        print(hashlib.sha256(b"".join(copy)).hexdigest())

    def load(bodies):
        with db.transaction(), db.cursor().copy("COPY note (body) FROM STDIN") as copy:
            for body in bodies:
                copy.write_row([body])

    def give_up():
        yield "abandoned"
        raise psycopg.DataError

    show("copy", lambda: load(f"copied {i}" for i in range(2000)))
    show("duplicate", lambda: load(["piped", *map(str, range(2000))]))
    show("abandoned", lambda: load(give_up()))
    db.commit()
    print(db.execute("SELECT count(*) FROM note").fetchone())
    db.commit()


def cursors(db):
    with db.cursor("scrolls", scrollable=True) as cursor:
        cursor.execute("SELECT id FROM item WHERE id > %s ORDER BY id", [100])
        print(cursor.fetchmany(3))
        cursor.scroll(-2)
        print(cursor.fetchone())
    with db.cursor("held", withhold=True) as cursor:
        cursor.execute("SELECT id FROM item ORDER BY id")
        for _ in range(3):
            db.commit()
            print(cursor.fetchmany(2))
    db.commit()


def changed_shape(db):
    for _ in range(2):
        show("shape", lambda: db.execute("TABLE shape", prepare=True).fetchall())
        db.commit()
    with psycopg.connect() as other:
        other.execute("ALTER TABLE shape ADD b int")
    for _ in range(2):
        show("shape", lambda: db.execute("TABLE shape", prepare=True).fetchall())
        db.rollback()


def worker(n):
    with psycopg.connect(autocommit=n % 2 == 0, application_name=f"worker {n}") as db:
        seen = []
        for i in range(1, 13):
            db.execute("UPDATE counter SET n = n + 1 WHERE id = %s", [n])
            db.commit()
            seen += db.execute("SELECT n FROM counter WHERE id = %s", [n]).fetchone()
            mine = "SELECT id, current_setting('application_name') FROM item WHERE id = %s"
            seen += db.execute(mine, [n * 20 + i], prepare=False).fetchone()
        return seen


with psycopg.connect() as connection:
    for part in (balanced, values, pipelines, copies, cursors, changed_shape):
        part(connection)
with ThreadPoolExecutor(6) as threads:
    print(*threads.map(worker, range(6)), sep="\n")
