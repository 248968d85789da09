"""A server's pg_hba.conf and pg_ident.conf, copied. The server is the oracle."""

import getpass
import itertools
import os
import socket
import subprocess
import sys
import threading

import pytest

from pgproxy_setup import Daemon
from support import passwords, tls
from support.login_files import (
    admitted,
    connect,
    judged_cluster,
    outcome,
    restart_oracle,
    start_proxy,
)
from support.processes import pgproxy
from support.servers import Proxy, literal, sql, wait_until

ME = getpass.getuser()
DATABASES = ["staff", "db12", "db1", "listed", "by_dn"]
USERS = ["ann", "bob", "cy", "boss", "app_1", "+staff", "staff", f"{ME}_ro", "nobody"]
GRANTS = [
    "CREATE ROLE juniors NOINHERIT IN ROLE staff",
    "CREATE ROLE barred",
    "GRANT staff TO ann",
    "GRANT juniors TO bob, cy",
    "GRANT barred TO cy",
    "ALTER ROLE boss SUPERUSER",
]
EVERYONE = list(itertools.product(DATABASES, USERS))


@pytest.fixture(scope="module")
def judged():
    with judged_cluster(DATABASES, USERS[:-1], GRANTS) as cluster:
        tls.switch(cluster.standbys[0], True)
        yield cluster


def needs_version(cluster, version):
    if int(sql(cluster.primary, "SHOW server_version_num")[0][0]) < version * 10000:
        pytest.skip(f"the oracle must be PostgreSQL {version} or later")


def users_of(logins, database):
    return {user for each, user in logins if each == database}


def test_groups_and_files(judged, make_proxy):
    hba = """
hostgssenc all all all reject
host all +barred all reject
host samerole all 127.0.0.1/32 trust
hostnogssenc db1 +staff,boss samenet trust
host db12 "+staff",+juniors,+nobody all trust
host @bases @people,app_1 all trust
"""
    files = {"bases": "listed # and\nby_dn", "people": 'ann, "+staff"\n@more', "more": "+juniors"}
    oracle = restart_oracle(judged, hba, **files)
    proxy = start_proxy(make_proxy, [judged.primary], hba, files)
    served = admitted(oracle, proxy, EVERYONE)
    assert users_of(served, "staff") == {"ann", "bob", "staff"}
    assert users_of(served, "db12") == {"+staff", "bob"}
    assert users_of(served, "listed") == {"ann", "+staff", "bob", "app_1"}


def test_a_change_of_membership_counts(judged, make_proxy):
    user = passwords.new_role(judged, "pw")
    many = [f"{user}_a_group_with_a_long_name_{i}" for i in range(1000)]
    settings = {"auth_user": "postgres", "login_check_interval": "1h"}
    settings["auth_query"] = "SELECT rolpassword FROM pg_authid WHERE rolname = $1"
    hba = f"host all +{many[-1]} all reject\nhost all +staff all scram-sha-256"
    proxy = start_proxy(make_proxy, [judged.primary], hba, **settings)
    assert "no pg_hba.conf entry" in outcome(proxy, "db1", user, "pw")
    sql(proxy, f"GRANT juniors TO {user}")
    assert outcome(proxy, "db1", user, "pw") == "ok"
    assert outcome(proxy, "db1", user, "wrong").startswith("28P01")
    sql(proxy, "REVOKE staff FROM juniors")
    assert "no pg_hba.conf entry" in outcome(proxy, "db1", user, "pw")

    passwords.reload(proxy, login_check_interval=0)
    sql(judged.primary, "GRANT staff TO juniors")
    assert outcome(proxy, "db1", user, "pw") == "ok"
    sql(judged.primary, ";".join(f"CREATE ROLE {name} ROLE {user}" for name in many))
    assert "rejects" in outcome(proxy, "db1", user, "pw")


def test_nobody_slips_past_a_group_that_cannot_be_looked_up(judged, make_proxy):
    hba = "host db1 +barred all reject\nhost all all all trust"
    files = {"pool_passwd": "postgres:x\nann:x"}
    proxy = start_proxy(make_proxy, [judged.primary], hba, files, auth_user="absent")
    assert outcome(proxy, "db1", "cy") == "08006 the proxy could not look up the user's roles"
    assert outcome(proxy, "db12", "cy") == "ok"


def test_groups_do_not_depend_on_the_asking_role_s_encoding(judged, make_proxy):
    sql(judged.primary, 'CREATE ROLE "zoë" LOGIN IN ROLE barred')
    sql(judged.primary, "CREATE ROLE latin LOGIN; ALTER ROLE latin SET client_encoding = LATIN1")
    hba = "host all latin all trust\nhost all +barred all reject\nhost all all all trust"
    proxy = start_proxy(make_proxy, [judged.primary], hba, auth_user="latin")
    assert "rejects" in outcome(proxy, "db1", "zoë")


