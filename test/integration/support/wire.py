"""A raw client for the PostgreSQL wire protocol, versions 3.0 and 3.2.

The functions build messages; Client sends bytes and reads Messages. Nothing
here is checked on the way out, so tests can send what no driver would.

    with Client(port, "db") as c:
        assert c.value("SELECT 1") == "1"
        c.send(parse("SELECT $1::int"), bind([7]), execute(), sync())
        assert kinds(c.until_ready()) == "12DCZ"
"""

import re
import select
import socket
import ssl
import struct
from typing import NamedTuple

V3_0 = 3 << 16
V3_2 = 3 << 16 | 2
CANCEL_CODE = 80877102
SSL_CODE = 80877103
GSS_CODE = 80877104

TIMEOUT = 20.0


def i16(value):
    return struct.pack("!H", value & 0xFFFF)


def i32(value):
    return struct.pack("!I", value & 0xFFFFFFFF)


def raw(value):
    return value if isinstance(value, bytes) else str(value).encode()


def cstr(value):
    return raw(value) + b"\0"


def message(kind, body=b""):
    return raw(kind) + i32(len(body) + 4) + body


def packet(body):
    """A message with no type byte, as those before login are."""
    return i32(len(body) + 4) + body


def _list16(items):
    return i16(len(items)) + b"".join(map(i16, items))


def _values(values):
    cells = (i32(-1) if v is None else i32(len(raw(v))) + raw(v) for v in values)
    return i16(len(values)) + b"".join(cells)


def startup(params, version=V3_0):
    return packet(i32(version) + b"".join(cstr(k) + cstr(v) for k, v in params.items()) + b"\0")


def cancel_request(pid, key):
    return packet(i32(CANCEL_CODE) + i32(pid) + key)


def ssl_request():
    return packet(i32(SSL_CODE))


def gss_request():
    return packet(i32(GSS_CODE))


def query(sql):
    return message("Q", cstr(sql))


def parse(sql, name="", types=()):
    return message("P", cstr(name) + cstr(sql) + i16(len(types)) + b"".join(map(i32, types)))


def bind(values=(), name="", portal="", formats=(), results=()):
    body = cstr(portal) + cstr(name) + _list16(formats) + _values(values) + _list16(results)
    return message("B", body)


def describe_statement(name=""):
    return message("D", b"S" + cstr(name))


def describe_portal(portal=""):
    return message("D", b"P" + cstr(portal))


def execute(portal="", limit=0):
    return message("E", cstr(portal) + i32(limit))


def close_statement(name=""):
    return message("C", b"S" + cstr(name))


def close_portal(portal=""):
    return message("C", b"P" + cstr(portal))


def flush():
    return message("H")


def sync():
    return message("S")


def copy_data(data):
    return message("d", raw(data))


def copy_done():
    return message("c")


def copy_fail(reason):
    return message("f", cstr(reason))


def function_call(oid, values=(), formats=(), result=0):
    return message("F", i32(oid) + _list16(formats) + _values(values) + i16(result))


def password(body):
    return message("p", body)


def terminate():
    return message("X")


def statement(sql, values=(), name="", types=()):
    """Parse, Bind and Execute, with no Sync."""
    return parse(sql, name, types) + bind(values, name) + execute()


def _text(data):
    return data.decode(errors="backslashreplace")


class Column(NamedTuple):
    name: str
    table: int
    number: int
    type: int
    size: int
    modifier: int
    format: int


class Message(NamedTuple):
    kind: str
    body: bytes

    def __bytes__(self):
        return message(self.kind.encode("latin-1"), self.body)

    @property
    def fields(self):
        """Of an ErrorResponse or NoticeResponse, by their one-letter codes."""
        return {chr(f[0]): _text(f[1:]) for f in self.body.split(b"\0") if f}

    @property
    def sqlstate(self):
        return self.fields["C"]

    @property
    def strings(self):
        """Of a ParameterStatus or CommandComplete."""
        return [_text(s) for s in self.body.split(b"\0")[:-1]]

    @property
    def cells(self):
        """Of a DataRow, as bytes or None."""
        cells, at = [], 2
        for _ in range(struct.unpack_from("!H", self.body)[0]):
            (size,) = struct.unpack_from("!i", self.body, at)
            at += 4
            cells.append(None if size < 0 else self.body[at : at + size])
            at += max(size, 0)
        return cells

    @property
    def columns(self):
        """Of a RowDescription."""
        columns, at = [], 2
        for _ in range(struct.unpack_from("!H", self.body)[0]):
            end = self.body.index(b"\0", at)
            numbers = struct.unpack_from("!IhIhih", self.body, end + 1)
            columns.append(Column(_text(self.body[at:end]), *numbers))
            at = end + 19
        return columns

    def __repr__(self):
        if self.kind in "EN" and self.body.endswith(b"\0\0"):
            return f"<{self.kind} {self.fields}>"
        more = f" and {len(self.body) - 120} more bytes" if len(self.body) > 120 else ""
        return f"<{self.kind} {self.body[:120]!r}{more}>" if self.body else f"<{self.kind}>"


