"""Discovers the files of a dataset to import, and extracts untrusted ZIP files safely."""

import ntpath
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from ...errors import AnnotatorError
from ...limits import MAX_COMPRESSION_RATIO, MAX_PATH_DEPTH, MAX_ZIP_MEMBERS, RATIO_EXEMPT_BYTES
from ...video.frame_order import select_frame_files
from ...video.source import IMAGE_SUFFIXES, Progress, list_source_files
from .parsers import SourceLocation, quote_value

MAX_SEARCH_DEPTH = 6  # directory levels below the input path

# General purpose bit flags of a ZIP member.
_ENCRYPTED_FLAG = 0x1
_UTF8_NAME_FLAG = 0x800
# The box-drawing and mathematical symbols that other code pages become when read as ZIP's default.
_CP437_SYMBOL = re.compile(f"[{bytes(range(0xB0, 0x100)).decode('cp437').replace('ß', '')}]")


@dataclass(slots=True)
class _ExtractionBudget:
    """The totals of a ZIP file and of those inside it, which share its limits."""

    archive_bytes: int
    member_count: int = 0
    extracted_bytes: int = 0

    def reserve_members(self, members: Sequence[ZipInfo], output_directory: Path) -> None:
        """Add `members` to the totals, or raise ValueError if they exceed a limit or the disk."""
        total_bytes = sum(member.file_size for member in members)
        self.member_count += len(members)
        self.extracted_bytes += total_bytes
        if self.member_count > MAX_ZIP_MEMBERS:
            raise ValueError(
                f"it is past the limit of {MAX_ZIP_MEMBERS:,} files. Unpack it yourself"
            )
        max_bytes = max(MAX_COMPRESSION_RATIO * self.archive_bytes, RATIO_EXEMPT_BYTES)
        if self.extracted_bytes > max_bytes:
            raise ValueError(
                f"it would unpack to over {MAX_COMPRESSION_RATIO} times its size. "
                "Unpack it yourself"
            )
        if total_bytes > shutil.disk_usage(output_directory).free:
            raise ValueError(
                f"unpacking it needs {total_bytes / 2**30:.1f} GiB, more than the disk has free"
            )


@dataclass(frozen=True, slots=True)
class InputFiles:
    """The path given to an import, and the candidate label files under it."""

    path: Path  # a directory, or one label file
    files: Sequence[Path]  # sorted; a directory's JPEG files are omitted, as they are never labels
    root: Path  # no file outside this directory is read

    @property
    def title(self) -> str:
        """The name of the dataset's directory."""
        return self.path.name if self.path.is_dir() else self.path.parent.name

    def widen_to_parent(self) -> InputFiles:
        """Scan the directory that contains `path`."""
        return scan_input_files(self.path.parent, self.root)

    def match_input_file(self, suffix: str | tuple[str, ...]) -> list[Path]:
        """Return `[path]` if `path` itself is a file with `suffix`, else an empty list."""
        return [file for file in self.find_by_suffix(suffix) if file == self.path]

    def find_by_name(self, *names: str) -> list[Path]:
        """Return the files whose lower-case name is one of `names`."""
        return [file for file in self.files if file.name.lower() in names]

    def find_by_suffix(self, suffix: str | tuple[str, ...]) -> list[Path]:
        """Return the files whose lower-case name ends with `suffix`."""
        return [file for file in self.files if file.name.lower().endswith(suffix)]

    def list_ancestors(self, file: Path, levels: int) -> list[Path]:
        """Return up to `levels` ancestors of `file` inside `root`, nearest first."""
        return [parent for parent in file.parents[:levels] if parent.is_relative_to(self.root)]

    def find_in_ancestors(self, file: Path, levels: int, *names: str) -> Path | None:
        """Return the nearest file with one of `names` in `list_ancestors(file, levels)`."""
        paths = (parent / name for parent in self.list_ancestors(file, levels) for name in names)
        return next((path for path in paths if path.is_file()), None)


def scan_input_files(path: Path, root: Path) -> InputFiles:
    """List the candidate label files at or under `path`."""
    if not path.is_dir() and not path.is_file():
        raise AnnotatorError(f"There is no file or directory {path}.")
    files = sorted(_iter_files(path, MAX_SEARCH_DEPTH)) if path.is_dir() else [path]
    return InputFiles(path, files, root)


def list_images(directory: Path) -> list[Path]:
    """Return the images of `directory` in frame order, or an empty list if it is missing."""
    if not directory.is_dir() or not any(map(_is_image_file, directory.iterdir())):
        return []
    return select_frame_files(list_source_files(directory))


def parse_relative_path(name: str) -> PurePosixPath:
    """Parse an untrusted POSIX or Windows path. Raise ValueError if it could leave its root."""
    path = PurePosixPath(name.replace("\\", "/"))
    # Windows strips trailing dots and spaces, and joining a path with a drive discards the root.
    has_parent_part = any(not part.strip(". ") for part in path.parts)
    if PureWindowsPath(path.as_posix()).anchor or has_parent_part or "\0" in name:
        raise ValueError(f"{quote_value(name)} reaches outside the dataset's directory")
    if sys.platform == "win32" and ntpath.isreserved(path):  # a device, or a file's data stream
        raise ValueError(f"{quote_value(name)} is not a valid file name on Windows")
    return path


