"""All writing to users' places.

A file is replaced only if the workbench wrote it, for the same model, and it is unchanged.
"""

import errno
import hashlib
import math
import os
import re
import signal
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, cache_folder, cache_root, digest, scratch_folder
from workbench.recorder.held_files import rename
from workbench.results.artifacts import Entry

_SOLE_OWNERS = ("compile", "tune", "report", "sweep", "watch")  # no two of these share a folder
_MADE_BY_RECIPE = re.compile(r"compiled-[0-9a-f]{16}/.+|__pycache__/recipe\.[^/]+\.pyc")
_PAGE = re.compile(rb'<meta name="generator" content="ort-workbench">')
_RESULT = re.compile(rb'\A\{"kind":"[\w-]+","format":\d+,')
_LAST_WRITTEN = {"report": "report.json", "sweep": "sweep.json", "sweep-run": "cell.json"}
_ALSO_WRITTEN = {
    "report": ["plotly.min.js", "report-inputs.npz"],
    "sweep": ["plotly.min.js", "results.csv", "results.parquet"],
}
_SHARING_VIOLATION = 32  # Windows
_EDITED_AFTER_SECONDS = 600  # Copying a folder changes its files' times, all within this.
_CONTENT_KEY = "content:"
_ORIGIN_KEY = "path:"
_KEY_DIGITS = 12  # Reports of earlier releases hold this much of the same digest.
_NAME_AND_DIGEST = re.compile(r"(.+) ([0-9a-f]{12})")
_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
_USUAL_FOLDER = 0o777  # less the umask

IsSame = Callable[[Path, Path | None], bool]


class OtherModelError(WorkbenchError):
    """The place holds what the same command wrote for another model. Another place will do."""


def model_keys(files: Sequence[Path], *, origin: str | None = None) -> list[str]:
    """The keys by which a model is recognized. `files` are its graph, then its weights.

    Two outputs are for the same model if they share a key. One key comes from the content, so a
    moved copy is the same model. The other comes from the path, so a new version is too.
    `origin` stands for the path where the files are temporary, as those of an export are.
    """
    if not files:
        return []
    content = _content_key(digest(file) for file in files)
    return [content, origin_key(origin or str(absolute(files[0]).resolve()))]


def origin_key(origin: str) -> str:
    """A key that all versions of a model share. `origin` is its path, or another description."""
    # Records travel with reports, so they must not hold the text itself.
    hashed = hashlib.sha256(origin.encode(errors="surrogatepass"))
    return _ORIGIN_KEY + hashed.hexdigest()[:_KEY_DIGITS]


def _content_key(digests: Iterable[str]) -> str:
    return _CONTENT_KEY + hashlib.sha256("".join(digests).encode()).hexdigest()[:_KEY_DIGITS]


def _contents(keys: Iterable[str]) -> set[str]:
    return {key for key in keys if key.startswith(_CONTENT_KEY)}


class Written(msgspec.Struct, omit_defaults=True):
    """The record of what a command wrote."""

    files: dict[str, str] = {}  # path in the folder -> SHA-256
    model: str | None = None  # its name
    keys: list[str] = []  # see `model_keys`; earlier releases wrote none
    path: str | None = None  # of a single file, whose record is in the cache
    parts: dict[str, "Written"] = {}  # of a folder that several models share, by their stems


