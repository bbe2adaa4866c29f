"""Copy an artifact, with all its files, out of the cache."""

import shutil
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, discard, workspace, writable_folder
from workbench.results.artifacts import MANIFEST, Entry, digests


def export_folder(out: PathLike) -> Path:
    """Checked before compiling. Only an earlier export, as it was written, may be replaced."""
    folder = absolute(out)
    writable_folder(folder.parent)
    manifest = Entry(folder).manifest
    is_ours = manifest is not None and digests(folder).items() <= manifest.files.items()
    if folder.is_file() or (folder.exists() and any(folder.iterdir()) and not is_ours):
        raise WorkbenchError(
            f"{folder} holds files that exporting would replace.",
            "Give `--out` a new or empty folder.",
        )
    return folder


def export(entry: Entry, folder: Path) -> None:
    try:
        with workspace(folder) as scratch:
            copy = shutil.copytree(entry.folder, scratch / "copy")
            if folder.is_dir() and not (folder / MANIFEST).exists():
                # The user's own empty folder stays; it may be somebody's working directory.
                for file in sorted(
                    copy.iterdir(), key=lambda file: file.suffix in (".onnx", ".ort")
                ):
                    file.rename(folder / file.name)
            else:
                discard(folder)
                copy.rename(folder)
    except OSError as error:
        cause = f"Could not export to {folder}: {error}."
        raise WorkbenchError(cause, f"Free some space. The files are in {entry.folder}.") from None