def take_messages(buffer):
    """Removes the whole messages from the front of a bytearray, and returns them."""
    messages, at = [], 0
    while len(buffer) - at >= 5:
        (size,) = struct.unpack_from("!I", buffer, at + 1)
        assert size >= 4, f"not a message: {bytes(buffer[at : at + 40])!r}"
        if len(buffer) - at <= size:
            break
        messages.append(Message(chr(buffer[at]), bytes(buffer[at + 5 : at + 1 + size])))
        at += 1 + size
    del buffer[:at]
    return messages


def kinds(messages):
    return "".join(m.kind for m in messages)


def rows(messages):
    """The DataRows among the messages, as tuples of text."""
    return [
        tuple(None if c is None else _text(c) for c in m.cells) for m in messages if m.kind == "D"
    ]


def sqlstates(messages):
    return [m.sqlstate for m in messages if m.kind == "E"]


class ServerError(Exception):
    """An ErrorResponse where the caller expected success."""

    def __init__(self, error):
        self.fields = error.fields
        self.sqlstate = error.sqlstate
        self.severity = self.fields["S"]
        self.text = self.fields["M"]
        super().__init__(f"{self.severity} {self.sqlstate}: {self.text} {self.fields.get('D', '')}")


class ClosedError(ConnectionError):
    """The other end closed the connection."""


def check(messages):
    """Raises the first error among the messages, or returns them."""
    for m in messages:
        if m.kind == "E":
            raise ServerError(m)
    return messages


def open_socket(host, port, timeout=TIMEOUT):
    """A host that starts with a slash is a socket directory."""
    if str(host).startswith("/"):
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(timeout)
        try:
            sock.connect(f"{host}/.s.PGSQL.{port}")
        except OSError:
            sock.close()
            raise
        return sock
    sock = socket.create_connection((host, port), timeout)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


