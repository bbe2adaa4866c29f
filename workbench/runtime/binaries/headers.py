"""What a shared library says that it needs, for ELF and PE files alike."""

import functools
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from workbench.errors import WorkbenchError

Format = Literal["ELF", "PE", "Mach-O"]

_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # for one processor, and universal
_MOST_CHARACTERS = 120  # of a parser's complaint, which becomes part of one sentence
_FATBIN_SECTIONS = (".nv_fatbin", ".nv_fatb")  # PE cuts a section's name to eight letters.


@dataclass(frozen=True)
class Binary:
    """The headers of one shared library."""

    path: Path
    format: Format
    needs: list[str]
    delay_loaded: list[str] = field(default_factory=list)
    soname: str | None = None
    search_folders: list[Path] = field(default_factory=list)
    gpu_code: tuple[int, int] | None = None  # offset and length of NVIDIA's fat binaries
    is_x86: bool = False


def read_binary(path: Path) -> Binary | None:
    """Read only a library's headers, however large it is. None for a file of another kind."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
            status = path.stat()
    except OSError:
        return None
    return _read(path, magic, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=256)  # Parsing is most of the time of `doctor` and `footprint`.
def _read(path: Path, magic: bytes, stamp: tuple[int, ...]) -> Binary | None:
    """`stamp` is only for the cache, so that a file which changed is read again."""
    if magic in _MACH_O:  # Its dependencies are not read.
        return Binary(path, "Mach-O", [])
    try:
        if magic == b"\x7fELF":
            return _elf(path)
        if magic.startswith(b"MZ"):
            return _pe(path)
        return None
    except Exception as error:  # On a damaged file both parsers raise almost anything.
        why = str(error)[:_MOST_CHARACTERS]
        if isinstance(error, struct.error):
            why = "it ends too early"
        raise WorkbenchError(
            f"{path.name} is a damaged library: {why}.", "Download or install it again."
        ) from None


def _elf(path: Path) -> Binary:
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    tags: list[dict[str, Any]] = []
    with path.open("rb") as file:
        elf = ELFFile(file)
        for segment in list(elf.iter_segments()):
            if isinstance(segment, DynamicSegment):
                tags += [vars(tag) for tag in segment.iter_tags()]
        code = elf.get_section_by_name(_FATBIN_SECTIONS[0])
    gpu_code = None
    if code:
        gpu_code = (code["sh_offset"], code["sh_size"])
    return Binary(
        path,
        "ELF",
        needs=[tag["needed"] for tag in tags if "needed" in tag],
        soname=next((tag["soname"] for tag in tags if "soname" in tag), None),
        search_folders=_run_path(tags, origin=path.parent),
        gpu_code=gpu_code,
        is_x86=elf["e_machine"] in ("EM_X86_64", "EM_386"),
    )


def _run_path(tags: list[dict[str, Any]], origin: Path) -> list[Path]:
    """Return the folders in which an ELF file asks the loader to look."""
    folders = []
    for tag in tags:
        entries = tag.get("runpath") or tag.get("rpath") or ""
        for entry in entries.replace("${ORIGIN}", "$ORIGIN").split(":"):
            if entry:
                folders.append(Path(entry.replace("$ORIGIN", str(origin))))
    return folders


def _pe(path: Path) -> Binary:
    import pefile

    with pefile.PE(str(path), fast_load=True) as image:
        tables = ("IMAGE_DIRECTORY_ENTRY_IMPORT", "IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT")
        image.parse_data_directories([pefile.DIRECTORY_ENTRY[name] for name in tables])
        machine = pefile.MACHINE_TYPE.get(image.FILE_HEADER.Machine)
        return Binary(
            path,
            "PE",
            needs=_imported_dlls(image, "DIRECTORY_ENTRY_IMPORT"),
            delay_loaded=_imported_dlls(image, "DIRECTORY_ENTRY_DELAY_IMPORT"),
            search_folders=[path.parent],
            gpu_code=_gpu_section(image),
            is_x86=machine in ("IMAGE_FILE_MACHINE_AMD64", "IMAGE_FILE_MACHINE_I386"),
        )


def _imported_dlls(image: Any, table: str) -> list[str]:
    return [entry.dll.decode(errors="replace") for entry in getattr(image, table, [])]


def _gpu_section(image: Any) -> tuple[int, int] | None:
    for section in image.sections:
        name = section.Name.rstrip(b"\0").decode(errors="replace")
        if name in _FATBIN_SECTIONS:
            return section.PointerToRawData, section.SizeOfRawData
    return None
