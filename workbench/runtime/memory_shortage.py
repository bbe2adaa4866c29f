"""Whether a worker failed for lack of memory, and not through its installation or model."""

import re

_MORE = "Free some memory, or raise the memory limit of the container, the job or `ulimit -v`."
_KILLED = (-9, 137)  # SIGKILL, directly or as a shell reports it
_NO_MEMORY_ON_WINDOWS = (0xC0000017, 0xC000012D)  # STATUS_NO_MEMORY, STATUS_COMMITMENT_LIMIT
_LAST_WORDS = 2000  # characters of the log: the worker survived any earlier refusal
_REFUSED = re.compile(
    r"^MemoryError|Cannot allocate memory|paging file is too small|OpenBLAS.*Memory allocation",
    re.MULTILINE,
)
_UNMAPPED = re.compile("failed to map segment from shared object")  # the dynamic loader's words
_NO_THREAD = re.compile(r"can't start new thread|OpenBLAS.*pthread_create failed")


def after_exit(status: int, log: str, system_killed_one: bool) -> tuple[str, str | None]:
    """Return what to add to "its process was ended", and a remedy if memory is to blame."""
    if (status in _KILLED and system_killed_one) or status in _NO_MEMORY_ON_WINDOWS:
        return " when memory ran out", f"{_MORE} Smaller inputs need less."
    if status in _KILLED:
        usually = "The system does that when memory runs out; another program can do it too."
        return "", f"{usually} {_MORE}"
    if _REFUSED.search(log[-_LAST_WORDS:]):
        return " after it was refused memory", _MORE
    if _NO_THREAD.search(log):
        return " after it could not start a thread", f"{_MORE} Check `ulimit -u` too."
    return "", None


def after_error(cause: str) -> str | None:
    """Return a remedy if memory is to blame for the error of a worker that is still alive."""
    if _UNMAPPED.search(cause):
        return f"Either memory ran out, or that folder is mounted `noexec`. {_MORE}"
    if _REFUSED.search(cause):
        return _MORE
    return None
