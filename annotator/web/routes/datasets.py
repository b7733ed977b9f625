"""Routes that export a dataset, and that upload and import one."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import Header, Request
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from annotator.editing.job_requests import list_unfinished_tracks
from annotator.project import Project
from annotator.storage.formats import IMPORTERS, TITLES, ExportSummary, ImportSummary
from annotator.storage.formats.common.input_files import extract_zip_in_place
from annotator.storage.formats.types import parse_groups, parse_split
from annotator.storage.records import Role, Track
from annotator.storage.video import Progress
from annotator.videos import check_upload_size
from annotator.web.dependencies import (
    BodyInt,
    BodyList,
    CurrentProject,
    CurrentTaskRunner,
    PathUpload,
    require_role,
)
from annotator.web.routing import create_router, describe_content
from annotator.web.schemas import (
    DetectedFormatsResponse,
    ExportChoicesResponse,
    ExportResponse,
    ImportedVideoResponse,
    ImportResponse,
    TaskStartedResponse,
    UploadResponse,
)
from annotator.web.transfers import TEMPORARY_NAME_PATTERN, Upload, create_download, find_download

router = create_router(dependencies=require_role(Role.REVIEWER))

_DOWNLOAD_NAME_PATTERN = r"^[a-z0-9-]{1,32}\.[a-z0-9]{1,8}$"


class ExportRequest(BaseModel, extra="forbid"):
    """The options of `Project.export`. `split` and `groups` are text, as on the command line."""

    format: str
    video_ids: BodyList[BodyInt] | None = Field(default=None, alias="videos")
    categories: BodyList[str] | None = None
    others_as_background: bool = False
    step: int = 1
    accepted_only: bool = False
    complete_only: bool = False
    include_images: bool = Field(default=True, alias="pictures")
    polygons: bool = False
    split: str = ""
    groups: BodyList[str] = []


class ImportRequest(BaseModel, extra="forbid"):
    """The options of `Project.import_labels`."""

    format: str | None = None
    video_id: BodyInt | None = Field(default=None, alias="video")
    category: str | None = None
    first_frame: BodyInt | None = None
    predictions: bool | None = None
    again: bool = False


@router.get("/exports/choices")
def list_export_choices(project: CurrentProject) -> ExportChoicesResponse:
    """List the videos and categories that an export can be limited to."""
    videos = [(video.id, video.name) for video in project.videos()]
    return ExportChoicesResponse(videos=videos, categories=project.categories())


@router.post("/exports")
def export_dataset(
    project: CurrentProject, runner: CurrentTaskRunner, body: ExportRequest
) -> ExportResponse | TaskStartedResponse:
    """Export a dataset as one file to download."""

    def run_export(progress: Progress) -> ExportResponse:
        path, summary = create_download(
            project.folder,
            body.format,
            lambda directory: _write_dataset(project, body, directory, progress),
            progress,
        )
        return ExportResponse(
            url=f"api/exports/{path.parent.name}/{path.name}",
            summary=summary.text,
            is_complete=not (summary.unfinished or summary.lacks_frames),
            unreviewed_shapes=summary.unreviewed_shapes,
            low_confidence_shapes=summary.low_confidence_shapes,
            unknown_frames=summary.unknown_frames,
        )

    return runner.run(run_export)


@router.get(
    "/exports/{folder}/{name}", response_class=FileResponse, responses=describe_content("*/*")
)
def download_export(
    project: CurrentProject,
    download_id: Annotated[str, fastapi.Path(alias="folder", pattern=TEMPORARY_NAME_PATTERN)],
    file_name: Annotated[str, fastapi.Path(alias="name", pattern=_DOWNLOAD_NAME_PATTERN)],
) -> FileResponse:
    """Download an export: a ZIP file, or the dataset's only file with its own media type."""
    path = find_download(project.folder, download_id, file_name)
    return FileResponse(path, filename=f"{project.folder.name}-{file_name}")


@router.post("/uploads")
def create_upload(project: CurrentProject) -> UploadResponse:
    """Create an empty upload."""
    return UploadResponse(upload_id=Upload.create(project.folder).id)


@router.post("/uploads/{upload}")
async def add_files(
    upload: PathUpload, request: Request, content_type: Annotated[str, Header()] = ""
) -> None:
    """Add files as multipart form data. Each field name is a percent-encoded relative path."""
    check_upload_size(int(request.headers.get("content-length", 0)))
    await upload.receive_files(content_type, request.stream())


@router.delete("/uploads/{upload}")
def delete_upload(upload: PathUpload) -> None:
    """Delete an upload."""
    upload.delete()


@router.post("/uploads/{upload}/recognise")
def detect_formats(
    project: CurrentProject, upload: PathUpload, runner: CurrentTaskRunner
) -> DetectedFormatsResponse | TaskStartedResponse:
    """Detect an upload's formats. A ZIP file is extracted here, once for all import attempts."""

    def run_detection(progress: Progress) -> DetectedFormatsResponse:
        with upload.translate_errors():
            extract_zip_in_place(upload.get_content_path(), progress)
            progress("Looking for labels", None)
            detected = project.recognise_labels(upload.get_content_path(), within=upload.directory)
        return DetectedFormatsResponse(
            detected_formats=detected,
            formats=[(name, TITLES[name]) for name in dict.fromkeys([*IMPORTERS, *detected])],
            videos=[(str(video.id), video.name) for video in project.videos()],
        )

    return runner.run(run_detection)


@router.post("/uploads/{upload}/import")
def import_dataset(
    project: CurrentProject, upload: PathUpload, runner: CurrentTaskRunner, body: ImportRequest
) -> ImportResponse | TaskStartedResponse:
    """Import an upload's labels. The upload is deleted if the import succeeds."""

    def run_import(progress: Progress) -> ImportResponse:
        with upload.translate_errors():
            summary = project.import_labels(
                upload.get_content_path(),
                body.format,
                video=None if body.video_id is None else project.context.get_video(body.video_id),
                category=body.category,
                first_frame=body.first_frame,
                predictions=body.predictions,
                again=body.again,
                within=upload.directory,
                progress=progress,
            )
        upload.delete()
        return ImportResponse(summary=summary.text, videos=_describe_videos(project, summary))

    return runner.run(run_import)


def _write_dataset(
    project: Project, options: ExportRequest, output_directory: Path, progress: Progress
) -> ExportSummary:
    video_ids = options.video_ids
    return project.export(
        options.format,
        output_directory,
        videos=None if video_ids is None else map(project.context.get_video, video_ids),
        categories=options.categories,
        others_as_background=options.others_as_background,
        step=options.step,
        accepted_only=options.accepted_only,
        complete_only=options.complete_only,
        pictures=options.include_images,
        polygons=options.polygons,
        split=parse_split(options.split),
        groups=parse_groups(options.groups),
        progress=progress,
    )


def _describe_videos(project: Project, summary: ImportSummary) -> list[ImportedVideoResponse]:
    tracks_by_video: defaultdict[int, list[Track]] = defaultdict(list)
    for track in summary.tracks:
        tracks_by_video[track.video_id].append(track)
    responses = []
    for video in summary.videos:
        tracks = tracks_by_video[video.id]
        unfinished_tracks = list_unfinished_tracks(project.context, video, among=tracks)
        responses.append(
            ImportedVideoResponse(
                id=video.id,
                box_track_ids=[track.id for track in tracks if not track.has_masks],
                unfinished_track_ids=[track.id for track in unfinished_tracks],
            )
        )
    return responses
