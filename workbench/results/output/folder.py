"""A command's output folder: checked before the work, and replaced whole or not at all."""

import errno
import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, digest, scratch_folder
from workbench.recorder.held_files import rename
from workbench.results.output.guards import one_publisher, uninterrupted
from workbench.results.output.keys import content_keys_in
from workbench.results.output.owners import SOLE_OWNERS, written_in
from workbench.results.output.record import Written, inside_only, is_plain_file, record_path

_SHARING_VIOLATION = 32  # Windows' code for a file that another program has open
_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
_USUAL_FOLDER = 0o777  # less the umask

# A file's time of change and its size, or None where there is no file.
_Stamp = tuple[int, int] | None


class OtherModelError(WorkbenchError):
    """The place holds what the same command wrote for another model. Another place will do."""


class Output:
    """A command's folder. Make it before measuring: it raises at once if that would be in vain.

    Args:
        folder: Where the files go.
        command: The name under which they are recorded.
        model: The name of the model that the output is for.
        keys: That model's `model_keys`. The output for another model is never replaced: that is
            an `OtherModelError`. Nothing is kept from another version of this model.
        is_private: Let only the user read the output.
        protect: Files that are never to be replaced.
        names: Glob patterns of what will be written, for the early check.
        keep: Whether earlier files that the new output lacks stay, for all or by their names.
    """

    remedy = "Move it away, or give `--out` another folder."

    def __init__(
        self,
        folder: PathLike,
        command: str,
        *,
        model: str | None = None,
        keys: Sequence[str] | None = None,
        is_private: bool = False,
        protect: Iterable[PathLike] = (),
        names: Iterable[str] = (),
        keep: bool | Callable[[str], bool] = False,
    ) -> None:
        self.folder = absolute(folder)
        self.command = command
        self.model = model
        self.keep = keep
        self._keys = keys
        self._is_private = is_private
        self._folder_mode = _PRIVATE_FOLDER if is_private else _USUAL_FOLDER
        self._protected = {absolute(file).resolve() for file in protect}
        with self._explained():
            self._check_writable()
            self.earlier = self._read_record()
            self._check_model()
            self._check_early(names)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield an empty folder, whose files are published together on a clean exit."""
        created = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        with self._explained():
            self.folder.mkdir(self._folder_mode, parents=True, exist_ok=True)
        try:
            with scratch_folder(self.folder, is_private=self._is_private) as draft:
                yield draft
                with self._explained(), one_publisher():
                    self._publish(draft)
        except BaseException:
            _remove_empty(created)
            raise

    def is_ours(self, name: str) -> bool:
        """Whether that file is as the workbench left it."""
        file = self.folder / name
        if self._obstacle(name) != file or not is_plain_file(file):
            return False
        if file.resolve() in self._protected:
            return False
        return name in self.earlier.files and digest(file) == self.earlier.files[name]

    @property
    def has_other_version(self) -> bool:
        """Whether the earlier output is known to be for a model with other content."""
        earlier = content_keys_in(self.earlier.keys)
        if self._keys is None or not earlier:
            return False
        return earlier != content_keys_in(self._keys)

    # Checking

    def _check_writable(self) -> None:
        for path in (self.folder, *self.folder.parents):
            if os.path.lexists(path):
                tempfile.TemporaryFile(dir=path).close()
                return

    def _check_early(self, patterns: Iterable[str]) -> None:
        """Check the files that are already known to be replaced or removed."""
        for pattern in patterns:
            for file in self.folder.glob(pattern):
                self._check(file.relative_to(self.folder).as_posix())
        if not self.keep or self.has_other_version:
            for name in self.earlier.files:
                self._check(name)

    def _check(self, name: str) -> None:
        """Raise if writing that name would overwrite what is not ours."""
        obstacle = self._obstacle(name)
        if obstacle is None or self.is_ours(name):
            return
        if obstacle.resolve() in self._protected:
            reason = "it is an input of this command"
        elif name in self.earlier.files:
            reason = f"it was changed after `{self.command}` wrote it"
        else:
            reason = f"`{self.command}` did not write it"
        raise WorkbenchError(f"This would overwrite {obstacle}, but {reason}.", self.remedy)

    def _obstacle(self, name: str) -> Path | None:
        """What stands at that name, or in place of one of its folders."""
        for parent in self._folders_of(name):
            if parent.is_symlink() or parent.is_file():
                return parent
        if os.path.lexists(self.folder / name):
            return self.folder / name
        return None

    def _folders_of(self, name: str) -> list[Path]:
        """The folders that lead from the output's own to that file, outermost first."""
        return [self.folder / parent for parent in reversed(Path(name).parents[:-1])]

    def _check_model(self) -> None:
        if not self._is_for_other_model():
            return
        if not any(self.is_ours(name) for name in self.earlier.files):
            return
        if not self.earlier.model:
            other = "another model"
        elif self.earlier.model == self.model:
            other = f"another model that is also named {self.model}"
        else:
            other = f"another model, {self.earlier.model}"
        raise self._other_model_error(other)

    def _is_for_other_model(self) -> bool:
        if self._keys is None:
            return False
        if self.earlier.keys:
            return set(self._keys).isdisjoint(self.earlier.keys)
        return bool(self.earlier.model) and self.earlier.model != self.model

    def _other_model_error(self, other: str) -> OtherModelError:
        cause = f"{self.folder} holds the output of `{self.command}` for {other}."
        return OtherModelError(cause, "Give `--out` another folder, or remove this one.")

    def _check_sole_owner(self) -> None:
        for other in SOLE_OWNERS:
            if other == self.command:
                continue
            names = written_in(self.folder, other).files
            if any((self.folder / name).exists() for name in names):
                cause = f"{self.folder} holds the output of `{other}`."
                raise WorkbenchError(cause, "Give `--out` another folder.")

    # The record

    def _read_record(self) -> Written:
        if self.command in SOLE_OWNERS:
            self._check_sole_owner()
        return written_in(self.folder, self.command)

    def _write_record(self, record: Written, scratch: Path) -> None:
        draft = scratch / "record"
        draft.write_bytes(msgspec.json.encode(record))
        if self._is_private:
            draft.chmod(_PRIVATE_FILE)
        rename(draft, record_path(self.folder, self.command), overwrite=True)

    # Publishing

    def _publish(self, draft: Path) -> None:
        if self._is_private:
            _make_private(draft)
        # The folder may have changed while the command worked, so all is checked again.
        self.earlier = self._read_record()
        try:
            self._check_model()
        except OtherModelError as error:
            self._rescue(draft, error)

        drafted = _digests_in(draft)
        kept = {}
        outgoing = {}
        for name, file_digest in self.earlier.files.items():
            stamp = _stamp(self.folder / name)  # Taken first, so that any later edit shows.
            if self._stays(name):
                kept[name] = file_digest
            is_superseded = name in drafted or name not in kept
            if is_superseded and self.is_ours(name):
                outgoing[name] = stamp

        incoming = {}
        for name, file_digest in drafted.items():
            if name not in outgoing:
                file = self.folder / name
                if is_plain_file(file) and digest(file) == file_digest:
                    continue  # It is right as it is, and stays the user's.
                self._check_late(name, draft)
            incoming[name] = file_digest

        record = Written(files=kept | incoming, model=self.model, keys=list(self._keys or ()))
        self._swap(draft, outgoing, list(incoming), record)

    def _stays(self, name: str) -> bool:
        if self.has_other_version:
            return False
        if callable(self.keep):
            return self.keep(name)
        return self.keep

    def _swap(
        self, draft: Path, outgoing: dict[str, _Stamp], incoming: list[str], record: Written
    ) -> None:
        """Move the old files out and the new ones in. A failure undoes every move."""
        with (
            scratch_folder(self.folder, is_private=self._is_private) as aside,
            uninterrupted(),
            ExitStack() as undo,
        ):
            for number, (name, stamp) in enumerate(outgoing.items()):
                moved = aside / str(number)
                _move(self.folder / name, moved, undo)
                if _stamp(moved) != stamp:
                    raise WorkbenchError(f"{self.folder / name} is being changed.", self.remedy)
            # A model comes after its weights, so that one that is there is whole.
            for name in sorted(incoming, key=lambda name: name.endswith((".onnx", ".ort"))):
                for parent in self._folders_of(name):
                    parent.mkdir(self._folder_mode, exist_ok=True)
                _move(draft / name, self.folder / name, undo)
            self._write_record(record, aside)
            undo.pop_all()

        vacated = set()
        for name in outgoing:
            vacated.update(self._folders_of(name))
        _remove_empty(sorted(vacated, reverse=True))

    def _check_late(self, name: str, draft: Path) -> None:
        try:
            self._check(name)
        except WorkbenchError as error:
            self._rescue(draft, error)

    def _rescue(self, draft: Path, error: WorkbenchError) -> NoReturn:
        """Keep the draft in a subfolder, so that minutes of measuring are not thrown away."""
        rescued = rename(draft, self.folder / f"{self.command}-{uuid.uuid4().hex[:6]}")
        raise type(error)(error.cause, f"The new output is in {rescued} instead.") from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn an error of the file system into one with a remedy."""
        try:
            yield
        except OSError as error:
            reason = "it is a file" if self.folder.is_file() else error.strerror
            cause = f"Cannot write to the folder {self.folder}: {reason}."
            remedy = "Choose another place, as with `--out`."
            if getattr(error, "winerror", None) == _SHARING_VIOLATION:
                cause = f"Cannot replace {error.filename}: another program has it open."
                remedy = "Close it there. Or choose another place, as with `--out`."
            if error.errno == errno.ENOSPC:
                remedy = f"Free some space. {remedy}"
            raise WorkbenchError(cause, remedy) from None


class OutputPart(Output):
    """One model's files in a folder that several models share. They are named STEM.STEP.onnx."""

    def __init__(self, folder: PathLike, command: str, stem: str, **arguments: Any) -> None:
        self._stem = stem
        super().__init__(folder, command, keep=True, **arguments)

    def _read_record(self) -> Written:
        whole = super()._read_record()
        record = whole.parts.get(self._stem)
        if record is None:
            # Earlier releases listed the files of all models together.
            names = filter(self._has_stem, whole.files)
            record = Written({name: whole.files[name] for name in names})
        record.files = inside_only(record.files)
        return record

    def _write_record(self, record: Written, scratch: Path) -> None:
        whole = super()._read_record()
        for name in list(whole.files):
            if self._has_stem(name):
                del whole.files[name]
        whole.parts[self._stem] = record
        super()._write_record(whole, scratch)

    def _has_stem(self, name: str) -> bool:
        return name.removesuffix(".data").rsplit(".", 2)[0] == self._stem


def _digests_in(folder: Path) -> dict[str, str]:
    digests = {}
    for file in folder.rglob("*"):
        if file.is_file():
            digests[file.relative_to(folder).as_posix()] = digest(file)
    return digests


def _stamp(file: Path) -> _Stamp:
    if not file.is_file():
        return None
    status = file.stat()
    return status.st_mtime_ns, status.st_size


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    if os.path.lexists(target):
        raise WorkbenchError(f"{target} appeared while the output was written.", Output.remedy)
    rename(source, target)
    undo.callback(rename, target, source)


def _make_private(draft: Path) -> None:
    for path in draft.rglob("*"):
        if not path.is_symlink():  # What a link points at is not ours.
            path.chmod(_PRIVATE_FOLDER if path.is_dir() else _PRIVATE_FILE)


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
