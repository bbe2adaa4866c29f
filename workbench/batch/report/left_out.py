"""What a report on a recording leaves out. It is sent on, so it holds no model from memory."""

import shutil
from pathlib import Path

from workbench.batch.report.sections import is_on_a_model
from workbench.commands.watch.model_files import folder_name
from workbench.commands.watch.result import Watch, WatchedSession
from workbench.commands.watch.saved import is_private_copy
from workbench.results.records import Finding

# Notebooks, results, tables and pictures. Any other file may hold weights.
_SHAREABLE = (".ipynb", ".json", ".html", ".csv", ".txt", ".md", ".yaml", ".png", ".svg")


def left_out(recording: Watch, sources: list[Path]) -> dict[str, Finding]:
    """Return why some of these notebooks do not run on a model, by that model's name."""
    reasons = {}
    for session in recording.main_sessions:
        if not session.model and any(map(is_on_a_model, sources)):
            reasons[session.name] = _not_saved(session)
    return reasons


def _not_saved(session: WatchedSession) -> Finding:
    message = (
        f"The sections on {session.name} were left out, because the recording holds no copy of "
        "that model."
    )
    remedy = "Make a report on the model's own file."
    return Finding("model-left-out", "warning", message, remedy, subject=session.name)


def remove_possible_copies(recording: Watch, draft: Path) -> list[Finding]:
    """Remove the files that may hold a model from memory, and say which those were.

    Tuning may convert the model, and a notebook of the user's own may write any file.
    """
    findings = []
    for session in recording.main_sessions:
        if not is_private_copy(session, recording):
            continue
        removed = []
        for path in sorted((draft / folder_name(session.name)).rglob("*")):
            if path.is_file() and path.suffix not in _SHAREABLE:
                path.unlink()
                removed.append(path.name)
        tuned = draft / "recipe"
        if (tuned / "models" / folder_name(session.name)).is_dir():
            shutil.rmtree(tuned)  # Without that model, the rest of it would not work.
            removed.append(f"{tuned.name}/")
        if removed:
            findings.append(_files_removed(session, removed))
    return findings


def _files_removed(session: WatchedSession, names: list[str]) -> Finding:
    message = (
        f"These files were left out, because they may hold {session.name}, which the "
        f"program does not keep in a file: {', '.join(names)}."
    )
    remedy = "To keep them, run the notebook by itself."
    data = {"files": names}
    return Finding("files-left-out", "info", message, remedy, subject=session.name, data=data)
