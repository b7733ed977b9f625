"""Routes that query the models and store nothing."""

from typing import Annotated

from fastapi import Body

from annotator.inference import registry
from annotator.web.dependencies import CurrentProject, PathInt, PathVideo
from annotator.web.routing import create_router
from annotator.web.schemas import MaskResponse, TrackerResponse

router = create_router()


@router.post("/videos/{video_id}/frames/{frame}/prepare")
def prepare_click(project: CurrentProject, video: PathVideo, frame: PathInt) -> None:
    """Encode a frame ahead of a click on it."""
    project.prepare_click(video, frame)


@router.post("/videos/{video_id}/frames/{frame}/preview")
def preview_click(
    project: CurrentProject,
    video: PathVideo,
    frame: PathInt,
    click: Annotated[tuple[float, float], Body()],
    category: Annotated[str, Body()] = "",
) -> MaskResponse | None:
    """Return the mask that a click would produce, or null if that would wait for a model."""
    rle = project.preview_click(video, frame, click, category)
    return MaskResponse.model_validate(rle) if rle else None


@router.post("/videos/{video_id}/frames/{frame}/find")
def find_all(
    project: CurrentProject,
    video: PathVideo,
    frame: PathInt,
    category: Annotated[str, Body(embed=True)],
) -> list[MaskResponse]:
    """Propose each instance of a category that has no shape on the frame, most likely first."""
    proposals = project.find_all(video, frame, category)
    return MaskResponse.from_records(proposal.rle for proposal in proposals)


@router.get("/trackers")
def list_trackers() -> list[TrackerResponse]:
    """List the trackers, including those whose weights have not been added."""
    return [
        TrackerResponse(name=info.name, title=info.title, missing_weights_message=info.missing)
        for info in registry.list_trackers()
    ]
