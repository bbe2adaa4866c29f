"""What a worker can be asked: `worker.call(api.MODULE.NAME, …)`, which mypy checks as any call.

Plain values and arrays are copied. Any other object stays in the child, and the caller gets a
handle on which methods can be called. The parent never imports these modules.
"""

from __future__ import annotations

from typing import TYPE_CHECKING


class Name:
    """The dotted name of something in the worker. In the parent it stands for that thing."""

    def __init__(self, *path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Name:
        return Name(*self._path, name)


if TYPE_CHECKING:
    from . import choices as choices
    from . import compilation as compilation
    from . import installation as installation
    from . import introspection as introspection
    from . import node_survey as node_survey
    from . import nvidia as nvidia
    from . import pipelines as pipelines
    from . import plugins as plugins
    from . import processes as processes
    from . import program_replay as program_replay
    from . import runners as runners
    from . import runtime as runtime
    from . import sessions as sessions
    from . import timing as timing
    from . import user_code as user_code
    from . import vulkan as vulkan
    from . import windows_ml as windows_ml
else:

    def __getattr__(name: str) -> Name:
        if name.startswith("_"):
            raise AttributeError(name)
        return Name(name)
