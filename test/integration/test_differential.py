"""Through pgproxy, in every mode, a conversation gets PostgreSQL's own replies.

PGPROXY_TEST_SEEDS chooses the generated conversations: a count (500), a range
(500-999) or one seed (37-37).
"""

import os
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.caching import counter
from support.cases import CASES
from support.cases.local_settings import generate_tenants
from support.conversation import X
from support.differential import MODES, Mode, Oracle, Rig
from support.generator import generate, generate_repetitive
from support.literals import generate_literals
from support.migrations import generate_migrations
from support.relay import Relay
from support.settings_generator import generate_settings


def chosen_seeds():
    first, dash, last = os.environ.get("PGPROXY_TEST_SEEDS", "12").partition("-")
    return range(int(first), int(last) + 1) if dash else range(int(first))


def seed_cases(quick=4):
    """Unless seeds were asked for, a quick run plays a few in each mode and a full run forty."""
    if "PGPROXY_TEST_SEEDS" in os.environ:
        return chosen_seeds()
    return [pytest.param(n, marks=pytest.mark.slow if n >= quick else ()) for n in range(40)]


def assert_no_faults(faults):
    if faults:
        pytest.fail("pgproxy misbehaved:\n" + "\n".join(faults), pytrace=False)


@pytest.fixture(scope="module")
def oracle(cluster):
    oracle = Oracle(cluster)
    yield oracle
    oracle.stage.close()


@pytest.fixture(scope="module")
def rigs():
    """A mode's proxy serves test after test, so each finds the pools as others left them."""
    running = {}
    yield running
    assert_no_faults([fault for rig in running.values() for fault in rig.close()])


@pytest.fixture
def rig(request, mode, oracle, rigs, watch_log):
    if mode not in rigs:
        rigs[mode] = Rig(oracle, MODES[mode])
    watch_log(rigs[mode].proxy)
    failures = request.session.testsfailed
    yield rigs[mode]
    if request.session.testsfailed > failures or rigs[mode].proxy.faults():
        assert_no_faults(rigs.pop(mode).close())


def check_promoted(rig, steps, title):
    """On a busy machine no statement may be quick enough to promote, so it may take a few plays."""
    before = counter(rig.proxy, "auto_prepare_hits")

    def play():
        rig.check(steps, title=title)
        return counter(rig.proxy, "auto_prepare_hits") > before

    assert any(play() for _ in range(5))


def count_standby_reads(rig, steps, wanted, title="the conversation", splits=(None,)):
    """Checks the conversation, and returns how many of its reads of t the standby ran.

    Reads stay on the primary while a name is looked up again. That is due when its entry grows
    old, or is evicted: with a weak hash, all names compete for 16 slots. So a play that falls
    short is repeated, but only if there was a look-up during it.
    """
    for _ in range(10):
        lookups, before = counter(rig.proxy, "relcache_lookups"), rig.standby_reads()
        for split in splits:
            rig.check(steps, split=split, title=title)
        reads = rig.standby_reads() - before
        if reads >= wanted or counter(rig.proxy, "relcache_lookups") == lookups:
            break
    return reads


