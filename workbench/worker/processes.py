"""The one platform module: signals and process groups appear here and nowhere else."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

CAN_BECOME = sys.platform != "win32"  # whether a process can replace itself with another program
LETTER_BOX = 0o1733  # the mode of a folder in which any user can write, and only its owner can look
_PR_SET_PDEATHSIG = 1
_LOOK_SECONDS = 0.02  # so that a line after the program's end seems to come at once
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_KILL_SECONDS = 10  # A process that outlasts this must not hang the workbench.
# The wait for the witness to report a signal. Less risks passing one on twice; more delays it.
_WITNESS_SECONDS = 0.1
_SIGNAL_STATUS = 128  # A shell reports death by a signal as this plus the signal's number.
# A program that writes a byte when it is ready, and one for each signal that it gets.
_WITNESS = """import os, signal, sys
for number in sys.argv[1:]:
    signal.signal(int(number), lambda *_: os.write(1, b"!"))
os.write(1, b"!")
told = sys.stdin.buffer.read()
if told.isdigit():  # The parent named its child, and died without ending this process.
    os.kill(int(told), signal.SIGINT if str(+signal.SIGINT) in sys.argv else signal.SIGTERM)"""
_WINDOWS_STATUS = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC000013A: "an interrupt",
    0xC0000409: "an abort",
}


def own_group() -> dict[str, Any]:
    """Return Popen arguments that keep the user's Ctrl-C from the child: the parent ends it."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        return {"start_new_session": True}


def family(process: subprocess.Popen[bytes]) -> list[Any]:
    """Return a running child and its descendants, as psutil's processes. Only for the parent."""
    import psutil

    with contextlib.suppress(psutil.Error):
        first = psutil.Process(process.pid)
        return [first, *first.children(recursive=True)]
    return []


def kill_all(processes: list[Any]) -> None:
    """Kill those of psutil's processes that are still there."""
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    if sys.platform == "win32":
        # There a process holds its files until it is gone, and a virtual environment's python.exe
        # is only the launcher of the one that has them.
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.wait(_KILL_SECONDS)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a child that was started with `own_group`, and whatever it started."""
    if sys.platform == "win32":
        if process.poll() is None:
            kill_all(family(process))
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def tie_to_parent() -> None:
    """In the child: die with the parent or on an interrupt, even deep inside native code."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class SignalRelay:
    """The child that `passing_signals` passes signals to, and the signals that came."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None
        self.received: list[int] = []
        self.to_witness: Any = None

    def interrupt_child_if_we_die(self) -> None:
        """Have the child interrupted if this process dies, even by SIGKILL. Not on Windows."""
        if self.child and self.to_witness:
            self.to_witness.write(b"%d" % self.child.pid)

    @property
    def was_interrupted(self) -> bool:
        """Whether a signal came that asks a program to end."""
        names = [signal.Signals(number).name for number in self.received]
        return any(not name.startswith("SIGUSR") for name in names)


@contextlib.contextmanager
def passing_signals() -> Iterator[SignalRelay]:
    """Meanwhile, signals are for the relay's child, and each reaches it once.

    Ctrl-C and the like go to the whole process group, so the child has had those already. A
    second child of the group, the witness, tells them from a signal for this process alone.
    """
    relay = SignalRelay()
    numbers = _signals_to_pass_on()
    with contextlib.ExitStack() as stack:
        from_witness = None
        if sys.platform != "win32":
            witness = stack.enter_context(_start_witness(numbers))
            stack.callback(witness.kill)
            relay.to_witness = witness.stdin
            from_witness = witness.stdout
            assert from_witness is not None
            from_witness.read(1)

        def pass_on(number: int, _: object) -> None:
            relay.received.append(number)
            if from_witness is None:  # A console's Ctrl-C reaches all of its processes.
                return
            is_readable = select.select([from_witness], [], [], _WITNESS_SECONDS)[0]
            was_for_group = is_readable and from_witness.read(1)
            if relay.child is None:
                raise SystemExit(_SIGNAL_STATUS + number)
            if not was_for_group:
                relay.child.send_signal(number)

        for number in numbers:
            with contextlib.suppress(ValueError):  # Only the main thread gets signals.
                previous_handler = signal.signal(number, pass_on)
                stack.callback(signal.signal, number, previous_handler)
        yield relay


def _signals_to_pass_on() -> list[int]:
    """Return those that this system has, and that this process does not ignore."""
    numbers = []
    for name in _PASSED_ON:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            numbers.append(int(number))
    return numbers


def _start_witness(numbers: list[int]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-I", "-S", "-c", _WITNESS, *map(str, numbers)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def end_as(status: int) -> NoReturn:
    """Exit as a child did: with its status, or by its signal."""
    if sys.platform != "win32" and status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The child's dump is the one to keep.
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    if status < 0:
        sys.exit(_SIGNAL_STATUS - status)
    sys.exit(status)


def become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process. Only where `CAN_BECOME`."""
    if sys.platform != "win32":
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)


def leave_behind(action: Callable[[], None], at_once_if: Callable[[], bool]) -> None:
    """Before `become`: have `action` done when this process ends, by one that is not its child."""
    if sys.platform != "win32":
        program = os.getpid()
        middle = os.fork()
        if middle:
            os.waitpid(middle, 0)
            return
        try:
            os.setsid()
            if not os.fork():
                # A pipe of the program's must not stay open on our account.
                os.closerange(0, 2)
                os.closerange(3, os.sysconf("SC_OPEN_MAX"))
                while not (at_once_if() or _has_ended(program)):
                    time.sleep(_LOOK_SECONDS)
                action()
        finally:
            os._exit(0)


def _has_ended(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return True


def describe_exit(status: int) -> str:
    """Return how a process ended, in words that can follow its name."""
    if status in _WINDOWS_STATUS:
        return f"was ended by {_WINDOWS_STATUS[status]}"
    if status < 0:
        with contextlib.suppress(ValueError):
            return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def memory_kills() -> int:
    """Return how many processes the system has ended for lack of memory, or 0 if it is unknown."""
    try:
        statistics = Path("/proc/vmstat").read_text()
    except OSError:
        return 0
    match = re.search(r"^oom_kill (\d+)", statistics, re.MULTILINE)
    return int(match[1]) if match else 0


def is_root() -> bool:
    """Return whether this process runs as root."""
    if sys.platform == "win32":
        return False
    else:
        return os.geteuid() == 0


def peak_memory() -> int | None:
    """Return the most bytes of host memory that this process has had resident."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS: two 32-bit fields come first.
        this_process = ctypes.c_void_p(-1)
        read = ctypes.windll.kernel32.K32GetProcessMemoryInfo
        if not read(this_process, counters, ctypes.sizeof(counters)):
            return None
        return counters[1]
    elif sys.platform == "linux":
        # Not getrusage, whose value starts at that of the parent.
        match = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(match[1]) * 1024 if match else None
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def children_cpu_seconds(latest: subprocess.Popen[bytes] | None) -> float:
    """Return the CPU time of all children that have ended. Windows has only the `latest`'s."""
    if sys.platform == "win32":
        times = (ctypes.c_uint64 * 4)()  # creation, exit, kernel and user, in steps of 100 ns
        if latest and latest.returncode is not None:
            places = (ctypes.byref(times, 8 * place) for place in range(4))
            ctypes.windll.kernel32.GetProcessTimes(
                ctypes.c_void_p(vars(latest)["_handle"]), *places
            )
        return float(times[2] + times[3]) / 1e7
    else:
        import resource

        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime


def usable_cores() -> int:
    """Return how many logical cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