def is_zip(path: Path) -> bool:
    """Return whether `path` is a file with the suffix `.zip`."""
    return path.suffix.lower() == ".zip" and path.is_file()


def find_single_zip(directory: Path) -> Path | None:
    """Return the directory's only visible entry if it is a ZIP file, as after an archive export."""
    entries = list(islice(directory.glob("[!.]*"), 2))
    return entries[0] if len(entries) == 1 and is_zip(entries[0]) else None


def get_extraction_name(zip_path: Path) -> str:
    """Return the directory name to extract to. It may be the only name that a video gets."""
    return zip_path.stem.strip(".") or "dataset"


def extract_zip_in_place(path: Path, progress: Progress) -> None:
    """Replace a ZIP file with a directory of its contents. Do nothing for any other path."""
    if is_zip(path):
        with TemporaryDirectory(dir=path.parent) as staging_directory:
            directory = Path(staging_directory, get_extraction_name(path))
            extract_zip(path, directory, progress)
            directory.rename(path.with_name(directory.name))
        path.unlink()


def extract_zip(zip_path: Path, output_directory: Path, progress: Progress) -> None:
    """Validate every member, then extract into `output_directory`, which must not exist.

    If all members are ZIP files, such as one for each CVAT task, each becomes a directory.
    """
    with SourceLocation(zip_path):
        budget = _ExtractionBudget(zip_path.stat().st_size)
    paths = _extract_members(zip_path, output_directory, budget, progress)
    if all(path.suffix.lower() == ".zip" for path in paths):
        for path in paths:
            _extract_members(path, path.with_name(get_extraction_name(path)), budget, progress)
            path.unlink()


def _extract_members(
    zip_path: Path, output_directory: Path, budget: _ExtractionBudget, progress: Progress
) -> list[Path]:
    output_directory.mkdir(parents=True)
    try:
        with SourceLocation(zip_path), ZipFile(zip_path) as archive:
            budget.reserve_members(archive.infolist(), output_directory)
            members = _validate_members(archive)
            for index, (relative_path, member) in enumerate(members.items()):
                progress(f"Unpacking {zip_path.name}", index / len(members))
                path = output_directory / relative_path
                path.parent.mkdir(parents=True, exist_ok=True)
                # `zipfile` stops reading a member at its declared size.
                with archive.open(member) as member_file, path.open("xb") as output_file:
                    shutil.copyfileobj(member_file, output_file)
    except (BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
        message = f"{zip_path} is not a ZIP file, or is damaged or truncated."
        raise AnnotatorError(message) from error
    return [output_directory / relative_path for relative_path in members]


def _is_image_file(path: Path) -> bool:
    return path.name.lower().endswith(IMAGE_SUFFIXES) and not path.name.startswith(".")


def _iter_files(directory: Path, max_depth: int) -> Iterator[Path]:
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    for entry in visible:
        if entry.is_dir():
            if max_depth and not _is_symlink_cycle(entry, directory):
                yield from _iter_files(Path(entry), max_depth - 1)
        elif entry.is_file() and not entry.name.lower().endswith((".jpg", ".jpeg")):
            yield Path(entry)


def _is_symlink_cycle(entry: os.DirEntry[str], directory: Path) -> bool:
    return entry.is_symlink() and directory.resolve().is_relative_to(Path(entry).resolve())


def _validate_members(archive: ZipFile) -> dict[PurePosixPath, ZipInfo]:
    """Return the regular files by relative path. Raise ValueError if extracting is unsafe."""
    _validate_name_encoding(archive)
    members = {}
    for member in archive.infolist():
        path = parse_relative_path(_decode_member_name(member))
        if member.is_dir() or member.filename.endswith("\\") or "__MACOSX" in path.parts:
            continue
        name = quote_value(str(path))
        if stat.S_ISLNK(member.external_attr >> 16):
            raise ValueError(f"{name} is a link, which could reach outside the dataset's directory")
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise ValueError("it is protected by a password. Unpack it yourself")
        # `zipfile` decompresses the other methods without a bound on memory.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError("it is compressed by a method other than deflate. Unpack it yourself")
        if path in members or len(path.parts) > MAX_PATH_DEPTH:
            raise ValueError(f"{name} is in it twice, or lies over {MAX_PATH_DEPTH} levels deep")
        members[path] = member
    return members


def _validate_name_encoding(archive: ZipFile) -> None:
    """Reject image names in an unstated code page if a JSON file must refer to them."""
    names = list(map(_decode_member_name, archive.infolist()))
    if any(name.lower().endswith(".json") for name in names):
        for member, name in zip(archive.infolist(), names, strict=True):
            is_misread = not member.flag_bits & _UTF8_NAME_FLAG and _CP437_SYMBOL.search(name)
            if is_misread and name == member.filename and name.lower().endswith(IMAGE_SUFFIXES):
                raise ValueError(
                    f"the encoding of the name {quote_value(name)} is not UTF-8. Unpack it yourself"
                )


def _decode_member_name(member: ZipInfo) -> str:
    if not member.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without setting the flag
            return member.filename.encode("cp437").decode()
    return member.filename
