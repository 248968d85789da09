"""The logger: formats, files, and never holding anyone up."""

import json
import os
import signal
import stat

from support.processes import start, titles
from support.servers import wait_until


def test_json_lines(make_proxy):
    proxy = start(make_proxy(start=False, log_format="json"))
    records = [json.loads(line) for line in proxy.log().splitlines()]
    (ready,) = (r for r in records if "is ready" in r["message"])
    assert (ready["level"], ready["process"], ready["pid"]) == ("LOG", "supervisor", proxy.pid)


def test_a_client_cannot_forge_a_line(make_proxy, connect):
    proxy = make_proxy(log_statement=True, log_line_prefix="%u@%d ")
    connect(proxy).query("SELECT 1 /*\nFATAL:  forged\x1b */")
    proxy.wait_for_log(r"(?m)^postgres@postgres LOG: .*/\*\\nFATAL:  forged\\x1b \*/")


def collecting(make_proxy, directory, **settings):
    proxy = make_proxy(start=False, logging_collector=True, log_directory=directory, **settings)
    proxy.start()
    wait_until(lambda: any("is ready" in f.read_text() for f in directory.glob("*")))
    return proxy


def test_rotation_on_request(make_proxy, tmp_path):
    proxy = collecting(make_proxy, tmp_path / "new", log_filename="p.log", log_file_mode="0640")
    current = tmp_path / "new/p.log"
    assert stat.S_IMODE(current.stat().st_mode) == 0o640
    current.rename(tmp_path / "old")
    proxy.send_signal(signal.SIGUSR1)
    wait_until(current.exists)
    proxy.reload()
    wait_until(lambda: "reloaded" in current.read_text())
    assert proxy.log() == ""


def test_rotation_by_size_and_age(make_proxy, tmp_path):
    by_size = collecting(make_proxy, tmp_path / "size", log_rotation_size="10B")
    by_age = collecting(make_proxy, tmp_path / "age", log_rotation_age="1s")

    def rotated():
        by_size.reload()
        by_age.reload()
        return all(len(list(directory.iterdir())) > 1 for directory in tmp_path.iterdir())

    wait_until(rotated)


def test_a_frozen_logger_delays_nobody(make_proxy, connect):
    proxy = make_proxy(log_statement=True)
    logger = titles(proxy)["logger"]
    client = connect(proxy)
    os.kill(logger, signal.SIGSTOP)
    try:
        for _ in range(600):
            assert client.value(f"SELECT 1 -- {'x' * 3000}") == "1"
    finally:
        os.kill(logger, signal.SIGCONT)
    kept = 600 - int(proxy.wait_for_log(r"(\d+) records dropped")[1])
    # The queue holds 1 MB, and a record of this size takes at most a page of it.
    assert 0.9 * 2**20 / 4096 < kept < 2**20 / 3000
