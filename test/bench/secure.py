"""TLS on both sides of the proxy, and SCRAM with a verifier that is copied from the server."""

from dataclasses import replace
from functools import cache

from contenders import DATABASE, direct, pgbouncer, pgproxy
from pgproxy_setup import HOST, SUPERUSER, give_to_server, run, wait_for, workspace

USER = "guarded"
PASSWORD = "only for the benchmark"
# PgBouncer has no channel binding.
LOGIN = f"user={USER} password='{PASSWORD}' sslmode=require channel_binding=disable"


@cache
def directory():
    path = workspace().directory("secure")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    run([*command.split(), "-out", path / "cert", "-keyout", path / "key"])
    for each in (path, path / "cert", path / "key"):
        give_to_server(each)
    return path


def prepare(server):
    server.psql(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data")
    rules = [
        f"hostssl {DATABASE} {USER} {HOST}/32 scram-sha-256",
        f"host all {SUPERUSER} all trust",
    ]
    server.write_file("data/pg_hba.conf", "\n".join(rules) + "\n")
    files = {"ssl_cert_file": directory() / "cert", "ssl_key_file": directory() / "key"}
    server.configure({"ssl": True, **files})
    server.reload()
    wait_for(lambda: server.psql("SHOW ssl") == "on", "the server to take up TLS")


def secrets_file(server, name, line):
    verifier = server.psql(f"SELECT rolpassword FROM pg_authid WHERE rolname = '{USER}'")
    path = directory() / name
    path.write_text(line.format(USER, verifier))
    path.chmod(0o600)
    give_to_server(path)
    return path


def run_pgproxy(servers, clients, settings):
    own = {
        "ssl": True,
        "ssl_cert": directory() / "cert",
        "ssl_key": directory() / "key",
        "backend_sslmode": "require",
        "pool_passwd": secrets_file(servers[0], "pool_passwd", "{}:{}\n"),
    }
    return pgproxy.run(servers, clients, own | settings)


def run_pgbouncer(servers, clients, settings):
    own = {
        "client_tls_sslmode": "require",
        "client_tls_cert_file": directory() / "cert",
        "client_tls_key_file": directory() / "key",
        "server_tls_sslmode": "require",
        "auth_type": "scram-sha-256",
        "auth_file": secrets_file(servers[0], "users", '"{}" "{}"\n'),
    }
    return pgbouncer.run(servers, clients, own | settings)


CONTENDERS = [direct, replace(pgproxy, run=run_pgproxy), replace(pgbouncer, run=run_pgbouncer)]
