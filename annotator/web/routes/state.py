"""Routes that keep pages current: state snapshots, and the events that announce changes to them."""

from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import count
from typing import Any

import anyio
from anyio import to_thread
from fastapi import Request
from fastapi.responses import StreamingResponse

from annotator.editing import history
from annotator.editing.categories import get_category_list
from annotator.project import Project
from annotator.review.labels import list_tracks_by_id
from annotator.review.queries import get_video_progress
from annotator.storage.errors import AnnotatorError
from annotator.storage.records import UNNAMED_CATEGORY, Assignment, Video
from annotator.team.accounts import authenticate_secret
from annotator.team.permissions import get_read_only_reason
from annotator.web.dependencies import AppState, CurrentProject, PathInt, QueryInt, get_app_state
from annotator.web.routing import ModelResponse, create_router, describe_content
from annotator.web.schemas import (
    AssignmentResponse,
    CategoryResponse,
    ChangedFramesResponse,
    CommentResponse,
    FrameRangeResponse,
    JobResponse,
    ServerEvent,
    TrackResponse,
    VideoListResponse,
    VideoProgressResponse,
    VideoStateResponse,
    VideoSummaryResponse,
)

router = create_router()

_POLL_INTERVAL_SECONDS = 0.1
_POLLS_PER_HEARTBEAT = 15  # a page detects a dead connection by the missing heartbeats
_RECONNECT_DELAY_MS = 1000
_EVENT_MEDIA_TYPE = "text/event-stream"
_EVENT_STREAM_SCHEMA = {
    "type": "object",
    "properties": {
        "retry": {"type": "integer"},
        "data": {
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": ServerEvent.model_json_schema(mode="serialization"),
        },
    },
}


@router.get("/videos/{video_id}/sync", response_model=VideoStateResponse)
def get_video_state(
    project: CurrentProject,
    video_id: PathInt,
    after: QueryInt | None = None,
    incremental: bool = False,
) -> ModelResponse:
    """Return a video's state, with the frames whose shapes changed after the change `after`.

    With `after` and `incremental`, `tracks` has only those that were added or updated since.
    """
    with project.context.database.read_snapshot():
        context, video = project.context.pin_video(video_id)
        project = Project(context)
        changes = [] if after is None else history.list_changes_after(context, after, video)
        if incremental and after is not None:
            updated_ids = history.find_updated_track_ids(context, after, video)
            tracks = list_tracks_by_id(context, video, updated_ids)
        else:
            updated_ids, tracks = set(), project.tracks(video)
        assignment = project.assignments(video).get(video.id, Assignment())
        state = VideoStateResponse(
            last_change_id=history.get_last_change_id(context),
            changed_frames=ChangedFramesResponse.from_records(changes),
            tracks=TrackResponse.from_records(tracks),
            removed_track_ids=sorted(updated_ids - {track.id for track in tracks}),
            complete_ranges=list(
                map(FrameRangeResponse.from_range, project.complete_ranges(video))
            ),
            assignment=AssignmentResponse.model_validate(assignment),
            read_only_reason=get_read_only_reason(context, video),
            rendering_key=video.source.rendering.key,
            comments=CommentResponse.from_records(project.comments(video)),
            **_read_project_state(project, video),
        )
    return ModelResponse(state)


@router.get("/videos", response_model=VideoListResponse)
def list_videos(project: CurrentProject) -> ModelResponse:
    """List the videos with their progress and assignments, and the project's state."""
    videos = project.videos()
    progress_by_video, assignments = get_video_progress(project.context), project.assignments()
    summaries = [
        VideoSummaryResponse.from_video(
            video,
            **dict(VideoProgressResponse.model_validate(progress_by_video[video.id])),
            **dict(AssignmentResponse.model_validate(assignments.get(video.id, Assignment()))),
        )
        for video in videos
        if video.id in progress_by_video  # it may have been removed between the queries
    ]
    return ModelResponse(VideoListResponse(videos=summaries, **_read_project_state(project, None)))


@router.get(
    "/events",
    response_class=StreamingResponse,
    responses=describe_content(_EVENT_MEDIA_TYPE, _EVENT_STREAM_SCHEMA),
)
def stream_events(_: CurrentProject, request: Request) -> StreamingResponse:
    """Send an event whenever the project or the server's progress changes, and as a heartbeat."""
    return StreamingResponse(
        _generate_events(get_app_state(request), request.state.secret),
        headers={"X-Accel-Buffering": "no"},  # disables nginx's buffering
        media_type=_EVENT_MEDIA_TYPE,
    )


def _read_project_state(project: Project, video: Video | None) -> dict[str, Any]:
    """Return the fields of `ProjectStateResponse` for one video, or for the whole project."""
    undo_label, redo_label = history.get_undo_redo_labels(project.context, video)
    category_list = get_category_list(project.context, include_unnamed=False)
    return {
        "categories": CategoryResponse.from_records(
            category
            for category in category_list.categories
            if category.name.casefold() != UNNAMED_CATEGORY
        ),
        "are_categories_locked": category_list.locked,
        "undo_label": undo_label,
        "redo_label": redo_label,
        "jobs": JobResponse.from_records(project.jobs(video)),
    }


async def _generate_events(state: AppState, secret: str) -> AsyncIterator[str]:
    """Yield server-sent events until the server shuts down or `secret` is revoked."""
    yield f"retry: {_RECONNECT_DELAY_MS}\n\n"
    context, status = state.project.context, state.status
    sent_values, sent_change_id = None, None
    with suppress(AnnotatorError):  # the page reconnects, and that request gets the error
        for poll_count in count(1):
            if status.is_shutting_down:
                return
            is_heartbeat = poll_count % _POLLS_PER_HEARTBEAT == 0
            if is_heartbeat:
                await to_thread.run_sync(authenticate_secret, context, secret)
            change_id = await state.change_monitor.poll_last_change_id(_POLL_INTERVAL_SECONDS)
            (message, fraction), model_error = status.progress, status.model_error
            values = (change_id, message, fraction, model_error)
            if is_heartbeat or values != sent_values:
                event = ServerEvent(
                    last_change_id=change_id,
                    progress_message=message,
                    progress_fraction=fraction,
                    model_error=model_error,
                    project_uid=context.uid,
                    changed_video_ids=state.change_monitor.get_videos_changed_after(sent_change_id),
                )
                sent_values, sent_change_id = values, change_id
                yield f"data: {event.model_dump_json(by_alias=True)}\n\n"
            await anyio.sleep(_POLL_INTERVAL_SECONDS)
