"""Routes that edit the category list. Names are sent in the body, where any text is valid."""

from typing import Annotated, Literal

from fastapi import Body, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from annotator.storage.records import AttributeSpec, Role, Video
from annotator.web.dependencies import MAX_INT32, BodyList, CurrentProject, require_role
from annotator.web.routing import create_router

router = create_router("/categories", require_role(Role.REVIEWER))


def _get_history_video(
    project: CurrentProject, video_id: Annotated[int, Query(alias="video", ge=0, le=MAX_INT32)] = 0
) -> Video | None:
    """Return the video whose undo history records the edit, or None for the project's history."""
    return project.context.get_video(video_id) if video_id else None


HistoryVideo = Annotated[Video | None, Depends(_get_history_video)]
CategoryName = Annotated[str, Body(embed=True)]


class AttributeSpecRequest(BaseModel):
    """An attribute that the tracks of a category can have."""

    name: str
    type: Literal["text", "number", "checkbox", "choice"]
    choices: BodyList[str] = []
    per_frame: bool = False

    def to_record(self) -> AttributeSpec:
        """Convert the request to a record."""
        return AttributeSpec(
            name=self.name, type=self.type, choices=tuple(self.choices), per_frame=self.per_frame
        )


class CategoryRequest(BaseModel):
    """A category to add or update. A null field keeps its current value."""

    name: str
    colour: str | None = None
    attributes: BodyList[AttributeSpecRequest] | None = None


class RenameChoiceRequest(BaseModel):
    """A `choice` of an `attribute` of the category `name`, and the text to change it `to`."""

    name: str
    attribute: str
    choice: str
    to: str


@router.post("/define")
def define_category(project: CurrentProject, video: HistoryVideo, body: CategoryRequest) -> None:
    """Add a category, or update its colour and attributes."""
    specs = None if body.attributes is None else [spec.to_record() for spec in body.attributes]
    project.define_category(body.name, colour=body.colour, attributes=specs, video=video)


@router.post("/rename")
def rename_category(
    project: CurrentProject,
    video: HistoryVideo,
    name: CategoryName,
    new_name: Annotated[str, Body(alias="to", embed=True)],
) -> None:
    """Rename a category in every video."""
    project.rename_category(name, new_name, video=video)


@router.post("/rename-choice")
def rename_choice(project: CurrentProject, video: HistoryVideo, body: RenameChoiceRequest) -> None:
    """Rename a choice of an attribute, and every stored value that has it."""
    project.rename_choice(body.name, body.attribute, body.choice, body.to, video=video)


@router.post("/remove")
def remove_category(project: CurrentProject, video: HistoryVideo, name: CategoryName) -> None:
    """Remove a category from the list."""
    project.remove_category(name, video=video)


@router.post("/lock")
def lock_categories(
    project: CurrentProject, video: HistoryVideo, locked: Annotated[bool, Body(embed=True)]
) -> None:
    """Set whether names outside the list are rejected."""
    project.lock_categories(locked, video=video)


@router.post("/load")
async def load_categories(project: CurrentProject, video: HistoryVideo, request: Request) -> int:
    """Load the category file that is the request's body, and return the number of categories."""
    return await run_in_threadpool(project.load_categories, await request.body(), video=video)