class Output:
    """A command's folder. Make it before measuring: it raises at once if that would be in vain.

    `names` are glob patterns of what will be written, for that early check. `protect` are files
    never to be replaced. Earlier files that the new output lacks are removed, unless `keep` is
    True, or gives True for their names. `is_same` may vouch that a file with no record holds
    nothing but what the new one does; before there is a new one, it gets None.

    `model` is the name of the model that the output is for, and `keys` come from `model_keys`. The
    output for another model is never replaced: that is an `OtherModelError`. Nothing is kept from
    another version of this model. With `is_private`, only the user can read the output.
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
        is_same: IsSame = lambda *_: False,
    ) -> None:
        self._is_same = is_same
        self._keys = keys
        self._is_private = is_private
        self.folder, self.command, self.model, self.keep = absolute(folder), command, model, keep
        self._protected = {absolute(each).resolve() for each in protect}
        with self._explained():
            nearest = next(p for p in (self.folder, *self.folder.parents) if os.path.lexists(p))
            tempfile.TemporaryFile(dir=nearest).close()
            self.earlier = self._read_record()
            self._check_model()
            found = (file for name in names for file in self.folder.glob(name))
            expected = [file.relative_to(self.folder).as_posix() for file in found]
            keeps_some = keep and not self.has_other_version
            for name in (*expected, *(() if keeps_some else self.earlier.files)):
                self._check(name)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder, whose files are published together on a clean exit."""
        created = [each for each in (self.folder, *self.folder.parents) if not each.exists()]
        with self._explained():
            self.folder.mkdir(self._folder_mode, parents=True, exist_ok=True)
        try:
            with scratch_folder(self.folder, is_private=self._is_private) as draft:
                yield draft
                with self._explained(), _one_publisher():
                    self._publish(draft)
        except BaseException:
            _remove_empty(created)
            raise

    def is_ours(self, name: str) -> bool:
        """Whether that file is as the workbench left it."""
        file = self.folder / name
        if self._obstacle(name) != file or not _is_plain(file) or file.resolve() in self._protected:
            return False
        return name in self.earlier.files and digest(file) == self.earlier.files[name]

    @property
    def has_other_version(self) -> bool:
        """Whether the earlier output is known to be for a model with other content."""
        earlier = _contents(self.earlier.keys)
        return self._keys is not None and bool(earlier) and earlier != _contents(self._keys)

    @property
    def _folder_mode(self) -> int:
        return _PRIVATE_FOLDER if self._is_private else _USUAL_FOLDER

    def _stays(self, name: str) -> bool:
        if self.has_other_version:
            return False
        return self.keep(name) if callable(self.keep) else self.keep

    def _is_for_other_model(self) -> bool:
        if self._keys is None:
            return False
        if self.earlier.keys:
            return set(self._keys).isdisjoint(self.earlier.keys)
        return bool(self.earlier.model) and self.earlier.model != self.model

    def _check_model(self) -> None:
        if self._is_for_other_model() and any(map(self.is_ours, self.earlier.files)):
            other = f"another model, {self.earlier.model}"
            if not self.earlier.model:
                other = "another model"
            elif self.earlier.model == self.model:
                other = f"another model that is also named {self.model}"
            raise self._other_model_error(other)

    def _other_model_error(self, other: str) -> OtherModelError:
        cause = f"{self.folder} holds the output of `{self.command}` for {other}."
        return OtherModelError(cause, "Give `--out` another folder, or remove this one.")

    def _is_vouched_for(self, name: str, new: Path | None) -> bool:
        file = self.folder / name
        is_free = name not in self.earlier.files and file.resolve() not in self._protected
        return is_free and _is_plain(file) and self._is_same(file, new)

    def _obstacle(self, name: str) -> Path | None:
        """What stands at that name, or in place of one of its folders."""
        for parent in (self.folder / each for each in reversed(Path(name).parents[:-1])):
            if parent.is_symlink() or parent.is_file():
                return parent
        return self.folder / name if os.path.lexists(self.folder / name) else None

    def _check(self, name: str) -> None:
        if (file := self._obstacle(name)) and not self.is_ours(name):
            why = f"`{self.command}` did not write it"
            if file.resolve() in self._protected:
                why = "it is an input of this command"
            elif name in self.earlier.files:
                why = f"it was changed after `{self.command}` wrote it"
            raise WorkbenchError(f"This would overwrite {file}, but {why}.", self.remedy)

    @property
    def _record(self) -> Path:
        return self.folder / f".workbench-{self.command}.json"

    def _read_record(self) -> Written:
        for other in _SOLE_OWNERS if self.command in _SOLE_OWNERS else ():
            files = _written_in(self.folder, other).files if other != self.command else {}
            if any((self.folder / name).exists() for name in files):
                cause = f"{self.folder} holds the output of `{other}`."
                raise WorkbenchError(cause, "Give `--out` another folder.")
        return _written_in(self.folder, self.command)

    def _publish(self, draft: Path) -> None:
        if self._is_private:
            _make_private(draft)
        self.earlier = self._read_record()
        try:
            self._check_model()
        except OtherModelError as error:
            self._rescue(draft, error)
        new = {name: digest(draft / name) for name in _files_in(draft)}
        for name in new.keys() - self.earlier.files.keys():
            if self._is_vouched_for(name, draft / name):
                self.earlier.files[name] = digest(self.folder / name)
        before = {name: _stamp(self.folder / name) for name in self.earlier.files}
        stays = {name for name in before if self._stays(name)}
        old = [name for name in before if (name in new or name not in stays) and self.is_ours(name)]
        for name in new.keys() - old:
            file = self.folder / name
            if _is_plain(file) and digest(file) == new[name]:
                del new[name]  # It is right as it is, and stays the user's.
            elif self._obstacle(name):
                self._refuse_late(name, draft)
        kept = {name: self.earlier.files[name] for name in stays}
        record = Written(kept | new, self.model, list(self._keys or ()))
        with (
            scratch_folder(self.folder, is_private=self._is_private) as aside,
            _uninterrupted(),
            ExitStack() as undo,
        ):
            for number, name in enumerate(old):
                _move(self.folder / name, aside / str(number), undo)
                if _stamp(aside / str(number)) != before[name]:
                    raise WorkbenchError(f"{self.folder / name} is being changed.", self.remedy)
            # A model comes after its weights, so that one that is there is whole.
            for name in sorted(new, key=lambda name: name.endswith((".onnx", ".ort"))):
                for parent in reversed(Path(name).parents[:-1]):
                    (self.folder / parent).mkdir(self._folder_mode, exist_ok=True)
                _move(draft / name, self.folder / name, undo)
            self._write_record(record, aside)
            undo.pop_all()
        emptied = {self.folder / each for name in old for each in Path(name).parents[:-1]}
        _remove_empty(sorted(emptied, reverse=True))

    def _refuse_late(self, name: str, draft: Path) -> None:
        try:
            self._check(name)
        except WorkbenchError as error:
            self._rescue(draft, error)

    def _rescue(self, draft: Path, error: WorkbenchError) -> NoReturn:
        """Minutes of measuring are not thrown away."""
        rescued = rename(draft, self.folder / f"{self.command}-{uuid.uuid4().hex[:6]}")
        raise type(error)(error.cause, f"The new output is in {rescued} instead.") from None

    def _write_record(self, record: Written, scratch: Path) -> None:
        (scratch / "record").write_bytes(msgspec.json.encode(record))
        if self._is_private:
            (scratch / "record").chmod(_PRIVATE_FILE)
        rename(scratch / "record", self._record, overwrite=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            why = "it is a file" if self.folder.is_file() else error.strerror
            cause = f"Cannot write to the folder {self.folder}: {why}."
            remedy = "Choose another place, as with `--out`."
            if getattr(error, "winerror", None) == _SHARING_VIOLATION:
                cause = f"Cannot replace {error.filename}: another program has it open."
                remedy = f"Close it there. Or {remedy[0].lower()}{remedy[1:]}"
            is_full = error.errno == errno.ENOSPC
            raise WorkbenchError(
                cause, f"Free some space. {remedy}" if is_full else remedy
            ) from None


class OutputPart(Output):
    """One model's files in a folder that several models share. They are named STEM.STEP.onnx."""

    def __init__(self, folder: PathLike, command: str, stem: str, **arguments: Any) -> None:
        self._stem = stem
        super().__init__(folder, command, keep=True, **arguments)

    def _read_record(self) -> Written:
        whole = super()._read_record()
        # Earlier releases listed the files of all models together.
        listed = {name: value for name, value in whole.files.items() if self._has_stem(name)}
        record = whole.parts.get(self._stem) or Written(listed)
        record.files = _inside_only(record.files)
        return record

    def _write_record(self, record: Written, scratch: Path) -> None:
        whole = super()._read_record()
        whole.files = {
            name: value for name, value in whole.files.items() if not self._has_stem(name)
        }
        whole.parts[self._stem] = record
        super()._write_record(whole, scratch)

    def _has_stem(self, name: str) -> bool:
        return name.removesuffix(".data").rsplit(".", 2)[0] == self._stem


class OutputFile(Output):
    """One file, and any that `draft` puts beside it. Its record is kept in the cache."""

    remedy = "Move it away, or choose another name."

    def __init__(
        self,
        path: PathLike,
        command: str,
        *,
        model: str | None = None,
        keys: Sequence[str] | None = None,
        is_private: bool = False,
        protect: Iterable[PathLike] = (),
        is_same: IsSame = lambda *_: False,
    ) -> None:
        self.path = absolute(path)
        super().__init__(
            self.path.parent,
            command,
            model=model,
            keys=keys,
            is_private=is_private,
            protect=protect,
            is_same=is_same,
        )
        with self._explained():
            if not self._is_vouched_for(self.path.name, None):
                self._check(self.path.name)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """The path to write, which has the final name."""
        with super().draft() as folder:
            yield folder / self.path.name

    def write(self, content: bytes) -> Path:
        with self.draft() as file:
            file.write_bytes(content)
        return self.path

    @property
    def _record(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.path.resolve()) + self.command.encode())
        return cache_root() / "written" / name.hexdigest()[:32]

    def _read_record(self) -> Written:
        record, name = _read(self._record, Written) or Written(), self.path.name
        if _is_plain(self.path) and (found := digest(self.path)) != record.files.get(name):
            # A report's notebook may be run again, and an empty file holds nothing to lose.
            owners = (self.command, *(["report", "sweep-run"] if name.endswith(".json") else []))
            records = [_written_in(self.folder, each) for each in owners]
            listed = {each.files[name]: each for each in records if name in each.files}
            is_result = self.command == "save" and _starts_with(self.path, _RESULT)
            is_unknown = not (listed or record.files)
            if found in listed or (is_result and is_unknown) or not self.path.stat().st_size:
                # The cache's record is about a file that is no longer there.
                owner = listed.get(found) or Written()
                return Written(record.files | {name: found}, owner.model, owner.keys)
        return record

    def _other_model_error(self, other: str) -> OtherModelError:
        cause = f"{self.path} is the output of `{self.command}` for {other}."
        return OtherModelError(cause, "Choose another name, or remove this file.")

    def _refuse_late(self, name: str, draft: Path) -> None:
        self._check(name)

    def _write_record(self, record: Written, scratch: Path) -> None:
        record.path = str(self.path)
        with suppress(OSError, UnicodeError):  # Without a cache, the file counts as the user's.
            self._record.write_bytes(msgspec.json.encode(record))


