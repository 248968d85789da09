"""The table of cases, and shorthand for writing them."""

from ..wire import bind, copy_data, copy_done, describe_portal, execute, flush, parse, sync

CASES = {}
S, H = sync(), flush()
ALL_T = "SELECT * FROM t ORDER BY i"
ALL_W = "SELECT * FROM w ORDER BY i"
COPY_W = "COPY w FROM STDIN"
FIVE = "SELECT generate_series(1, 5)"
ROWS = copy_data("1\ta\n2") + copy_data("\tb\n") + copy_done()
NAMES = "SELECT name, parameter_types FROM pg_prepared_statements ORDER BY 1"


def case(name, *steps, errors="", since=13):
    """since is the first major version of PostgreSQL that can play it."""
    assert name not in CASES
    CASES[name] = (steps, errors.split(), since)


def run(name, *values):
    """Runs a prepared statement as a unit of its own."""
    return bind(values, name) + describe_portal() + execute() + S


def unit(sql, *values):
    return parse(sql) + run("", *values)


def each(client, *queries):
    return [client(q) for q in queries]
