"""Uploads and downloads, which are staged in the project's temporary directory."""

import os
import shutil
from collections.abc import AsyncIterable, Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import unquote
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from anyio import to_thread
from python_multipart import create_form_parser
from python_multipart.multipart import File

from annotator.storage.errors import AnnotatorError, NotFoundError
from annotator.storage.files import create_temporary_directory, link_or_copy
from annotator.storage.formats import list_upload_directories
from annotator.storage.formats.common.input_files import parse_relative_path
from annotator.storage.limits import MAX_PATH_DEPTH
from annotator.storage.video import Progress
from annotator.videos import TEMPORARY_DIRECTORY, check_upload_size

# The names that `create_temporary_directory` generates. They identify uploads and downloads.
TEMPORARY_NAME_PATTERN = r"^scratch-\w{1,32}$"

_UPLOAD_SUBDIRECTORY = "upload"
_COMPRESSED_SUFFIXES = (".jpg", ".png", ".mp4", ".zip")


@dataclass(frozen=True, slots=True)
class Upload:
    """Files from a browser, which are kept in `directory` until they are imported or relinked."""

    directory: Path

    @classmethod
    def create(cls, project_directory: Path) -> Self:
        """Create an empty upload."""
        parent = create_temporary_directory(project_directory / TEMPORARY_DIRECTORY)
        (parent / _UPLOAD_SUBDIRECTORY).mkdir()
        return cls.open(project_directory, parent.name)

    @classmethod
    def open(cls, project_directory: Path, upload_id: str) -> Self:
        """Return the upload with this id, or raise `NotFoundError`."""
        directory = project_directory / TEMPORARY_DIRECTORY / upload_id / _UPLOAD_SUBDIRECTORY
        if not directory.is_dir():
            raise NotFoundError("This upload is no longer kept. Choose the files again.")
        return cls(directory.resolve())

    @property
    def id(self) -> str:
        """The name by which URLs refer to the upload."""
        return self.directory.parent.name

    def get_content_path(self) -> Path:
        """Return the uploaded file or directory if there is only one, or else `directory`."""
        entries = list(self.directory.iterdir())
        return entries[0] if len(entries) == 1 else self.directory

    async def receive_files(self, content_type: str, chunks: AsyncIterable[bytes]) -> None:
        """Store multipart form data whose field names are percent-encoded relative paths."""
        headers = {"Content-Type": content_type.encode()}
        # Large files are spooled to the project's disk, as the system's /tmp may be in memory.
        config = {"UPLOAD_DIR": str(self.directory.parent), "MAX_FIELDS": 0}
        with self.translate_errors():
            try:
                parser = create_form_parser(headers, None, self._store_file, config=config)
                async for chunk in chunks:
                    check_upload_size(parser.bytes_received + len(chunk))
                    await to_thread.run_sync(parser.write, chunk)
                parser.finalize()
            except ValueError as error:
                raise AnnotatorError(f"Cannot take the upload: {error}.") from error

    def delete(self) -> None:
        """Delete the upload's files."""
        shutil.rmtree(self.directory.parent, ignore_errors=True)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Make paths in errors relative to the upload, and turn `OSError` into `AnnotatorError`."""
        try:
            yield
        except AnnotatorError as error:
            message = str(error).replace(f"{self.directory}{os.sep}", "")
            raise type(error)(message.replace(str(self.directory), "the upload")) from error
        except OSError as error:
            raise AnnotatorError(f"Cannot store the upload: {error.strerror}.") from error

    def _store_file(self, part: File) -> None:
        relative_path = parse_relative_path(unquote((part.field_name or b"").decode()))
        if not 0 < len(relative_path.parts) <= MAX_PATH_DEPTH:
            raise ValueError(f"a file has no name, or lies over {MAX_PATH_DEPTH} directories deep")
        target_path = self.directory / relative_path
        target_path.parent.mkdir(parents=True, exist_ok=True)
        with closing(part):
            if part.actual_file_name:  # it was spooled to disk
                link_or_copy(Path(os.fsdecode(part.actual_file_name)), target_path)
            else:
                part.file_object.seek(0)
                target_path.write_bytes(part.file_object.read())


def create_download[Summary](
    project_directory: Path,
    format_name: str,
    write_dataset: Callable[[Path], Summary],
    progress: Progress,
) -> tuple[Path, Summary]:
    """Call `write_dataset(directory)` and pack its output as one file. An error leaves nothing.

    Returns:
        The file, whose parent's name is the download's id, and the result of `write_dataset`.
    """
    directory = create_temporary_directory(project_directory / TEMPORARY_DIRECTORY)
    try:
        summary = write_dataset(directory / "dataset")
        for part_directory in list_upload_directories(format_name, directory / "dataset"):
            _pack_dataset(part_directory, part_directory, progress)
        return _pack_dataset(directory / "dataset", directory / format_name, progress), summary
    except BaseException:
        shutil.rmtree(directory)
        raise


def find_download(project_directory: Path, download_id: str, file_name: str) -> Path:
    """Return a file that `create_download` made, or raise `NotFoundError`."""
    path = project_directory / TEMPORARY_DIRECTORY / download_id / file_name
    if not path.is_file():
        raise NotFoundError("This export is no longer kept. Export again.")
    return path


def _pack_dataset(dataset_directory: Path, stem_path: Path, progress: Progress) -> Path:
    """Move a dataset's only file, or a ZIP file of all its files, to `stem_path` plus a suffix."""
    # Empty directories are kept, because YOLO's data.yaml names them.
    paths = sorted(
        path
        for path in dataset_directory.rglob("[!.]*")
        if path.is_file() or not any(path.iterdir())
    )
    try:
        if len(paths) == 1 and paths[0].parent == dataset_directory:
            return paths[0].rename(stem_path.with_suffix(paths[0].suffix))
        zip_path = stem_path.with_suffix(".zip")
        with ZipFile(zip_path, "w", compresslevel=1) as archive:
            for index, path in enumerate(paths):
                progress("Packing the export", index / len(paths))
                compression = ZIP_STORED if path.suffix in _COMPRESSED_SUFFIXES else ZIP_DEFLATED
                archive.write(path, path.relative_to(dataset_directory), compression)
                if path.is_file():
                    path.unlink()  # so that the dataset never occupies the disk twice
        return zip_path
    except OSError as error:
        raise AnnotatorError(f"Cannot pack the export: {error.strerror}.") from error
    finally:
        shutil.rmtree(dataset_directory)