def prune_records() -> None:
    """Forget single files that are gone."""
    for file in (cache_root() / "written").glob("[!.]*"):
        if not os.path.lexists((_read(file, Written) or Written()).path or ""):
            file.unlink(missing_ok=True)


def _written_in(folder: Path, command: str) -> Written:
    record = _read(folder / f".workbench-{command}.json", Written) or _unrecorded(folder, command)
    if not record.keys:
        _recognize_model(record, folder, command)
    record.files = _inside_only(record.files)
    for script in [Path(name) for name in record.files if Path(name).name == "recipe.py"]:
        for part in ("compiled-*/**/*", "__pycache__/*"):
            for file in filter(_is_plain, (home := folder / script.parent).glob(part)):
                if _MADE_BY_RECIPE.fullmatch(file.relative_to(home).as_posix()):
                    record.files[file.relative_to(folder).as_posix()] = digest(file)
    return record


def _inside_only(files: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in files.items()
        if not Path(name).anchor and ".." not in Path(name).parts
    }


def _recognize_model(record: Written, folder: Path, command: str) -> None:
    """Earlier releases wrote no keys, but some commands noted which model it was."""
    if command == "compile":
        manifest = Entry(folder).manifest
        if manifest and "graph" in manifest.key:
            weights = manifest.key.get("external weights", ())
            record.keys = [_content_key([manifest.key["graph"], *weights])]
    elif command == "report" and (noted := _NAME_AND_DIGEST.fullmatch(record.model or "")):
        record.model = noted[1]
        # For a program, the digest is that of one recording.
        if not (_read(folder / "report.json", dict[str, Any]) or {}).get("program"):
            record.keys = [_CONTENT_KEY + noted[2]]


