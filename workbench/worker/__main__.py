"""Start a worker: `python path/to/worker/__main__.py`. Given a file, it runs a pipeline."""

import importlib
import sys
import types
from pathlib import Path


def main() -> None:
    """Import the worker without the rest of the workbench, and serve or run the pipeline."""
    folder = Path(__file__).parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder.resolve()]
    # An empty package stands for the workbench, which this interpreter may not be able to import.
    package = types.ModuleType("workbench_child")
    package.__path__ = [str(folder.parent)]
    sys.modules[package.__name__] = package
    if len(sys.argv) > 1:
        importlib.import_module("workbench_child.worker.pipeline_program").run(sys.argv[1])
    else:
        importlib.import_module("workbench_child.worker.server").serve()


if __name__ == "__main__":
    main()