class Client:
    """One connection. Logs in at once unless login is false.

    Further keywords are startup parameters (params takes those whose names
    are not identifiers). tls, an ssl.SSLContext, is started by SSLRequest.
    authenticate(client, message) answers each authentication request.
    """

    def __init__(
        self,
        port,
        database="postgres",
        user="postgres",
        *,
        host="127.0.0.1",
        version=V3_0,
        login=True,
        timeout=TIMEOUT,
        tls=None,
        authenticate=None,
        params=None,
        **more_params,
    ):
        self.host, self.port, self.version, self.timeout = host, port, version, timeout
        self.params = {"user": user, "database": database, **(params or {}), **more_params}
        self.authenticate = authenticate
        self.parameters = {}  # as last reported by ParameterStatus
        self.status = None  # of the last ReadyForQuery
        self.pid = self.key = None
        self.greeting = []
        self._input = bytearray()
        self._messages = []  # received and not yet returned, last first
        self._ended = False
        self.sock = open_socket(host, port, timeout)
        try:
            if tls:
                self.start_tls(tls)
            if login:
                self.login()
        except BaseException:
            self.drop()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def server_version(self):
        """The major version."""
        return int(re.match(r"\d+", self.parameters["server_version"])[0])

    def start_tls(self, context, direct=False):
        if not direct:
            self.sock.sendall(ssl_request())
            answer = self.sock.recv(1)
            assert answer == b"S", f"TLS was answered with {answer!r}"
        self.sock = context.wrap_socket(self.sock, server_hostname=self.host)

    def send_startup(self):
        self.send(startup(self.params, self.version))

    def read_greeting(self):
        """The replies to the startup packet, up to ReadyForQuery or an error."""
        while not self.greeting or self.greeting[-1].kind not in "ZE":
            m = self.recv()
            self.greeting.append(m)
            if m.kind == "R" and m.body != i32(0):
                assert self.authenticate, f"asked for a password: {m}"
                self.authenticate(self, m)
        return self.greeting

    def login(self):
        self.send_startup()
        return check(self.read_greeting())

    def send(self, *parts):
        """Writes all the parts at once. Replies that arrive meanwhile are kept,
        so a pipeline of any depth cannot deadlock on this side."""
        data = memoryview(b"".join(parts))
        if isinstance(self.sock, ssl.SSLSocket):
            self._send_tls(data)
            return
        while data:
            wanted = select.POLLOUT | (0 if self._ended else select.POLLIN)
            events = self._poll(wanted, self.timeout)
            if not events:
                raise TimeoutError("the other end neither reads nor writes")
            if events & select.POLLIN:
                self._fill()
            if events & ~select.POLLIN:
                data = data[self.sock.send(data[: 1 << 18]) :]

    def _send_tls(self, data):
        self.sock.setblocking(False)
        try:
            while data:
                try:
                    data = data[self.sock.send(data[: 1 << 14]) :]
                except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    if not self._poll(select.POLLIN | select.POLLOUT, self.timeout):
                        raise TimeoutError("the other end neither reads nor writes") from None
                    try:
                        self._fill()
                    except ssl.SSLWantReadError:
                        continue
        finally:
            self.sock.settimeout(self.timeout)

    def _poll(self, events, timeout):
        poller = select.poll()
        poller.register(self.sock, events)
        ready = poller.poll(timeout * 1000)
        return ready[0][1] if ready else 0

    def _fill(self):
        try:
            data = self.sock.recv(1 << 18)
        except ConnectionResetError:
            data = b""
        self._ended = not data
        self._input += data

    def readable(self, timeout=0):
        """Whether anything, the end of the stream included, arrives in time."""
        if self._messages or self._input or self._ended:
            return True
        return bool(self._poll(select.POLLIN, timeout))

    def recv(self):
        """The next message. Raises ClosedError or TimeoutError."""
        while not self._messages:
            self._messages = take_messages(self._input)[::-1]
            if not self._messages:
                if self._ended:
                    raise ClosedError(f"connection closed with {len(self._input)} bytes unread")
                self._fill()
        m = self._messages.pop()
        if m.kind == "Z":
            self.status = m.body.decode()
        elif m.kind == "S":
            name, value = m.strings
            self.parameters[name] = value
        elif m.kind == "K":
            self.pid, self.key = int.from_bytes(m.body[:4], "big"), m.body[4:]
        return m

    def until(self, wanted, count=1):
        """Messages up to the count-th whose kind is in wanted. If the
        connection ends with an error first, raises that error."""
        messages = []
        while count:
            try:
                messages.append(self.recv())
            except ClosedError:
                check(messages[-1:])
                raise
            except TimeoutError:
                raise TimeoutError(f"no {wanted!r} came after {messages[-10:]}") from None
            count -= messages[-1].kind in wanted
        return messages

    def until_ready(self, count=1):
        return self.until("Z", count)

    def until_closed(self):
        messages = []
        try:
            while True:
                messages.append(self.recv())
        except ClosedError:
            return messages

    def exchange(self, *parts, ready=1):
        """Sends, and returns the replies up to ReadyForQuery, errors included."""
        self.send(*parts)
        return self.until_ready(ready)

    def query(self, sql):
        """The rows of a simple query, as tuples of text. Raises ServerError."""
        return rows(check(self.exchange(query(sql))))

    def extended(self, sql, *values):
        """As query, by the unnamed statement."""
        return rows(check(self.exchange(statement(sql, values), sync())))

    def value(self, sql):
        ((value,),) = self.query(sql)
        return value

    def records(self, sql):
        """The rows as dictionaries."""
        replies = check(self.exchange(query(sql)))
        names = [c.name for m in replies if m.kind == "T" for c in m.columns]
        return [dict(zip(names, row, strict=True)) for row in rows(replies)]

    def error(self, sql):
        """The SQLSTATE that a query fails with, or None."""
        return next(iter(sqlstates(self.exchange(query(sql)))), None)

    def cancel(self, pid=None, key=None, wait=True):
        """Sends a CancelRequest and, like libpq, waits until the other end closes."""
        request = cancel_request(self.pid if pid is None else pid, self.key if key is None else key)
        with open_socket(self.host, self.port, self.timeout) as sock:
            sock.sendall(request)
            if wait:
                answer = sock.recv(100)
                assert not answer, f"a cancel request was answered with {answer!r}"

    def drop(self):
        """Closes the socket with no Terminate."""
        self.sock.close()

    def close(self):
        if self.sock.fileno() >= 0:
            try:
                self.sock.setblocking(False)
                self.sock.send(terminate())
            except OSError:
                pass  # The other end has gone already, or does not read.
            self.drop()