NEWER = r"""
include_if_exists absent
include first
host "/^db\d{2,4}$" \
     /^app_,/b$ all trust
include_dir rules
"""
NEWER_FILES = {
    "first": "host all cy all reject",
    "rules/10.conf": "host listed ann all reject",
    "rules/9.conf": "host listed @../names all trust",
    "rules/.hidden.conf": "host all all all trust",
    "rules/old.conf.bak": "host all all all trust",
    "names": "ann /^bo(?!b)",
}


def test_patterns_and_includes(judged, make_proxy):
    proxy = start_proxy(make_proxy, [judged.primary], NEWER, NEWER_FILES)
    expected = {("db12", "app_1"), ("db12", "bob"), ("listed", "boss")}
    assert {login for login in EVERYONE if outcome(proxy, *login) == "ok"} == expected
    # The children take the files from the supervisor, which lists the directory again.
    proxy.write_file("rules/0.conf", "host listed ann all trust")
    passwords.reload(proxy)
    assert outcome(proxy, "listed", "ann") == outcome(proxy, "db12", "bob") == "ok"


def test_patterns_and_includes_as_on_a_server(judged, make_proxy):
    needs_version(judged, 16)
    (judged.standbys[0].data / "rules").mkdir(mode=0o755)
    ident = f"m {ME} +juniors\nm /^{ME}$ /^app\ninclude more_maps"
    files = {**NEWER_FILES, "more_maps": f"m {ME} boss\nn {ME} all"}
    hba = f"{NEWER}local db1 all peer map=m\nlocal db12 all peer map=n"
    oracle = restart_oracle(judged, hba, ident, **files)
    proxy = start_proxy(make_proxy, [judged.primary], hba, {**files, "pool_ident.conf": ident})
    assert admitted(oracle, proxy, EVERYONE)
    served = admitted(oracle, proxy, EVERYONE, local=True)
    assert users_of(served, "db1") == {"bob", "cy", "app_1", "boss"}


def test_patterns_match_what_a_server_s_do(judged, make_proxy):
    patterns = [r"^a\d+$", r"\yb\y", r"\mb", r"b\M", r"^[[:alpha:]_]+\Z", r"(?i)^A", r"^(?!a)"]
    patterns += [r"^(.)\1", r"^[]\w]{3}$", r"a.b", r"^a\S*?1$", r"[(?]", r"\Aa|-", r"^a{,2}b"]
    names = ["a1", "a1\n", "a b", "ab", "aa_", "b-a", "a\nb", "]a1", "A?"]
    hba = "".join(f'host p{i} "/{pattern}" all reject\n' for i, pattern in enumerate(patterns))
    proxy = start_proxy(make_proxy, [judged.primary], hba)
    pairs = list(itertools.product(range(len(patterns)), names))
    query = ", ".join(f"{literal(name)} ~ {literal(patterns[i])}" for i, name in pairs)
    expected = dict(zip(pairs, sql(judged.primary, f"SELECT {query}")[0], strict=True))
    found = {(i, name): "ft"["rejects" in outcome(proxy, f"p{i}", name)] for i, name in pairs}
    assert found == expected


def test_maps(judged, make_proxy):
    needs_version(judged, 14)
    hba = """
local db1 all peer map=system
local db12 all ident map=system
local listed all peer map=absent
hostssl db1 all all cert map=mail
hostssl by_dn all all cert map=subject clientname=DN
hostssl staff all all trust clientcert=verify-full
"""
    ident = rf"""
system {ME} ann
system /^(.*)$ \1_ro
system somebody_else bob
mail /^(.*)@example\.test$ \1
subject "/^O=Shop,CN=(.*)@" \1
"""
    oracle = restart_oracle(judged, hba, ident)
    files = {"pool_ident.conf": ident}
    proxy = start_proxy(make_proxy, [judged.primary], hba, files, **tls.proxy_settings())
    proxy.wait_for_log('has no map "absent"')
    served = admitted(oracle, proxy, EVERYONE, local=True)
    assert served == set(itertools.product(["db1", "db12"], ["ann", f"{ME}_ro"]))
    logins = list(itertools.product(["db1", "by_dn", "staff"], ["ann", "bob"]))
    for name, expected in [
        ("bob@example.test/O=Shop", {("db1", "bob"), ("by_dn", "bob")}),
        ("all@example.test", set()),
        ("bob@exampleXtest", set()),
    ]:
        context = tls.client_context(certificate=tls.identity(name))
        served = admitted(oracle, proxy, logins[:4], tls=context)
        assert served == expected
    context = tls.client_context(certificate=tls.identity("ann"))
    served = {login for login in logins if outcome(proxy, *login, tls=context) == "ok"}
    assert served == {("staff", "ann")}