def written_cases():
    """A quick run plays each case in three modes, and in one of the others that its name picks."""
    always = ["session", "transaction_quick", "weak_hash"]
    others = [mode for mode in MODES if mode not in always]
    for mode in MODES:
        for name in CASES:
            quick = mode in always or mode == others[zlib.crc32(name.encode()) % len(others)]
            yield pytest.param(mode, name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize(("mode", "name"), list(written_cases()))
def test_written(rig, name, server_version):
    steps, errors, since = CASES[name]
    if server_version < since:
        pytest.skip(f"needs PostgreSQL {since}")
    assert rig.oracle.record(steps).sqlstates == errors, "the case does not do what it says"
    rig.check(steps, title=name)
    rig.check(steps, split=zlib.crc32(name.encode()), title=name)


@pytest.mark.parametrize("seed", seed_cases())
@pytest.mark.parametrize("mode", MODES)
def test_generated(rig, seed, server_version):
    steps, title, splits = generate(seed, server_version), f"seed {seed}", (None, seed)
    if rig.mode.reads_forced and seed % 2 == 0:
        assert count_standby_reads(rig, steps, 1, title, splits) >= 1
    else:
        for split in splits:
            rig.check(steps, split=split, title=title)


@pytest.mark.parametrize("mode", [name for name, mode in MODES.items() if mode.reads_forced])
def test_forced_reads_run_on_the_standby(rig):
    read = "SELECT * FROM t ORDER BY i"
    steps = [
        X("SET DateStyle = German"),
        X(read),
        X(wire.statement(read), wire.sync()),
        X(wire.parse(read, "s1"), wire.sync()),
        X(wire.bind((), "s1"), wire.execute(), wire.sync()),
        *[X("BEGIN"), X(read), X("COMMIT")],
        *[X("BEGIN READ ONLY"), X(read), X("COMMIT")],
    ]
    assert count_standby_reads(rig, steps, 5) == 5


@pytest.mark.parametrize("mode", [name for name, mode in MODES.items() if mode.reads_forced])
def test_local_settings_run_on_the_standby(rig):
    read = "SELECT * FROM t ORDER BY i"
    setter = wire.statement("SELECT pg_catalog.set_config('app.tenant', $1, true)", ["a"])
    steps = [X("BEGIN"), X("SET LOCAL ROLE reader"), X(setter, wire.sync()), X(read), X("END")]
    assert count_standby_reads(rig, steps, 1) == 1


@pytest.mark.parametrize("seed", seed_cases())
@pytest.mark.parametrize("mode", ["session_standby", "transaction_quick", "weak_hash"])
def test_generated_tenants(rig, seed):
    rig.check(generate_tenants(seed), title=f"seed {seed}")


@pytest.mark.parametrize("seed", seed_cases())
@pytest.mark.parametrize("mode", ["session_standby", "transaction", "transaction_quick"])
def test_generated_settings(rig, seed, server_version):
    rig.check(generate_settings(seed, server_version), title=f"seed {seed}")


@pytest.mark.parametrize("mode", [n for n, m in MODES.items() if m.settings.get("auto_prepare")])
def test_promoted_statements_among_ddl(rig):
    before = counter(rig.proxy, "auto_prepare_hits")
    for seed in list(chosen_seeds())[::3]:
        rig.check(generate_repetitive(seed), title=f"seed {seed}")
    assert counter(rig.proxy, "auto_prepare_hits") > before


@pytest.mark.parametrize("seed", seed_cases(quick=1))
@pytest.mark.parametrize("mode", [n for n, m in MODES.items() if m.settings.get("auto_prepare")])
def test_promoted_statements_among_migrations(rig, seed):
    check_promoted(rig, generate_migrations(seed), f"seed {seed}")


@pytest.mark.parametrize("seed", seed_cases(quick=1))
@pytest.mark.parametrize("mode", [n for n, m in MODES.items() if m.settings.get("auto_prepare")])
def test_literals_of_every_type(rig, seed):
    check_promoted(rig, generate_literals(seed), f"seed {seed}")


def test_batching_under_background_load(oracle, watch_log, server_version):
    quick = MODES["transaction_quick"]
    rig = Rig(oracle, Mode({**quick.settings, "pool_size": 8, "num_init_children": 1}))
    watch_log(rig.proxy)
    done = threading.Event()

    def read_until_done(n):
        clients = [wire.Client(rig.proxy.port, rig.stage.name) for _ in range(4)]
        while not done.is_set():
            for i, client in enumerate(clients):
                client.send(wire.statement("SELECT $1", [n + i], types=[23]), wire.sync())
            for i, client in enumerate(clients):
                assert wire.rows(wire.check(client.until_ready())) == [(str(n + i),)]
        for client in clients:
            client.close()

    with ThreadPoolExecutor(2) as threads:
        readers = [threads.submit(read_until_done, n) for n in (100, 200)]
        try:
            for seed in list(chosen_seeds())[::4]:
                rig.check(generate(seed, server_version), title=f"seed {seed}")
                rig.check(generate_repetitive(seed), title=f"repetitive seed {seed}")
            rig.check(generate_literals(chosen_seeds()[-1], runs=5), title="literals")
            assert counter(rig.proxy, "batched_reads") > 0
        finally:
            done.set()
            failures = [reader.exception() for reader in readers]
            assert_no_faults(rig.close())
    assert failures == [None, None]


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_server_bytes_in_pieces(oracle, primary, server_version, mode, watch_log):
    with Relay(primary, chop=True) as relay:
        rig = Rig(oracle, MODES[mode], [relay])
        watch_log(rig.proxy)
        try:
            for seed in range(3):
                rig.check(generate(seed, server_version), title=f"seed {seed}")
        finally:
            assert_no_faults(rig.close())


def test_harness_reports_and_shrinks_a_difference(oracle, primary):
    steps = [X("SELECT 1"), X("BEGIN"), X("SELECT 2", "SELECT 'a' || 'pple'"), X("COMMIT")]
    with Relay(primary) as relay:
        relay.meddle = lambda data: data.replace(b"apple", b"apply")
        rig = Rig(oracle, MODES["session"], [relay])
        try:
            with pytest.raises(AssertionError) as failure:
                rig.check(steps)
        finally:
            assert_no_faults(rig.close())
    report = str(failure.value)
    assert "apple" in report
    assert "apply" in report
    assert """X("SELECT 'a' || 'pple'"),""" in report
    assert "BEGIN" not in report