def _unrecorded(folder: Path, command: str) -> Written:
    """Version 0.1 kept other records, or none: its reports are known by their signed pages."""
    if command == "lab":
        return Written(_read(folder / ".workbench-copies.json", dict[str, str]) or {})
    if command == "watch":
        return Written()
    if command not in _LAST_WRITTEN:
        manifest = (entry := Entry(folder)).manifest
        if not manifest or command != ("compile" if manifest.key else "tune"):
            return Written()
        return Written(manifest.files | {entry.record.name: digest(entry.record)}, manifest.model)
    last = folder / _LAST_WRITTEN[command]
    pages = [page for page in folder.glob("*.html") if _starts_with(page, _PAGE)]
    if command == "sweep-run":  # One that was interrupted has only its notebook.
        pages = [each.with_suffix(".html") for each in folder.glob("*.ipynb")]
    elif not (pages and _starts_with(last, _RESULT)):
        return Written()
    files = [last, *pages, *(folder / name for name in _ALSO_WRITTEN.get(command, ()))]
    for page in pages:
        cells = (_read(page.with_suffix(".ipynb"), dict[str, Any]) or {}).get("cells")
        if cells and all("papermill" in cell.get("metadata", ()) for cell in cells):
            files.append(page.with_suffix(".ipynb"))
        if _starts_with(page.with_suffix(".json"), _RESULT):
            files += [page.with_suffix(".json"), page.with_suffix(".trace.json")]
    latest = (last.stat().st_mtime if last.exists() else math.inf) + _EDITED_AFTER_SECONDS
    found = {f.name: digest(f) for f in files if _is_plain(f) and f.stat().st_mtime < latest}
    recipe = _unrecorded(folder / "recipe", "tune").files if any(folder.glob("06_*.html")) else {}
    model = (_read(folder / "report.json", dict[str, Any]) or {}).get("model") or {}
    return Written(found | {f"recipe/{k}": v for k, v in recipe.items()}, model.get("name"))


