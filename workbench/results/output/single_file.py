"""One output file in a folder of the user's. Its record is kept in the cache, not beside it."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from workbench.files import PathLike, absolute, cache_root, digest
from workbench.results.output.folder import OtherModelError, Output
from workbench.results.output.owners import NOTEBOOK_OWNERS, written_in
from workbench.results.output.record import Written, is_plain_file, read_record

_SIGNATURE_BYTES = 500  # A signature is looked for in this much of a file's start.


class OutputFile(Output):
    """One file, and any that `draft` puts beside it.

    A file that no record lists is replaced if its start matches `signature`. The other arguments
    are those of `Output`.
    """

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
        signature: re.Pattern[bytes] | None = None,
    ) -> None:
        self.path = absolute(path)
        self._signature = signature
        super().__init__(
            self.path.parent,
            command,
            model=model,
            keys=keys,
            is_private=is_private,
            protect=protect,
        )
        with self._explained():
            self._check(self.path.name)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Yield the path to write, which has the final name."""
        with super().draft() as folder:
            yield folder / self.path.name

    def write(self, content: bytes) -> Path:
        """Publish the file with this content, and return its path."""
        with self.draft() as file:
            file.write_bytes(content)
        return self.path

    @property
    def _record_path(self) -> Path:
        name = hashlib.sha256(os.fsencode(self.path.resolve()) + self.command.encode())
        return cache_root() / "written" / name.hexdigest()[:32]

    def _read_record(self) -> Written:
        record = read_record(self._record_path)
        if not is_plain_file(self.path):
            return record
        name = self.path.name
        present_digest = digest(self.path)
        if present_digest == record.files.get(name):
            return record

        # The cache's record, if there is one, is about other content: the file was changed.
        files = record.files | {name: present_digest}
        listings = self._folder_records()
        if present_digest in listings:
            owner = listings[present_digest]
            return Written(files=files, model=owner.model, keys=owner.keys)
        is_unknown = not listings and not record.files
        if is_unknown and self._has_signature():
            return Written(files=files)
        if self.path.stat().st_size == 0:  # An empty file holds nothing to lose.
            return Written(files=files)
        return record

    def _folder_records(self) -> dict[str, Written]:
        """The records in the file's folder that list it, by the digest that they give it."""
        name = self.path.name
        owners = [self.command]
        if name.endswith(".json"):
            owners += NOTEBOOK_OWNERS
        listings = {}
        for owner in owners:
            record = written_in(self.folder, owner)
            if name in record.files:
                listings[record.files[name]] = record
        return listings

    def _has_signature(self) -> bool:
        if self._signature is None:
            return False
        with self.path.open("rb") as content:
            return bool(self._signature.search(content.read(_SIGNATURE_BYTES)))

    def _other_model_error(self, other: str) -> OtherModelError:
        cause = f"{self.path} is the output of `{self.command}` for {other}."
        return OtherModelError(cause, "Choose another name, or remove this file.")

    def _check_late(self, name: str, draft: Path) -> None:
        self._check(name)  # Nothing is rescued: the folder is not ours to leave a subfolder in.

    def _write_record(self, record: Written, scratch: Path) -> None:
        record.path = str(self.path)
        with suppress(OSError, UnicodeError):  # Without a cache, the file counts as the user's.
            self._record_path.write_bytes(msgspec.json.encode(record))


def prune_records() -> None:
    """Forget the single files that are gone."""
    for file in (cache_root() / "written").glob("[!.]*"):
        path = read_record(file).path
        if not path or not os.path.lexists(path):
            file.unlink(missing_ok=True)
