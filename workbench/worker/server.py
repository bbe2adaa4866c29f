"""The request loop: one JSON line in on standard input, one out on standard output."""

from __future__ import annotations

import faulthandler
import json
import operator
import os
import queue
import sys
import threading
import traceback
from typing import Any, BinaryIO

from .processes import tie_to_parent
from .protocol import REPLY_MARK, DescriptionError, UnavailableError

_GRACE_SECONDS = 30


def _take_pipes() -> tuple[BinaryIO, BinaryIO]:
    """Keep the pipes private: whatever a library prints lands in the log."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, replies


def _listen(requests: BinaryIO, inbox: queue.Queue[bytes]) -> None:
    for line in requests:
        inbox.put(line)
    os._exit(0)  # The parent is gone.


def _answer(commands: object, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": operator.attrgetter(request["command"])(commands)(**request["arguments"])}
    except UnavailableError as error:
        return {"error": str(error), "failure": "unavailable"}
    except DescriptionError as error:
        return {"error": error.cause, "failure": "description", "remedy": error.remedy}
    except Exception as error:
        traceback.print_exc()
        return {"error": str(error) or type(error).__name__, "failure": "error"}


def serve() -> None:
    tie_to_parent()
    requests, replies = _take_pipes()
    faulthandler.enable()
    inbox: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()

    from .commands import Commands

    commands = Commands()
    while True:
        request = json.loads(inbox.get())
        # This timer needs no interpreter lock, so it ends a hung worker whose parent has died.
        faulthandler.dump_traceback_later(request["timeout"] + _GRACE_SECONDS, exit=True)
        reply = _answer(commands, request)
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.flush()
        sys.stderr.flush()
        replies.write(b"\n" + REPLY_MARK + json.dumps(reply).encode() + b"\n")
        replies.flush()