def _read(file: Path, kind: Any) -> Any:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _starts_with(file: Path, signature: re.Pattern[bytes]) -> bool:
    if not _is_plain(file):
        return False
    with file.open("rb") as content:
        return bool(signature.search(content.read(500)))


def _files_in(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_mtime_ns, file.stat().st_size) if file.is_file() else None


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    if os.path.lexists(target):
        raise WorkbenchError(f"{target} appeared while the output was written.", Output.remedy)
    undo.callback(rename, rename(source, target), source)


def _make_private(draft: Path) -> None:
    for each in draft.rglob("*"):
        if not each.is_symlink():  # What a link points at is not ours.
            each.chmod(_PRIVATE_FOLDER if each.is_dir() else _PRIVATE_FILE)


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _one_publisher() -> Iterator[None]:
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(WorkbenchError, OSError):  # Saving needs no cache.
            stack.enter_context(FileLock(cache_folder("written") / ".lock"))
        yield


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect after the few renames that replace an output."""
    held: list[int] = []
    with ExitStack() as stack:
        stack.callback(lambda: signal.raise_signal(held[0]) if held else None)
        for number in filter(signal.getsignal, (signal.SIGINT, signal.SIGTERM)):
            with suppress(ValueError):  # Only the main thread is interrupted.
                handler = signal.signal(number, lambda number, _: held.append(number))
                stack.callback(signal.signal, number, handler)
        yield
