"""A stand-in for the adb server, on a port of its own. Its phone is this machine's shell."""

import os
import select
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import suppress

STDIN, STDOUT, STDERR, EXIT, CLOSE_STDIN = range(5)


class AdbServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.tmp, self.tools = folder / "tmp", folder / "bin"  # stand for /data/local/tmp and /bin
        self.tmp.mkdir()
        self.tools.mkdir()
        self.states = {"phone-1": "device"}
        self.features = "cmd,shell_v2"
        self.environment = {}
        self.commands, self.shells = [], []
        self.round_trips = 0  # how often a shell's output followed input
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def install(self, name, script):
        (self.tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.tools / name).chmod(0o755)

    def claim_android(self, api_level, release, abi):
        self.install(
            "getprop",
            f"case $1 in *.sdk) echo {api_level};; *.release) echo {release};; *.abi) echo {abi};; "
            "*.model) echo Handset 1;; *.manufacturer) echo Maker;; esac",
        )

    def offer_nnapi(self, folder, *devices):
        """The folder has nncli's own libneuralnetworks.so."""
        listed = ",".join(map(str, devices))
        self.environment = {"LD_LIBRARY_PATH": str(folder), "NNCLI_DEVICES": listed}

    def unplug(self):
        self.states.clear()
        for connection, _ in self.shells:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def running(self):
        return [process for _, process in self.shells if process.poll() is None]

    def close(self):
        self.unplug()
        self.shutdown()
        self.server_close()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        server = self.server
        while length := self.rfile.read(4):
            request = self.rfile.read(int(length, 16)).decode()
            if request == "host:devices":
                self._answer(
                    b"OKAY", "".join(f"{s}\t{state}\n" for s, state in server.states.items())
                )
            elif request.endswith(":features"):
                self._answer(b"OKAY", server.features)
            elif server.states.get(request.removeprefix("host:transport:")) == "device":
                self.serial = request.removeprefix("host:transport:")
                self.wfile.write(b"OKAY")
            elif request.startswith("shell,v2,raw:"):
                self.wfile.write(b"OKAY")
                self._shell(request.removeprefix("shell,v2,raw:"))
                return
            else:
                self._answer(b"FAIL", "device not found")

    def _answer(self, status, text):
        self.wfile.write(b"%s%04x%s" % (status, len(text.encode()), text.encode()))

    def _shell(self, command):
        """Unlike adbd, it sends no signal when the client goes: it only closes the input."""
        server = self.server
        server.commands.append((self.serial, command))
        path = f"{server.tools}:{os.defpath}"
        process = subprocess.Popen(
            ["sh", "-c", command.replace("/data/local/tmp", str(server.tmp))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PATH": path} | server.environment,
        )
        server.shells.append((self.request, process))
        self._sending, self._was_asked = threading.Lock(), False
        output = threading.Thread(target=self._forward_all, args=(process,), daemon=True)
        output.start()
        with suppress(OSError, struct.error), process.stdin:
            while (packet := struct.unpack("<BI", self.rfile.read(5)))[0] == STDIN:
                self._was_asked, content = True, self.rfile.read(packet[1])
                while content:
                    content = content[process.stdin.write(content) :]
        output.join()

    def _forward_all(self, process):
        """Errors go first, so that they never arrive after output that was written later."""
        kinds = {process.stderr: STDERR, process.stdout: STDOUT}
        while kinds:
            pipe = select.select(list(kinds), [], [])[0][0]
            if not (content := pipe.read(4096)):
                del kinds[pipe]
                pipe.close()
                continue
            if kinds[pipe] == STDOUT and self._was_asked:
                self.server.round_trips, self._was_asked = self.server.round_trips + 1, False
            self._send(kinds[pipe], content)
        status = process.wait()
        self._send(EXIT, bytes([status if status >= 0 else 128 - status]))

    def _send(self, kind, content):
        with self._sending, suppress(OSError):
            self.request.sendall(struct.pack("<BI", kind, len(content)) + content)
