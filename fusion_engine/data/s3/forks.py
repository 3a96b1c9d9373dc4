"""obstore hangs in a process forked after its first use, such as a DataLoader's worker.

Such a process has its requests sent by a fresh one, which ends with it.
"""

import os
import pickle
import subprocess
import sys
from functools import cache
from multiprocessing.managers import BaseManager
from threading import Lock, Thread
from typing import Any

from fusion_engine.data.s3.client import client_for

_KEY_BYTES = 32
_forked_after_use, _starting = False, Lock()


class _Sender:
    def send(self, bucket: str, verb: str, *arguments: Any) -> Any:
        return getattr(client_for(bucket), verb)(*arguments)


class _Helper(BaseManager):
    sender: Any


_Helper.register("sender", _Sender)


def send(bucket: str, verb: str, *arguments: Any) -> Any:
    """Return what the method `verb` of the bucket's `Client` does."""
    with _starting:
        sender = _helper(os.getpid())[0] if _forked_after_use else _Sender()
    return sender.send(bucket, verb, *arguments)


@cache
def _helper(pid: int) -> tuple[Any, object]:
    """multiprocessing would refuse a daemon a child, and would run the user's script again in it."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process: Any = subprocess.Popen(
        [sys.executable, "-m", __name__], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables
    )
    process.stdin.write(key := os.urandom(_KEY_BYTES))
    helper = _Helper(pickle.load(process.stdout), key)
    helper.connect()
    return helper.sender(), process


def _note_fork() -> None:
    global _forked_after_use, _starting
    _forked_after_use, _starting = "obstore" in sys.modules, Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

if __name__ == "__main__":
    server = _Helper(authkey=sys.stdin.buffer.read(_KEY_BYTES)).get_server()
    Thread(target=server.serve_forever, daemon=True).start()
    sys.stdout.buffer.write(pickle.dumps(server.address))
    sys.stdout.flush()
    sys.stdin.read()
