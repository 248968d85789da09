"""SET LOCAL and set_config(..., true) behind a BEGIN that may be held back."""

import random

from ..conversation import X, Y
from ..stage import SHOW_SETTINGS, TENANT
from ..wire import bind, describe_portal, describe_statement, execute, parse, query, statement
from .common import ALL_T, ALL_W, H, S, case, each, run, unit

WHO = f"SELECT current_user, {TENANT}"
SET = "SET LOCAL app.tenant = 'a'"
ROLE = "SET LOCAL ROLE reader"
CONFIG = "SELECT pg_catalog.set_config('app.tenant', $1, true)"
ANY = "SELECT pg_catalog.set_config($1, $2, true)"
STRICT = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"

case(
    "local_settings_end_with_the_transaction",
    *each(X, "BEGIN", SET, ROLE, WHO, unit(WHO)),
    Y(WHO),
    *each(X, unit(CONFIG, "it's \\ b"), WHO, "SET LOCAL ROLE NONE", WHO, ROLE, "COMMIT", WHO),
    *each(X, unit("BEGIN"), unit(ROLE), unit(ANY, "work_mem", "99kB"), SHOW_SETTINGS),
    *each(X, unit("ROLLBACK"), SHOW_SETTINGS),
)
case(
    "local_settings_enter_the_real_transaction",
    *each(X, "BEGIN", unit(CONFIG, "b"), "SET LOCAL ROLE writer", ALL_W),
    *each(X, f"INSERT INTO w SELECT 1, current_user || {TENANT}", WHO, "COMMIT", WHO, ALL_W),
    *each(X, "BEGIN", ROLE, "DELETE FROM w", WHO, "COMMIT", WHO),
    *each(X, "BEGIN", SET, "SET app.tenant = 'kept'", WHO, "COMMIT", WHO),
    *each(X, "BEGIN", ROLE, "COMMIT AND CHAIN", WHO, "COMMIT"),
    errors="42501 25P02",
)
case(
    "local_settings_and_savepoints",
    *each(X, "BEGIN", SET, "SAVEPOINT s", unit(CONFIG, "b"), ROLE, WHO, "SELECT 1 / 0"),
    *each(X, "ROLLBACK TO s", WHO, "COMMIT", WHO),
    errors="22012",
)
case(
    "local_settings_that_fail",
    *each(X, "BEGIN", ROLE, "SET LOCAL ROLE nobody", WHO, "COMMIT", WHO),
    *each(X, "BEGIN", unit(ANY, "work_mem", "bad"), SET, "ROLLBACK"),
    *each(X, "BEGIN", unit(CONFIG), "ROLLBACK", "BEGIN", ROLE, ALL_W, "ROLLBACK", WHO),
    *each(X, "BEGIN", ROLE, "SET LOCAL statement_timeout = 200", "SELECT pg_sleep(5)", WHO),
    *each(X, "COMMIT", SHOW_SETTINGS),
    errors="22023 25P02 22023 25P02 08P01 42501 57014 25P02",
)
case(
    "local_settings_and_the_first_snapshot",
    *each(X, "BEGIN", SET, unit(ROLE), STRICT, WHO, "COMMIT"),
    *each(X, "BEGIN", unit(CONFIG, "b"), STRICT, "COMMIT"),
    *each(X, "BEGIN", parse(CONFIG) + S, STRICT, "COMMIT", "BEGIN", parse(SET) + S, STRICT, "END"),
    errors="25001 25001",
)
case(
    "local_settings_in_a_pipeline",
    X(statement("BEGIN"), statement(ROLE), statement(CONFIG, ["b"]), statement(WHO), S),
    X(statement(CONFIG, ["c"]), H),
    X(statement(WHO), statement("COMMIT"), statement(WHO), S),
    *each(X, "BEGIN", ROLE, statement("COMMIT") + statement(WHO) + S),
    *each(X, "BEGIN", ROLE, statement("COMMIT") + statement("BEGIN") + statement(ROLE) + S),
    *each(X, "COMMIT", "BEGIN", statement("SET LOCAL ROLE nobody") + statement(WHO) + S, "END"),
    errors="22023",
)
case(
    "local_settings_and_their_portals",
    *each(X, unit("BEGIN"), unit(CONFIG, "b"), describe_portal() + execute() + S, WHO, "COMMIT"),
    *each(X, unit("BEGIN"), unit(SET), execute() + S, "COMMIT"),
    *each(X, "BEGIN", parse(SET) + bind() + execute(limit=1) + S, WHO, "COMMIT"),
    *each(X, "BEGIN", parse(CONFIG) + bind(["b"]) + execute(limit=1) + S, execute() + S, "END"),
    *each(X, "BEGIN", parse(CONFIG) + bind(["b"]) + execute(limit=1) + S, WHO, "COMMIT"),
    *each(X, "BEGIN", ROLE, parse(CONFIG) + describe_statement() + S, run("", "b"), WHO, "END"),
    *each(X, "BEGIN", parse(CONFIG) + bind(["b"]) + S, WHO, "COMMIT"),
    errors="55000",
)
case(
    "local_settings_and_prepared_statements",
    X(parse(CONFIG, "set"), parse(ROLE, "role"), parse(WHO, "who"), S),
    *each(X, "BEGIN", run("set", "b"), run("role"), run("who"), run("set", None), run("who")),
    *each(X, "COMMIT", run("who"), "BEGIN", "SET LOCAL search_path = other", ALL_T),
    X(parse(ALL_T, "all"), describe_statement("all"), S),
    *each(X, run("all"), "COMMIT", ALL_T),
    Y(parse(ALL_T, "all"), run("all")),
    X(run("all")),
    errors="0A000",
)
case(
    "many_local_settings",
    X("BEGIN"),
    *[X(unit(ANY, f"app.n{n}", n)) for n in range(20)],
    *each(X, "SELECT current_setting('app.n0'), current_setting('app.n19')", "COMMIT"),
)


def generate_tenants(seed):
    """Two clients take turns with transactions that are mostly local settings and reads."""
    rng = random.Random(seed)
    setters = [SET, ROLE, "SET LOCAL ROLE NONE", "SET LOCAL search_path = other, public"]
    rare = ["SELECT 1 / 0", "SAVEPOINT s", "ROLLBACK TO s", STRICT, "SET LOCAL ROLE nobody"]
    rare += ["UPDATE t SET s = current_user", "BEGIN", "SET work_mem = '99kB'"]

    def transaction():
        texts = rng.choices([*setters, CONFIG, CONFIG], k=rng.randint(1, 3))
        for _ in range(rng.randint(1, 4)):
            texts.append(rng.choice(rare if rng.random() < 0.15 else [WHO, ALL_T, CONFIG, None]))
        unsynced = b""
        for text in ["BEGIN", *texts, rng.choice(["COMMIT", "ROLLBACK"]), WHO]:
            if text not in (None, CONFIG) and not unsynced and rng.random() < 0.4:
                yield text
                continue
            values = [f"tenant {rng.randrange(9)}"] if text == CONFIG else []
            unsynced += statement(text, values) if text else bind(name="who") + execute()
            if rng.random() < 0.8:
                yield unsynced + S
                unsynced = b""
        yield unsynced + S + query("ROLLBACK")

    steps = [client(parse(WHO, "who"), S) for client in (X, Y)]
    for client in rng.choices([X, Y], k=8):
        steps += each(client, *transaction())
    return steps
