"""A real S3 server on loopback, and a relay before it that delays or cuts requests. Tests use both too.

`python -m benchmarks.s3_server COMMAND...` runs a command beside a server, which the tests then share.
"""

import json
import multiprocessing
import os
import shutil
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from http.client import HTTPConnection
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from tempfile import TemporaryDirectory
from unittest import mock

HOST, BUCKET = "127.0.0.1", "stores"
KEY, SECRET = "made-up-key", "made-up-secret"
PORT_VARIABLE = "FUSION_ENGINE_TEST_S3_PORT"
WEED = shutil.which("weed") or shutil.which("weed", path=Path(__file__).parents[1] / ".tools/s3/bin")


@contextmanager
def pointed_at(port: int) -> Iterator[None]:
    """Give clients this port and the made-up key, and none of the user's own settings."""
    kept = {k: v for k, v in os.environ.items() if not (k.startswith("AWS_") or k.lower().endswith("_proxy"))}
    own = {"ENDPOINT_URL": f"http://{HOST}:{port}", "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    with mock.patch.dict(os.environ, kept | {f"AWS_{name}": text for name, text in own.items()}, clear=True):
        yield


@contextmanager
def seaweedfs() -> Iterator[int]:
    """Run SeaweedFS with one empty bucket, and give its S3 port. It holds uploads back for its first 15 s."""
    with ExitStack() as held:
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        ports = {name: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}
    with TemporaryDirectory() as folder:
        user = {
            "name": "user",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        Path(folder, "users.json").write_text(json.dumps({"identities": [user]}))
        options = {
            **{"ip": HOST, "ip.bind": HOST, **ports, "s3.port.iceberg": 0, "master.telemetry": "false"},
            **{"s3": "true", "s3.config": "users.json", "dir": ".", "master.peers": "none"},
            **{
                "s3.localSocket": "s3.sock",
                "filer.localSocket": "filer.sock",
                "volume.minFreeSpace": "10MiB",
            },
        }
        command = [str(WEED), "server", *(f"-{name}={value}" for name, value in options.items())]
        log = Path(folder, "log")
        with log.open("w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as server:
            try:
                deadline = time.monotonic() + 60
                while not (_accepts(ports["filer.port"], "POST", f"/buckets/{BUCKET}/") and _is_up(ports)):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
                    time.sleep(0.1)
                yield ports["s3.port"]
            finally:
                server.kill()
                for port in ports.values():
                    for left in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        left.unlink()


def _is_up(ports: dict[str, int]) -> bool:
    return _accepts(ports["s3.port"], "GET", "/healthz")


def _accepts(port: int, method: str, path: str) -> bool:
    connection = HTTPConnection(HOST, port, timeout=10)
    try:
        connection.request(method, path)
        return connection.getresponse().status < 500
    except OSError:
        return False
    finally:
        connection.close()


class Relay(ThreadingTCPServer):
    """Passes connections on to a port.

    delay_s: is added to each request. requests: the first line of each.
    cut: given such a line, how many bytes of the answer to pass before the connection drops; None for all.
    """

    daemon_threads, request_queue_size = True, 256

    def __init__(self, target: int, delay_s: float = 0) -> None:
        super().__init__((HOST, 0), _Connection)
        self.target, self.delay_s, self.port = target, delay_s, self.server_address[1]
        self.requests: list[str] = []
        self.cut: Callable[[str], int | None] = lambda line: None

    def __enter__(self) -> "Relay":
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()


@contextmanager
def delaying(target: int, delay_s: float) -> Iterator[int]:
    """Give the port of a relay in a process of its own, where it can't hold up the reader's threads."""
    with closing((relay := Relay(target, delay_s)).socket):
        process = multiprocessing.get_context("fork").Process(target=relay.serve_forever, daemon=True)
        process.start()
        try:
            yield relay.port
        finally:
            process.kill()
            process.join()


class _Connection(BaseRequestHandler):
    server: Relay
    allowed: int | None = None

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection((HOST, self.server.target)) as onward:
            for end in (self.request, onward):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=[onward], daemon=True).start()
            while sent := self.request.recv(1 << 16):
                if sent.startswith((b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")):
                    self.server.requests.append(line := sent.partition(b" HTTP")[0].decode())
                    self.allowed = self.server.cut(line)
                    if self.allowed == 0:
                        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                        self.request.close()
                        break
                    time.sleep(self.server.delay_s)
                onward.sendall(sent)
            onward.shutdown(socket.SHUT_RDWR)

    def _answer(self, onward: socket.socket) -> None:
        buffer = memoryview(bytearray(1 << 18))
        with suppress(OSError):
            while count := onward.recv_into(buffer):
                self.request.sendall(buffer[:count][: self.allowed])
                if self.allowed is not None:
                    self.allowed -= count
                    if self.allowed <= 0:
                        break
            self.request.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    with seaweedfs() if WEED else nullcontext("") as port:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {PORT_VARIABLE: str(port)}))
