"""The kernel that runs notebooks: of this very interpreter, and shared where that is safe."""

import contextlib
import os
import queue
import sys
from typing import Any, Self

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

_POLL_SECONDS = 0.25  # the longest that a missed reply delays a cell
_RESET = "get_ipython().extension_manager.loaded.clear(); get_ipython().reset(new_session=True)"
# plotly imports jsonschema, which would spend seconds on this optional parser of IRIs.
_PRELOAD = """import sys
sys.modules.setdefault("rfc3987_syntax", None)
import nbformat, pandas, workbench, workbench.results.theme
workbench.select, workbench.doctor, workbench.panel"""


class _OwnSpec(KernelSpecManager):
    """A user's own `python3` kernel may lack the workbench, so no installed one is consulted."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        # Its own log would put a traceback on the terminal at every Ctrl-C.
        command += ["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.hist_file=:memory:"]
        quiet = {"WORKBENCH_PROGRESS": "0", "WORKBENCH_EMBED_PLOTLY": "0"}
        return KernelSpec(argv=command, language="python", env=quiet)


class _Replies(AsyncZMQSocketChannel):
    """nbclient answers an Output widget on the socket on which it awaits a cell's reply. That send
    can swallow ZeroMQ's one notice of the reply, so a wait without a limit might never end."""

    async def get_msg(self, timeout: float | None = None) -> dict[str, Any]:  # type: ignore[override]
        while timeout is None:
            with contextlib.suppress(queue.Empty):
                return await super().get_msg(_POLL_SECONDS)
        return await super().get_msg(timeout)


class _Manager(AsyncKernelManager):
    """nbclient leaves its client open when it is lent a kernel."""

    lent: Any = None

    def client(self, **settings: Any) -> Any:
        self.close_client()
        self.lent = super().client(**settings, shell_channel_class=_Replies)
        return self.lent

    def close_client(self) -> None:
        if self.lent:
            self.lent.stop_channels()


class Kernel:
    """The process in which notebooks run, one after another.

    The built-in notebooks keep no state outside their namespace, so they share one process and
    pay for its imports once. Any other notebook gets a new process. Without an `environment`, it
    has the variables of this process.
    """

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self._environment = environment
        self._stack = contextlib.ExitStack()
        self._manager: Any = None
        self.is_reusable = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def warm_up(self) -> None:
        """Start it, and let it import while the caller does something that is not timed."""
        self._start()
        self._control.execute(_PRELOAD, silent=True, stop_on_error=False)
        self.is_reusable = True

    def for_notebook(self, is_built_in: bool) -> Any:
        """Return the manager of a kernel with an empty namespace, for papermill."""
        if not is_built_in:
            self._start()
        elif not (self.is_reusable and self._reset()):
            self.warm_up()
            self._reset()
        self.is_reusable = False  # until the notebook has ended well
        return self._manager

    def _reset(self) -> bool:
        request = self._control.execute(_RESET, silent=True)
        while run_sync(self._manager.is_alive)():
            with contextlib.suppress(queue.Empty):
                reply = self._control.get_shell_msg(timeout=1)
                if reply["parent_header"]["msg_id"] == request:
                    return bool(reply["content"]["status"] == "ok")
        return False

    def _start(self) -> None:
        self._stack.close()
        self._manager = _Manager(kernel_name="python3", kernel_spec_manager=_OwnSpec())
        run_sync(self._manager.start_kernel)(env=self._environment or dict(os.environ))
        self._stack.callback(self._stop)
        self._control = BlockingKernelClient()
        self._control.load_connection_info(self._manager.get_connection_info())
        self._control.start_channels(iopub=False, stdin=False, hb=False, control=False)

    def _stop(self) -> None:
        self._control.stop_channels()
        self._manager.close_client()
        # An idle shared kernel has nothing to finish, and a polite exit can take it seconds.
        run_sync(self._manager.shutdown_kernel)(now=self.is_reusable)
