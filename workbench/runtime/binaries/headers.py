"""What a shared library says that it needs, for ELF and PE files alike."""

import functools
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workbench.errors import WorkbenchError

Format = Literal["ELF", "PE", "Mach-O"]

_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_FATBIN_SECTIONS = (".nv_fatbin", ".nv_fatb")  # PE cuts a section's name to eight letters.


@dataclass(frozen=True)
class Binary:
    path: Path
    format: Format
    needs: list[str]
    delay_loaded: list[str] = field(default_factory=list)
    soname: str | None = None
    search_folders: list[Path] = field(default_factory=list)
    gpu_code: tuple[int, int] | None = None  # offset and length of NVIDIA's fat binaries
    is_x86: bool = False


def read_binary(path: Path) -> Binary | None:
    """None for a file of any other kind. Only headers are read, however large the file."""
    try:
        with path.open("rb") as file:
            magic, status = file.read(4), path.stat()
    except OSError:
        return None
    return _read(path, magic, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=256)  # Parsing is most of the time of `doctor` and `footprint`.
def _read(path: Path, magic: bytes, stamp: tuple[int, ...]) -> Binary | None:
    if magic in _MACH_O:  # Its dependencies are not read.
        return Binary(path, "Mach-O", [])
    try:
        return _elf(path) if magic == b"\x7fELF" else _pe(path) if magic[:2] == b"MZ" else None
    except Exception as error:  # On a damaged file both parsers raise almost anything.
        why = "it ends too early" if isinstance(error, struct.error) else str(error)[:120]
        raise WorkbenchError(
            f"{path.name} is a damaged library: {why}.", "Download or install it again."
        ) from None


def _elf(path: Path) -> Binary:
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        elf = ELFFile(file)
        dynamic = [each for each in elf.iter_segments() if isinstance(each, DynamicSegment)]
        tags = [vars(tag) for segment in dynamic for tag in segment.iter_tags()]
        code = elf.get_section_by_name(_FATBIN_SECTIONS[0])
    paths = ":".join(tag.get("runpath") or tag.get("rpath") or "" for tag in tags)
    folders = paths.replace("${ORIGIN}", "$ORIGIN").split(":")
    return Binary(
        path,
        "ELF",
        needs=[tag["needed"] for tag in tags if "needed" in tag],
        soname=next((tag["soname"] for tag in tags if "soname" in tag), None),
        search_folders=[Path(f.replace("$ORIGIN", str(path.parent))) for f in folders if f],
        gpu_code=(code["sh_offset"], code["sh_size"]) if code else None,
        is_x86=elf["e_machine"] in ("EM_X86_64", "EM_386"),
    )


def _pe(path: Path) -> Binary:
    import pefile

    with pefile.PE(str(path), fast_load=True) as image:
        tables = ("IMAGE_DIRECTORY_ENTRY_IMPORT", "IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT")
        image.parse_data_directories([pefile.DIRECTORY_ENTRY[name] for name in tables])
        needs, delayed = (
            [entry.dll.decode(errors="replace") for entry in getattr(image, name, [])]
            for name in ("DIRECTORY_ENTRY_IMPORT", "DIRECTORY_ENTRY_DELAY_IMPORT")
        )
        code = [
            (each.PointerToRawData, each.SizeOfRawData)
            for each in image.sections
            if each.Name.rstrip(b"\0").decode(errors="replace") in _FATBIN_SECTIONS
        ]
        machine = pefile.MACHINE_TYPE.get(image.FILE_HEADER.Machine)
    return Binary(
        path,
        "PE",
        needs,
        delayed,
        search_folders=[path.parent],
        gpu_code=code[0] if code else None,
        is_x86=machine in ("IMAGE_FILE_MACHINE_AMD64", "IMAGE_FILE_MACHINE_I386"),
    )
