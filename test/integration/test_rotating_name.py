"""A standby whose host name gives one address at a time."""

import pytest

from support.faults import QUICK_CHECKS, give_own_hosts_file
from support.servers import wait_until

BACKEND = "SELECT host(inet_server_addr())"
ADDRESSES = ["127.0.0.2", "127.0.0.3"]


@pytest.fixture
def make_reader(make_cluster, make_proxy, connect):
    """Two standbys on one port, and a proxy that knows them by one name."""

    def make(delay):
        cluster = make_cluster(2)
        port = cluster.standbys[0].port
        for standby, address in zip(cluster.standbys, ADDRESSES, strict=True):
            standby.configure({"listen_addresses": address, "port": port})
            standby.stop()
            standby.host, standby.port = address, port
            standby.start()
        proxy = make_proxy(
            cluster.servers[:2], start=False, backend_hostname1="reader", backend_weight0=0,
            standby_move_delay=delay, log_min_messages="debug", **QUICK_CHECKS,
        )  # fmt: skip
        hosts = give_own_hosts_file(proxy, f"{ADDRESSES[0]} reader\n")
        proxy.start()
        client = connect(proxy)
        wait_until(lambda: client.value(BACKEND) == ADDRESSES[0])

        def point_at(address):
            seen = f'"reader" now gives {address}'
            before = proxy.log().count(seen)
            hosts.write_text(f"{address} reader\n")
            proxy.reload()
            wait_until(lambda: proxy.log().count(seen) > before, "the look-up")

        return cluster, proxy, client, point_at

    return make


def test_connections_outlast_a_rotation_but_not_a_failure(make_reader):
    cluster, proxy, client, point_at = make_reader("1min")
    client.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    for address in [ADDRESSES[1], ADDRESSES[0]] * 2 + [ADDRESSES[1]]:
        assert client.value(BACKEND) == ADDRESSES[0]
        point_at(address)
    assert client.value(BACKEND) == ADDRESSES[0]
    client.query("COMMIT")
    assert "has moved" not in proxy.log()

    cluster.standbys[0].stop()
    wait_until(lambda: client.value(BACKEND) == ADDRESSES[1])


@pytest.mark.parametrize("delay", [0, "1s"])
def test_a_name_that_has_moved_is_followed(make_reader, delay):
    _, proxy, client, point_at = make_reader(delay)
    point_at(ADDRESSES[1])
    proxy.wait_for_log(f"node 1 has moved to {ADDRESSES[1]}")
    wait_until(lambda: client.value(BACKEND) == ADDRESSES[1])
