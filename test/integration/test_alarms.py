"""Each alarm shows in the log, pgproxyctl status, a metric and the page, and fires a rule."""

import json
import re
from pathlib import Path

import pytest

from support.admin import ask, ctl, metrics, render_page, run
from support.faults import frozen, wait_for_alarms, wait_for_node
from support.passwords import reload
from support.processes import titles
from support.servers import paused_replay, sql

RULES = Path(__file__).parents[2] / "sample-conf" / "alerts.yaml"
ALERTS = {
    "rival_primary": "PgproxyRivalPrimary",
    "writes_held": "PgproxyWritesHeld",
    "standby_serves_no_reads": "PgproxyStandbyServesNoReads",
    "monitor_quiet": "PgproxyMonitorQuiet",
}


@pytest.fixture
def watched(stage):
    """watched(standbys=1, **settings): as stage, with the HTTP port."""

    def make(standbys=1, **settings):
        cluster, proxy = stage(standbys, start=False, **settings)
        proxy.url = proxy.serve_http()
        proxy.start()
        proxy.wait_for_nodes()
        return cluster, proxy

    return make


def counted(proxy):
    found = metrics(proxy)
    return {name for name in ALERTS if found[f'alarms{{alarm="{name}"}}'] > 0}


def expect_everywhere(proxy, *expected):
    wait_for_alarms(proxy, *expected)
    names = {name for name, _ in expected}
    assert counted(proxy) == names
    status = ctl(proxy, "status").stdout
    assert {name for name in ALERTS if name in status} == names
    for name in names:
        proxy.wait_for_log(f"(ERROR|WARNING): +alarm {name}: ")


def banner(proxy, tmp_path):
    """The text of the alarms' box, which comes before all else on the page."""
    page = render_page(proxy, tmp_path)
    box = re.search(r'</header>\s*<div id="alarms" role="alert"([^>]*)>(.*)</div>\s*<main', page)
    return None if "hidden" in box[1] else re.sub(r"(<[^>]*>)+", "|", box[2])


def test_a_rival_and_held_writes(watched, tmp_path):
    cluster, proxy = watched()
    expect_everywhere(proxy)
    cluster.standbys[0].promote()
    expect_everywhere(proxy, ("rival_primary", 1), ("writes_held", None))
    text = banner(proxy, tmp_path)
    assert "|writes held|writes are waiting: another node has been promoted" in text
    assert "|rival primary|node 1 " in text
    cluster.standbys[0].rebuild(cluster.primary)
    expect_everywhere(proxy)
    proxy.wait_for_log("alarm rival_primary is over for node 1")
    proxy.wait_for_log("alarm writes_held is over")
    assert banner(proxy, tmp_path) is None


def test_no_primary(watched):
    cluster, proxy = watched()
    cluster.primary.stop()
    expect_everywhere(proxy, ("writes_held", None))
    assert "there is no primary" in ask(proxy, "alarms")[0]["message"]


def test_a_standby_that_serves_no_reads(watched):
    cluster, proxy = watched(2, delay_threshold_by_time=100)
    primary, stopped, lagging = cluster.servers
    stopped.stop()
    with paused_replay(lagging):
        sql(primary, "INSERT INTO log VALUES (1)")
        expect_everywhere(proxy, ("standby_serves_no_reads", 1), ("standby_serves_no_reads", 2))
        assert [row["message"] for row in ask(proxy, "alarms")] == [
            "node 1 serves no reads: it does not answer",
            "node 2 serves no reads: it lags by more than the delay threshold",
        ]
        # Neither is meant to serve any from now on.
        ask(proxy, "detach_node", 1)
        reload(proxy, backend_weight2=0)
        expect_everywhere(proxy)
    wait_for_node(proxy, 2, status="up")


def test_a_quiet_monitor(watched):
    _, proxy = watched(on_rival_primary="keep")
    with frozen(titles(proxy)["monitor"]):
        expect_everywhere(proxy, ("monitor_quiet", None))
    expect_everywhere(proxy)


def test_the_sample_rules_fire(tmp_path):
    checked = run(["promtool", "check", "rules", RULES])
    assert checked.returncode == 0, checked.stdout + checked.stderr
    tests = [
        {
            "interval": "15s",
            "input_series": [
                {"series": f'pgproxy_alarms{{alarm="{name}"}}', "values": f"{+(name == raised)}x40"}
                for name in ALERTS
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "9m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                }
            ],
        }
        for raised, alert in ALERTS.items()
    ]
    script = tmp_path / "tests.yaml"
    script.write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    tested = run(["promtool", "test", "rules", script])
    assert tested.returncode == 0, tested.stdout + tested.stderr
