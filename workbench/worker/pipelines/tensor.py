"""What a pipeline passes around, wherever a strategy keeps it."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

# A pool, and the buffer that returns to it. A plain tuple, since one is made in every timed call.
Lease = tuple[list[Any], Any]


class TensorMaker(Protocol):
    """What a tensor needs from the strategy that made it."""

    def to_host(self, tensor: Tensor, cause: str) -> Any:
        """Return the tensor's values on the host. `cause` is for the transfer log."""


class Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    """An immutable value of a pipeline, on the host, on the device or on both.

    Used as an array it comes to the host, which is logged as a host step.
    """

    __slots__ = ("device", "host", "label", "lease", "runner")

    def __init__(
        self,
        runner: TensorMaker,
        label: str,
        host: Any = None,
        device: Any = None,
        lease: Lease | None = None,
    ) -> None:
        self.runner = runner
        self.label = label
        self.host = host
        self.device = device
        self.lease = lease

    def __del__(self) -> None:
        if self.lease is not None:
            pool, buffer = self.lease
            pool.append(buffer)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape. Asking for it transfers nothing."""
        if self.device is None:
            return tuple(self.host.shape)
        return tuple(self.device.shape())

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def read(self) -> Any:
        """Bring it to the host, and return its values as an array that cannot be written to."""
        value = self.runner.to_host(self, "host step")
        if isinstance(value, np.ndarray):
            value = value.view()
            value.flags.writeable = False  # A write would miss the device's copy.
        return value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy:
            return np.array(self.read(), dtype)
        return np.asarray(self.read(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Tensor) for target in options.get("out", ())):
            del options["out"]  # `x += y` gives a new array.
        return getattr(ufunc, method)(*map(as_plain, inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.read(), name)

    def __getitem__(self, key: Any) -> Any:
        return self.read()[key]

    def __bool__(self) -> bool:
        return bool(self.read())

    def __int__(self) -> int:
        return int(self.read().item())

    def __float__(self) -> float:
        return float(self.read().item())


def as_plain(value: Any) -> Any:
    """Return a tensor's values on the host, and anything else as it is."""
    if isinstance(value, Tensor):
        return value.read()
    return value
