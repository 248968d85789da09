"""asyncpg: its statement cache, type look-ups, cursors, COPY, listeners, timeouts and pool."""

import asyncio
import io
import os
import time

import asyncpg

WHERE = "SELECT inet_server_port() FROM item WHERE id = $1"


async def reach(what, read):
    deadline = time.monotonic() + 20
    while await read() != int(os.environ["READ_PORT"]):
        assert time.monotonic() < deadline, f"{what} stayed on the primary"
    print("reached", what)


async def show(what, action):
    try:
        print(what, await action)
    except (asyncpg.PostgresError, TimeoutError) as error:
        print(what, type(error).__name__)


async def balanced(db):
    async def fetch():
        return (await db.fetch(WHERE, 1))[0][0]

    async def in_transaction(**options):
        async with db.transaction(**options):
            return await fetch()

    await reach("fetch", fetch)
    await reach("fetchval", lambda: db.fetchval(WHERE, 1))  # A row limit of one.
    await reach("transaction", in_transaction)
    await reach("snapshot", lambda: in_transaction(isolation="repeatable_read", readonly=True))


async def values(db):
    print(await db.fetch("SELECT * FROM item WHERE id = ANY($1) ORDER BY id", [1, 2]))
    print(await db.fetchval("SELECT $1::pair[]", [(1, "sad"), (2, "glad")]))
    statement = await db.prepare("SELECT name, price FROM item WHERE mood = $1 ORDER BY id")
    print([p.name for p in statement.get_parameters()], await statement.fetchrow("fine"))
    await show("syntax", db.fetch("SELEC 1"))
    await show("division", db.fetch("SELECT 1 / (id - $1) FROM item", 400))
    for i in range(110):  # More than the cache holds.
        assert await db.fetchval(f"SELECT id + {i} FROM item WHERE id = $1", 1) == i + 1


async def writes(db):
    insert = "INSERT INTO note (body) VALUES ($1)"
    await db.executemany(insert, [(f"many {i}",) for i in range(1000)])
    await show("atomic", db.executemany(insert, [(str(i % 900),) for i in range(1000)]))
    records = [(f"copied {i}",) for i in range(500)]
    print(await db.copy_records_to_table("note", records=records, columns=["body"]))
    output = io.BytesIO()
    await db.copy_from_query("SELECT name FROM item WHERE id < $1 ORDER BY id", 4, output=output)
    print(output.getvalue(), await db.fetchval("SELECT count(*) FROM note"))


async def cursors(db):
    async with db.transaction():
        print(sum([row[0] async for row in db.cursor("SELECT id FROM item")]))
        cursor = await db.cursor("SELECT id FROM item WHERE id > $1 ORDER BY id", 10)
        await cursor.forward(5)
        print(await cursor.fetch(2))
        try:
            async with db.transaction():
                await db.execute("INSERT INTO note (body) VALUES ('many 1')")
        except asyncpg.UniqueViolationError:
            print(await cursor.fetchrow())


async def changed_shape(db):
    statement = await db.prepare("TABLE shape")
    print(await db.fetch("TABLE shape"), await statement.fetch())
    await db.execute("ALTER TABLE shape ADD b int")
    await show("cached", db.fetch("TABLE shape"))  # The driver prepares it again.
    await show("explicit", statement.fetch())


async def timeout(db):
    await show("timeout", db.fetch("SELECT pg_sleep(60)", timeout=0.3))
    print(await db.fetchval("SELECT 'alive'"))


async def pooled(db):
    heard = asyncio.Queue()
    await db.add_listener("channel", lambda *arguments: heard.put_nowait(arguments[-1]))

    async def work(n):
        async with pool.acquire() as held:  # Its release resets the session.
            seen = [await held.fetchval("SHOW work_mem")]
            await held.execute(f"SET work_mem = {100 + n}")
            await held.execute("SELECT pg_notify('channel', $1)", str(n))
            mine = "SELECT name, current_setting('work_mem') FROM item WHERE id = $1"
            return [*seen, *await held.fetchrow(mine, n)]

    async with asyncpg.create_pool() as pool:
        print(await asyncio.gather(*map(work, range(1, 31))))
    print(sorted([int(await heard.get()) for _ in range(30)]))


async def main():
    db = await asyncpg.connect()
    for part in (balanced, values, writes, cursors, changed_shape, timeout, pooled):
        await part(db)
    await db.close()


asyncio.run(main())
