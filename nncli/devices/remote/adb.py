"""A client of the adb server, which adb's own commands use too.

`adb shell` changes bytes on Windows, and `adb exec-out` takes no input, so neither would do.
"""

import math
import os
import re
import shutil
import socket
import struct
import subprocess
from contextlib import closing, suppress
from time import monotonic

from nncli.devices.remote.hosts import EXIT_SECONDS, KEPT_ERROR_BYTES
from nncli.errors import Disconnected, UnavailableDevice

DEFAULT_PORT = 5037
ANSWER_SECONDS = 30.0
STDIN, STDOUT, STDERR, EXIT, CLOSE_STDIN = range(5)
PACKET_HEADER = struct.Struct("<BI")  # its kind, and the length of what follows
PACKET_BYTES = 256 << 10
LATE_ERROR_SECONDS = 0.05  # adbd reads the two streams in turn, so errors may come after output
WAKE_SECONDS = 0.25  # on Windows, Ctrl-C does not interrupt a wait for a socket


def server_address() -> tuple[str, int]:
    """From the variables that adb reads."""
    host = os.environ.get("ANDROID_ADB_SERVER_ADDRESS") or "127.0.0.1"
    port = os.environ.get("ANDROID_ADB_SERVER_PORT") or DEFAULT_PORT
    given = os.environ.get("ADB_SERVER_SOCKET") or f"tcp:{host}:{port}"
    found = re.fullmatch(r"tcp:(?:\[?(.+?)\]?:)?(\d{1,5})", given)
    if not found or int(found[2]) >> 16:
        raise UnavailableDevice(
            f'the adb server is set to "{given}", which is not tcp:HOST:PORT',
            "mend or unset ADB_SERVER_SOCKET and ANDROID_ADB_SERVER_PORT",
        )
    return found[1] or "127.0.0.1", int(found[2])


def query(request: str) -> str:
    """Asks the server, which is started if need be."""
    try:
        try:
            connection = _connect()
        except ConnectionRefusedError:
            _start_server()
            connection = _connect()
        with connection:
            _request(connection, request)
            return _read_text(connection)
    except OSError as error:
        host, port = server_address()
        raise UnavailableDevice(
            f"the adb server at {host}:{port} does not answer: {error}",
            "run `adb kill-server`, and then `adb devices`",
        ) from error


def _start_server() -> None:
    if not (adb := shutil.which("adb")):
        raise UnavailableDevice(
            "adb is not running, and is not on the PATH",
            "install Android's platform tools, as with `apt install adb`",
        )
    quiet = subprocess.DEVNULL
    subprocess.run([adb, "start-server"], stdin=quiet, stdout=quiet, stderr=quiet)


def _connect() -> socket.socket:
    connection = socket.create_connection(server_address(), ANSWER_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return connection


def _request(connection: socket.socket, request: str) -> None:
    encoded = request.encode(errors="surrogateescape")
    connection.sendall(b"%04x%s" % (len(encoded), encoded))
    if (answer := _read(connection, 4)) != b"OKAY":
        raise ConnectionError(_read_text(connection) if answer == b"FAIL" else "it is not adb")


def _read_text(connection: socket.socket) -> str:
    return _read(connection, int(_read(connection, 4), 16)).decode(errors="replace")


def _read(connection: socket.socket, nbytes: int) -> bytes:
    content = b""
    while len(content) < nbytes:
        if not (more := connection.recv(nbytes - len(content))):
            raise ConnectionError("the connection closed")
        content += more
    return content


class Shell:
    """A command in the phone's shell, as a `Process`."""

    def __init__(self, serial: str, command: str) -> None:
        self._serial = serial
        self._received, self._errors = bytearray(), b""
        self._status: int | None = None
        try:
            self._socket = _connect()
        except OSError as error:
            raise self._disconnected() from error
        try:
            _request(self._socket, f"host:transport:{serial}")
            _request(self._socket, f"shell,v2,raw:{command}")
        except OSError as error:
            self.close()
            raise self._disconnected() from error

    def send(self, content: bytes, timeout: float | None) -> None:
        self._socket.settimeout(timeout)
        for start in range(0, len(content), PACKET_BYTES):
            part = content[start : start + PACKET_BYTES]
            self._socket.sendall(PACKET_HEADER.pack(STDIN, len(part)) + part)

    def end_input(self) -> None:
        self._socket.sendall(PACKET_HEADER.pack(CLOSE_STDIN, 0))

    def receive(self, timeout: float | None) -> bytes:
        # A driver that hangs may go on printing, so only output counts as an answer.
        deadline = math.inf if timeout is None else monotonic() + timeout
        while self._status is None:
            kind, content = self._next_packet(deadline)
            if kind == STDOUT and content:
                return content
            if kind == STDERR:
                self._errors = (self._errors + content)[-KEPT_ERROR_BYTES:]
            elif kind == EXIT:
                self._status = content[0]
        return b""

    def _next_packet(self, deadline: float) -> tuple[int, bytes]:
        while True:
            if len(self._received) >= PACKET_HEADER.size:
                kind, length = PACKET_HEADER.unpack_from(self._received)
                if len(self._received) >= (end := PACKET_HEADER.size + length):
                    content = bytes(self._received[PACKET_HEADER.size : end])
                    del self._received[:end]
                    return kind, content
            self._received += self._next_bytes(deadline)

    def _next_bytes(self, deadline: float) -> bytes:
        while (remaining := deadline - monotonic()) > 0:
            self._socket.settimeout(min(remaining, WAKE_SECONDS))
            with suppress(TimeoutError):
                if not (more := self._socket.recv(1 << 20)):
                    raise ConnectionError("the connection closed")
                return more
        raise TimeoutError

    def exit_status(self) -> int:
        with suppress(OSError):
            while self.receive(EXIT_SECONDS):
                pass
        if self._status is None:
            raise self._disconnected()
        return self._status

    def await_errors(self) -> None:
        with suppress(OSError):
            self.receive(LATE_ERROR_SECONDS)

    def take_errors(self) -> bytes:
        printed, self._errors = self._errors, b""
        return printed

    def close(self) -> None:
        self._socket.close()

    def _disconnected(self) -> Disconnected:
        return Disconnected(
            f"the phone {self._serial} was disconnected",
            "plug it in again, and check that `adb devices` lists it",
        )


def run(serial: str, command: str, given: bytes = b"") -> tuple[int, str]:
    """A short command's exit status, and all that it printed."""
    printed = b""
    with closing(Shell(serial, command)) as shell:
        with suppress(OSError):  # the status tells whether it ended early or the phone has gone
            shell.send(given, ANSWER_SECONDS)
            shell.end_input()
            while more := shell.receive(ANSWER_SECONDS):
                printed += more
        return shell.exit_status(), (printed + shell.take_errors()).decode(errors="replace")
