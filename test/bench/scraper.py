"""Polling pgproxy's /metrics while it is being measured."""

import http.client
import threading
from contextlib import contextmanager

from pgproxy_setup import HOST, SetupError


def scrape(port):
    connection = http.client.HTTPConnection(HOST, port, timeout=10)
    try:
        connection.request("GET", "/metrics")
        if b"pgproxy_clients" not in connection.getresponse().read():
            raise http.client.HTTPException("the reply has no metrics")
    finally:
        connection.close()


@contextmanager
def scraping(port, rate):
    """Inside, /metrics is fetched so many times a second. A failed fetch fails the run."""
    done, failures = threading.Event(), []

    def poll():
        try:
            scrape(port)
            while not done.wait(1 / rate):
                scrape(port)
        except (OSError, http.client.HTTPException) as error:
            failures.append(error)

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    if failures:
        raise SetupError(f"could not fetch /metrics: {failures[0]}")
