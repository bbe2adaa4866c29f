"""The request loop: one JSON line in on standard input, one out on standard output."""

from __future__ import annotations

import errno
import faulthandler
import json
import operator
import os
import queue
import sys
import threading
import traceback
from importlib import import_module
from typing import Any, BinaryIO

from .messages import pack, unpack
from .processes import tie_to_parent
from .protocol import EXIT_REQUEST, REPLY_MARK, CodedError

_GRACE_SECONDS = 30  # beyond a request's timeout, so that a parent that is alive acts first


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes private: whatever a library prints lands in the log."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _listen(requests: BinaryIO, inbox: queue.Queue[bytes]) -> None:
    for line in requests:
        inbox.put(line)
    os._exit(0)  # The parent is gone.


class _Callee:
    """Makes the calls, and holds the objects that the parent has handles on."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def _hold(self, value: Any) -> int:
        self._held.append(value)
        return len(self._held) - 1

    def _call(self, request: dict[str, Any]) -> dict[str, Any]:
        root, *names = request["path"]
        if isinstance(root, int):
            owner = self._held[root]
        else:
            owner = import_module(f".{root}", __package__)
        arguments, keywords = unpack(request, request["file"], self._held.__getitem__)
        function = operator.attrgetter(".".join(names))(owner)
        value = function(*arguments, **keywords)
        return pack(value, request["file"], self._hold)

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Return the reply to a request: its value, or its error."""
        try:
            return self._call(request)
        except CodedError as error:
            return {"error": error.cause, "code": error.code, "remedy": error.remedy}
        except Exception as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                return {"error": str(error), "code": "no-space"}
            traceback.print_exc()
            return {"error": str(error) or type(error).__name__, "code": "error"}


def serve() -> None:
    """Answer the parent's requests, one at a time, until it is gone or asks for an exit."""
    tie_to_parent()
    requests, replies = _take_pipes()
    faulthandler.enable()
    inbox: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()

    callee = _Callee()
    while True:
        line = inbox.get()
        if line == EXIT_REQUEST:
            return
        request = json.loads(line)
        # This timer needs no interpreter lock, so it ends a hung worker whose parent has died.
        faulthandler.dump_traceback_later(request["timeout"] + _GRACE_SECONDS, exit=True)
        reply = callee.answer(request)
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        sys.stderr.flush()
        replies.write(b"\n" + REPLY_MARK + json.dumps(reply).encode() + b"\n")
        replies.flush()