@pytest.mark.slow
def test_the_console_asks_no_server_about_groups(judged, make_proxy):
    hba = "host pgbouncer +staff all trust\nhost pgbouncer bob all trust"
    settings = {"pgbouncer_console": True, "pgbouncer_stats_users": "ann, bob"}
    proxy = start_proxy(make_proxy, [judged.primary], hba, **settings)
    assert "no pg_hba.conf entry" in outcome(proxy, "pgbouncer", "ann")
    connect(proxy, "pgbouncer", "bob").close()


def test_an_import_keeps_maps_and_directories(tmp_path):
    for name, text in {
        "p.ini": "[databases]\na = host=db\n[pgbouncer]\nauth_type = hba\nauth_hba_file = hba\n"
        "auth_ident_file = ident",
        "ident": 'm root all\nm "/a.b" "all"\nm a +b\nm a b c',
        "hba": "local a /x peer map=m\nlocal a all peer map=n\nlocal a all md5 map=m\n"
        'local b all ldap ldapserver=h,ldapbasedn="dc=a,dc=b" ldapbindpasswd=sesame # why\n'
        "local c all ldap ldapbindpasswd=sesame ldapprefix=x\nlocal d all pam",
    }.items():
        (tmp_path / name).write_text(text)
    done = pgproxy("--import", "p.ini", "-f", "pgproxy.conf", cwd=tmp_path)
    assert done.returncode == 0, done.stderr

    def lines(name):
        text = (tmp_path / name).read_text()
        return [" ".join(line.split()) for line in text.splitlines() if line[:1] not in "#"]

    assert lines("pool_ident.conf") == ['"m" root all', r'"m" "/^/a\.b$" "all"']
    assert lines("pool_hba.conf") == [
        'local a "/^/x$" peer map="m"',
        'local b all ldap ldapserver="h" ldapbasedn="dc=a,dc=b" ldapbindpasswd="sesame"',
        "local c all reject",
        "local d all pam pamservice=pgbouncer",
    ]
    assert "hba:5: these logins are refused: ldapprefix and ldapsuffix cannot be" in done.stderr
    assert "sesame" not in done.stderr + (tmp_path / "pgproxy.conf").read_text()
    assert (tmp_path / "pool_hba.conf").stat().st_mode & 0o077 == 0


def serve_ident(listener, replies):
    for reply in replies:
        with listener.accept()[0] as asker:
            ports = asker.recv(100).decode().strip()
            asker.sendall(f"{ports} : {reply}\r\n".encode())


def in_own_namespaces(directory, port):
    """Here port 113 is free, and the hosts file is the only name service."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with Daemon("names") as names:
        for name, text in ("hosts", "127.0.0.1 a.Example.test"), ("nsswitch.conf", "hosts: files"):
            own = names.write_file(name, text + "\n", 0o644)
            subprocess.run(["mount", "--bind", own, f"/etc/{name}"], check=True)
        settings = {"backend_hostname0": directory, "backend_port0": int(port)}
        with Proxy([], {"enable_pool_hba": True, "num_init_children": 1, **settings}) as proxy:
            hba = "host db1 all .example.TEST trust\nhost db12 all .ample.test trust\n"
            proxy.write_file("pool_hba.conf", hba + "host listed all all ident map=m")
            proxy.write_file("pool_ident.conf", r'm "/^mr (.*)" \1')
            proxy.start()
            wait_until(lambda: outcome(proxy, "db1", "ann") == "ok", "a login by domain")
            assert "no pg_hba.conf entry" in outcome(proxy, "db12", "ann")
            refused = '28000 Ident authentication failed for user "ann"'
            assert outcome(proxy, "listed", "ann") == refused
            replies = ["USERID : UNIX : mr ann", "USERID:UNIX:mr bob", "ERROR:NO-USER", "x" * 2000]
            with socket.create_server(("127.0.0.1", 113)) as listener:
                threading.Thread(target=serve_ident, args=(listener, replies), daemon=True).start()
                assert [outcome(proxy, "listed", "ann") for _ in replies] == ["ok", *[refused] * 3]
            assert proxy.finish() == []


def test_domains_and_ident_servers(judged):
    if subprocess.run(["unshare", "-nm", "true"], check=False).returncode:
        pytest.skip("no right to make namespaces")
    program = "import sys, test_hba; test_hba.in_own_namespaces(*sys.argv[1:])"
    node = [judged.primary.directory, str(judged.primary.port)]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["unshare", "-nm", sys.executable, "-Bc", program, *node]
    subprocess.run(command, env=env, check=True, timeout=60)
