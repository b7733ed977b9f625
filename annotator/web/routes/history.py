"""Routes for undo, redo and the list of operations.

Undo and redo return the label of the operation, or null if the caller has none to undo or redo.
"""

from annotator.web.dependencies import CurrentProject, EditableVideo, PathVideo
from annotator.web.routing import create_router
from annotator.web.schemas import HistoryEntryResponse

router = create_router()

_MAX_HISTORY_ENTRIES = 100


@router.post("/videos/{video_id}/undo")
def undo_video_operation(project: CurrentProject, video: EditableVideo) -> str | None:
    """Undo the caller's last operation in a video, and return its label."""
    return project.undo(video)


@router.post("/videos/{video_id}/redo")
def redo_video_operation(project: CurrentProject, video: EditableVideo) -> str | None:
    """Redo the caller's last undone operation in a video, and return its label."""
    return project.redo(video)


@router.post("/undo")
def undo_project_operation(project: CurrentProject) -> str | None:
    """Undo the caller's last operation that belongs to no video, and return its label."""
    return project.undo(None)


@router.post("/redo")
def redo_project_operation(project: CurrentProject) -> str | None:
    """Redo the caller's last undone operation that belongs to no video, and return its label."""
    return project.redo(None)


@router.get("/videos/{video_id}/history")
def list_history(project: CurrentProject, video: PathVideo) -> list[HistoryEntryResponse]:
    """List the latest operations in a video by all authors, newest first."""
    return HistoryEntryResponse.from_records(project.history(video, _MAX_HISTORY_ENTRIES))
