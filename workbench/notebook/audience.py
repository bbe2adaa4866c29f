"""Whether anybody is there to use a widget."""

from IPython.core.getipython import get_ipython


def is_headless() -> bool:
    """papermill, nbconvert and nbval tell the kernel that nobody can answer `input()`."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and not kernel.get_parent().get("content", {}).get("allow_stdin")
