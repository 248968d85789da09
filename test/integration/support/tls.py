"""Certificates for tests, and TLS on servers."""

import functools
import ssl
from contextlib import contextmanager

from pgproxy_setup import run, workspace

from .servers import sql, wait_until


class Authority:
    """A certificate authority of the test's own."""

    def __init__(self, name):
        self._directory = workspace().directory("authority")
        self.cert, self._key = self._request(name)

    def _request(self, name, *options):
        directory = workspace().directory("certificate")
        cert, key = directory / "cert.pem", directory / "key.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        run([*command.split(), "-subj", f"/CN={name}", "-out", cert, "-keyout", key, *options])
        return cert, key

    def issue(self, name, names="DNS:localhost,IP:127.0.0.1"):
        """The paths of a new certificate and its key."""
        extensions = ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"]
        return self._request(name, "-CA", self.cert, "-CAkey", self._key, *extensions)

    def revoke(self, cert):
        """The path of a revocation list that has this certificate."""
        index, conf, crl = (self._directory / name for name in ("index", "conf", "crl.pem"))
        index.write_text("")
        conf.write_text(f"[ca]\ndefault_ca=own\n[own]\ndatabase={index}\ndefault_md=sha256\n")
        command = ["openssl", "ca", "-config", conf, "-cert", self.cert, "-keyfile", self._key]
        run([*command, "-revoke", cert])
        run([*command, "-gencrl", "-crldays", "2", "-out", crl])
        return crl


@functools.cache
def authority():
    return Authority("test authority")


@functools.cache
def identity(name):
    return authority().issue(name)


def proxy_settings(name="localhost"):
    cert, key = identity(name)
    return {"ssl": True, "ssl_cert": cert, "ssl_key": key, "ssl_ca_cert": authority().cert}


def client_context(alpn=None, certificate=None):
    context = ssl.create_default_context(cafile=authority().cert)
    if alpn:
        context.set_alpn_protocols([alpn])
    if certificate:
        context.load_cert_chain(*certificate)
    return context


def switch(server, on):
    """Turns a running server's TLS on or off."""
    cert, key = identity("localhost")
    files = {"ssl_cert_file": cert, "ssl_key_file": key, "ssl_ca_file": authority().cert}
    copies = {name: server.write_file(name, path.read_text()) for name, path in files.items()}
    server.configure({"ssl": on, **copies})
    server.reload()
    wait_until(lambda: (sql(server, "SHOW ssl") == [("on",)]) == on, "the server's reload")


@contextmanager
def switched_on(server):
    switch(server, True)
    try:
        yield server
    finally:
        switch(server, False)
