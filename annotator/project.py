"""`Project`: the public API, which the web server, the command line and Python scripts share.

Each method delegates to a function that takes the project's `ProjectContext`.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from annotator import videos as video_files
from annotator.context import ProjectContext
from annotator.datasets import backup, exporter, importer
from annotator.editing import categories as category_edits
from annotator.editing import (
    history,
    interpolation,
    job_requests,
    keyframes,
    ranges,
    split_merge,
    suggestions,
)
from annotator.editing import tracks as track_edits
from annotator.editing.prompts import PromptInput
from annotator.editing.strokes import Stroke
from annotator.inference.cluster import Cluster
from annotator.inference.engine import Engine, LocalEngine
from annotator.inference.registry import ModelConfig
from annotator.inference.requests import Proposal
from annotator.models.gcr.config import DEFAULT_CLICK_MODEL
from annotator.models.weights.hub import DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL
from annotator.review import labels, queries
from annotator.review.queries import LowConfidenceRange
from annotator.storage.db.location import open_database
from annotator.storage.db.operations import HistoryEntry
from annotator.storage.formats import ExportOptions, ExportSummary, ImportOptions, ImportSummary
from annotator.storage.formats.categories import CategoryEntry
from annotator.storage.masks import Rle
from annotator.storage.records import (
    Assignment,
    AttributeSpec,
    AttributeValue,
    Category,
    Comment,
    Job,
    Shape,
    Track,
    Video,
)
from annotator.storage.video import FrameReader, Progress, ReaderPool, VideoSource, open_reader
from annotator.storage.video.source import ignore_progress
from annotator.team import workflow
from annotator.validation import AnyPath, resolve_path


class Project:
    """A directory of videos and their labels. Open one with `Project.open`.

    A project is a context manager, and is safe to use from several threads and processes, also
    while a server has it open. Each call returns once its changes are committed. Videos, tracks,
    shapes and jobs are frozen records, which stay valid after the project is reopened.

    Frames count from 0. `frames` is a `range`; where it is optional, None stands for the whole
    video. A point is `(x, y)` in pixels of the upright image. A box is `(x0, y0, x1, y1)` with its
    far edges exclusive, and is clipped to the frame.

    A call that fails raises `AnnotatorError` and changes nothing. Besides the errors that it lists,
    every method rejects a video, track or job of another project, and a frame outside the video.
    Every edit rejects a track that is locked or deleted, or that was changed during the edit.
    """

    def __init__(self, context: ProjectContext) -> None:
        self.context = context

    @classmethod
    def open(
        cls,
        folder: AnyPath,
        *,
        create: bool = True,
        database: str | None = None,
        ray: str | None = None,
        model: AnyPath = DEFAULT_SAM_MODEL,
        word_model: AnyPath = DEFAULT_WORD_MODEL,
        click_model: str = DEFAULT_CLICK_MODEL,
        progress: Progress = ignore_progress,
        start_engine: Callable[[ModelConfig, Progress], Engine] = LocalEngine,
        open_reader: Callable[[VideoSource], FrameReader] = open_reader,
    ) -> Self:
        """Open a project, or create one. Models load when they are first needed.

        Args:
            folder: The project's directory. With SQLite it must be on a local disk.
            create: Whether to create the project if it does not exist.
            database: A PostgreSQL URL, by default the value of `ANNOTATOR_DATABASE`. The directory
                remembers the URL without its password. With neither, the project uses SQLite.
            ray: The address of a running Ray cluster to track on, or "auto".
            model: "sam2.1-tiny", "sam2.1-small", "sam2.1-base-plus", "sam2.1-large", or a
                directory in transformers' layout.
            word_model: The open-vocabulary detector: "owlvit-base", or such a directory.
            click_model: "gcr", or a name that `annotator weights add` has registered.
            progress: Called as `progress(message, fraction)` during long work. The fraction may be
                None, and an empty message ends a stage.
            start_engine: Creates the engine that runs the models, by default in this process.
            open_reader: Creates the frame reader of a video.

        Returns:
            The open project.

        Raises:
            AnnotatorError: A model is unknown, the database cannot be used or holds another
                project, or the project does not exist and `create` is false.
        """
        directory = resolve_path(folder)
        model_config = ModelConfig.resolve(os.fspath(model), os.fspath(word_model), click_model)
        engine = start_engine(model_config, progress)  # it acquires nothing until it is used
        context = ProjectContext.from_resources(
            directory=directory,
            cluster=None if ray is None else Cluster(ray, engine.model_loader, progress),
            database=open_database(directory, database, create=create),
            engine=engine,
            reader_pool=ReaderPool(open_reader),
            progress=progress,
        )
        return cls(context)

    @property
    def folder(self) -> Path:
        """The project's directory, as an absolute path."""
        return self.context.directory

    def acting_as(
        self, author: str, seen_change: int | None = None, *, bound: bool = False
    ) -> Self:
        """Return a view of this open project whose edits, undo and redo are another person's.

        Args:
            author: The name that the history records.
            seen_change: The id of the last change that the person has seen. An edit of a track that
                someone else has edited since is then rejected.
            bound: Whether assignment and review limit the person's edits, as on the page.

        Returns:
            A project that shares this one's resources. Closing either closes both.
        """
        context = replace(self.context, author=author, seen_change=seen_change, is_bound=bound)
        return type(self)(context)

    def close(self) -> None:
        """Release the models, files and connections. Unfinished jobs stay in the queue."""
        self.context.close()
        video_files.delete_removed_uploads(self.context)

    def __enter__(self) -> Self:
        """Return the project."""
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the project."""
        self.close()

    # Videos

    def add_video(self, path: AnyPath) -> Video:
        """Add a video without copying it.

        Adding the same content again returns the same video, and relinks it if its file is missing.

        Args:
            path: A video file, a directory of frames or one image.

        Returns:
            The video.

        Raises:
            AnnotatorError: The file cannot be read, is truncated or exceeds a limit.
        """
        return video_files.add_video(self.context, resolve_path(path))

    def videos(self) -> list[Video]:
        """List the project's videos.

        Returns:
            The videos, in the order in which they were added.
        """
        return video_files.list_videos(self.context)

    def remove_video(self, video: Video) -> None:
        """Remove a video with its labels and history. This cannot be undone.

        Args:
            video: The video. A file that was added by path stays; an upload is deleted.
        """
        video_files.remove_video(self.context, video)

    def video_problem(self, video: Video) -> str | None:
        """Check whether the file of a video is missing or has changed.

        Args:
            video: The video.

        Returns:
            A message that says why its frames cannot be read, or None if they can.
        """
        return video_files.get_video_error(self.context, video)

    def set_intensity_window(self, video: Video, low: float, high: float) -> Video:
        """Set the sample values that a high bit depth video displays as black and as white.

        The page, the models and the exports all use the window. Labels stay, and `undo` does not
        revert it.

        Args:
            video: A video of high bit depth or floating-point samples.
            low: The value displayed as black, in the file's own units.
            high: The value displayed as white.

        Returns:
            The updated video. Records obtained earlier keep decoding with their own window.

        Raises:
            AnnotatorError: `low` is not below `high`, or the video takes no window.
        """
        return video_files.set_intensity_window(self.context, video, low, high)

    def reset_rendering(self, video: Video) -> Video:
        """Render a video as if it were added now, with a window chosen from its histogram.

        This also turns on tone mapping, alpha compositing and the BT.709 default for a video that
        was added without them. Its labels, size and frame numbers stay.

        Args:
            video: The video.

        Returns:
            The updated video.

        Raises:
            AnnotatorError: Its file is missing or has changed.
        """
        return video_files.reset_rendering(self.context, video)

    def relink(self, video: Video, path: AnyPath, *, move: bool = False) -> Video:
        """Point a video at the new location of its file. Its labels stay.

        Args:
            video: The video.
            path: The file or directory of frames, under any name.
            move: Whether to move it into the project, as if it were an upload.

        Returns:
            The updated video.

        Raises:
            AnnotatorError: `path` has other content. Add a re-encoded video as a new one.
        """
        return video_files.relink_video(self.context, video, resolve_path(path), move=move)

    def find_moved(self, path: AnyPath, progress: Progress | None = None) -> list[Video]:
        """Relink all missing or changed videos that are found at or under a path.

        Args:
            path: A video under any name, or a directory, which is searched by the videos' names.
            progress: Replaces the project's progress callback for this call.

        Returns:
            The relinked videos.

        Raises:
            AnnotatorError: `path` does not exist.
        """
        progress = progress or self.context.progress
        return video_files.relink_moved_videos(self.context, resolve_path(path), progress)

    # Keyframes

    def add_track(
        self,
        video: Video,
        frame: int,
        category: str,
        *,
        click: Sequence[float] | None = None,
        box: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
        stroke: Stroke | None = None,
        boxes_only: bool = False,
    ) -> Track:
        """Start a track from exactly one of a click, a box, a mask and a stroke.

        Args:
            video: The video.
            frame: The frame of the track's first keyframe.
            category: The object's name, which also guides a click. Names that differ only in case
                or spacing are one category.
            click: A point `(x, y)` on the object.
            box: A box `(x0, y0, x1, y1)` around the object.
            mask: Booleans or integers of shape (height, width), stored pixel for pixel.
            stroke: A polygon or a brush stroke.
            boxes_only: Whether the track keeps boxes alone, with no masks.

        Returns:
            The new track.

        Raises:
            AnnotatorError: The input is invalid, the model finds no object there, or the category
                list is locked and lacks `category`.
        """
        prompt_input = PromptInput(click=click, box=box, mask=mask, stroke=stroke)
        return keyframes.add_track(
            self.context, video, frame, category, prompt_input, has_masks=not boxes_only
        )

    def correct(
        self,
        track: Track,
        frame: int,
        *,
        click: Sequence[float] | None = None,
        exclude: Sequence[float] | None = None,
        box: Sequence[float] | None = None,
        mask: ArrayLike | None = None,
        stroke: Stroke | None = None,
        wait: bool = True,
    ) -> None:
        """Make a keyframe from exactly one input, and track again outward from it.

        Only frames that are already tracked change. In each direction, tracking stops at the next
        keyframe or accepted shape, or once ten frames in a row match the stored shapes. On an
        interpolated track, the boxes are interpolated again instead.

        Args:
            track: The track.
            frame: The frame of the keyframe.
            click: A point `(x, y)` to include in the object.
            exclude: A point `(x, y)` to exclude from it.
            box: A box `(x0, y0, x1, y1)` that replaces the shape.
            mask: Booleans or integers of shape (height, width) that replace the shape.
            stroke: A polygon or a brush stroke that edits the mask.
            wait: Whether to track now. If false, the job is only queued: see `run_queue`.

        Raises:
            AnnotatorError: The input is invalid, the model finds no object there, or `stroke` is
                given for a track of boxes.
        """
        prompt_input = PromptInput(click=click, exclude=exclude, box=box, mask=mask, stroke=stroke)
        keyframes.correct_track(self.context, track, frame, prompt_input, wait=wait)

    def next_reading(self, track: Track, frame: int, *, wait: bool = True) -> None:
        """Replace a keyframe by the next mask that its click or box may mean, as a correction.

        After the last candidate comes the first again.

        Args:
            track: The track.
            frame: The frame of the keyframe.
            wait: Whether to track now. If false, the job is only queued: see `run_queue`.

        Raises:
            AnnotatorError: The shape on `frame` has no other candidate.
        """
        keyframes.select_next_candidate(self.context, track, frame, wait=wait)

    def set_keyframe(self, track: Track, frame: int, is_keyframe: bool = True) -> None:
        """Make an existing shape a keyframe, which no model changes, or release it.

        Args:
            track: The track.
            frame: The frame of the shape.
            is_keyframe: False releases the keyframe to tracking or interpolation.

        Raises:
            AnnotatorError: The track has no shape on `frame`.
        """
        keyframes.set_keyframe(self.context, track, frame, is_keyframe=is_keyframe)

    # The click model

    def load_click_models(self) -> None:
        """Load the click models now instead of at first use.

        Raises:
            AnnotatorError: Their weights cannot be downloaded or read.
        """
        suggestions.load_click_models(self.context)

    def prepare_click(self, video: Video, frame: int) -> None:
        """Run the image encoder and the detectors on a frame, ahead of a click on it.

        The work pauses for clicks, and stops when anyone prepares another frame. The last 8 frames
        are kept.

        Args:
            video: The video.
            frame: The frame.
        """
        suggestions.prepare_click(self.context, video, frame)

    def preview_click(
        self, video: Video, frame: int, click: Sequence[float], category: str = ""
    ) -> Rle | None:
        """Predict the mask that a click would give, without storing it.

        A later click on the same pixel reuses the result.

        Args:
            video: The video.
            frame: A frame that `prepare_click` has prepared.
            click: The point `(x, y)`.
            category: The object's name, which guides the click.

        Returns:
            The mask; or None, at once, if the frame is not prepared or the model is busy.

        Raises:
            AnnotatorError: `click` is outside the frame.
        """
        return suggestions.preview_click(self.context, video, frame, click, category)

    def find_all(self, video: Video, frame: int, category: str) -> list[Proposal]:
        """Propose every instance of a category on a frame, without storing anything.

        Args:
            video: The video.
            frame: The frame.
            category: What to look for.

        Returns:
            Up to 100 proposals with `.box`, `.rle` and `.score`, by descending score. A proposal
            whose IoU with a shape on the frame is 0.5 or more is left out.

        Raises:
            AnnotatorError: `category` is empty.
        """
        return suggestions.propose_objects(self.context, video, frame, category)

    # Tracking

    def propagate(
        self,
        tracks: Track | Iterable[Track],
        *,
        tracker: str = "sam2",
        quality: str | None = None,
        frames: range | None = None,
        again: bool = False,
        wait: bool = True,
    ) -> list[Job]:
        """Track forward and backward from the keyframes.

        An unfinished track is finished. A finished track, or one given other settings or `again`,
        is tracked again. Keyframes and accepted shapes never change.

        Args:
            tracks: One track or several, of any videos.
            tracker: "sam2", or an MCITrack size such as "mcitrack-b224".
            quality: "fast", "balanced" or "best"; None for the default of the device.
            frames: The frames to track.
            again: Whether to track again the frames that an unfinished track has already.
            wait: Whether to track now. If false, the jobs are only queued: see `run_queue`.

        Returns:
            One job for each video that has frames to track.

        Raises:
            AnnotatorError: The tracker or quality is unknown, its weights are missing, or a track
                has no shape to track `frames` from.
        """
        return job_requests.propagate_tracks(
            self.context,
            tracks,
            tracker=tracker,
            quality=quality,
            frames=frames,
            again=again,
            wait=wait,
        )

    def load_tracker(self, tracker: str = "sam2", quality: str | None = None) -> None:
        """Load a tracker now instead of at first use.

        Args:
            tracker: As for `propagate`.
            quality: As for `propagate`.

        Raises:
            AnnotatorError: The tracker or quality is unknown, or its weights are missing.
        """
        job_requests.load_tracker(self.context, tracker, quality)

    def jobs(self, video: Video | None = None) -> list[Job]:
        """List the jobs that have work left, failed ones included.

        Args:
            video: Restricts the list to this video.

        Returns:
            The jobs, in the order in which they will run.
        """
        return job_requests.list_jobs(self.context, video)

    def cancel(self, job: Job) -> None:
        """Stop a job, keeping what it has tracked. `propagate` continues from there.

        Args:
            job: The job.
        """
        job_requests.cancel_job(self.context, job)

    def run_queue(self, *, forever: bool = False) -> None:
        """Run the queued jobs, and retry the failed ones.

        Jobs queued with `wait=False` or by `redo` wait for this, `annotator work` or the server.

        Args:
            forever: Whether to wait for new jobs until the project is closed, instead of returning
                once the queue is empty.

        Raises:
            AnnotatorError: The database or the cluster cannot be used, and `forever` is false.
        """
        job_requests.run_queue(self.context, forever=forever)

    def interpolate(self, track: Track, frames: range | None = None) -> None:
        """Fill a track of boxes linearly between its keyframes, with no model.

        The boxes then follow later keyframes too. Accepted shapes and marked absences stay, and
        the frames around them are filled.

        Args:
            track: A track of boxes.
            frames: The frames to fill.

        Raises:
            AnnotatorError: The track has masks, or no frame to fill lies between two visible
                keyframes.
        """
        interpolation.interpolate_track(self.context, track, frames)

    def boxes_to_masks(
        self, tracks: Track | Iterable[Track], *, progress: Progress | None = None
    ) -> None:
        """Give every box of some tracks a mask, as one undo step for each video.

        Args:
            tracks: One track or several. Those that have masks already are skipped.
            progress: Replaces the project's progress callback for this call.

        Raises:
            AnnotatorError: A track is being tracked, or all the tracks of a video have masks.
        """
        track_edits.convert_boxes_to_masks(self.context, tracks, progress or self.context.progress)

    # Ranges of frames

    def accept(self, track: Track, frames: range | None = None, accepted: bool = True) -> None:
        """Accept shapes as correct, so that no model changes them. A lost frame becomes absent.

        Args:
            track: The track.
            frames: The frames.
            accepted: False withdraws the acceptance.

        Raises:
            AnnotatorError: The track has no shape on `frames`.
        """
        ranges.accept_shapes(self.context, track, frames, accepted=accepted)

    def erase(self, track: Track, frames: range) -> None:
        """Delete shapes, keyframes included, which leaves their frames untracked.

        Args:
            track: The track, which stays even with no shape left.
            frames: The frames.

        Raises:
            AnnotatorError: The track has no shape on `frames`.
        """
        ranges.erase_shapes(self.context, track, frames)

    def mark_absent(
        self, track: Track, frame: int | range, *, onward: bool = False, occluded: bool = False
    ) -> None:
        """Mark an object as absent, so that it has no box or mask there.

        Args:
            track: The track.
            frame: A frame or a range of frames.
            onward: Whether the absence extends up to the track's next visible keyframe.
            occluded: Whether the object is fully occluded rather than out of view.
        """
        ranges.mark_absent(self.context, track, frame, onward=onward, occluded=occluded)

    def mark_partly_occluded(self, track: Track, frames: range, occluded: bool = True) -> None:
        """Mark visible shapes as partly occluded. Their boxes and masks stay.

        Args:
            track: The track.
            frames: The frames.
            occluded: False marks them as fully visible again.

        Raises:
            AnnotatorError: The track has no shape on `frames`.
        """
        ranges.mark_partly_occluded(self.context, track, frames, occluded=occluded)

    def mark_complete(
        self, video: Video, frames: range | None = None, complete: bool = True
    ) -> None:
        """Mark frames as fully labelled, so that those without objects export as negatives.

        Args:
            video: The video.
            frames: The frames.
            complete: False removes the mark.

        Raises:
            AnnotatorError: On some of `frames` a track is lost, or has a gap that absences do not
                enclose.
        """
        ranges.mark_complete(self.context, video, frames, complete=complete)

    # Tracks

    def split(self, track: Track, frame: int) -> Track:
        """Split a track in two. Each part is absent on the other's frames.

        Tracking a part does not continue into those frames. Merging the parts restores the track.

        Args:
            track: The track, which keeps its shapes before `frame`.
            frame: The first frame of the new track.

        Returns:
            The new track.

        Raises:
            AnnotatorError: The track is being tracked, or is not visible on both sides of `frame`.
        """
        return split_merge.split_track(self.context, track, frame)

    def merge(self, track: Track, other: Track, frame: int = 0) -> None:
        """Merge one track into another.

        On each frame a visible shape wins over an absence, and a person's shape over a model's.
        An absence ends where the other track shows the object. In a gap between the two tracks,
        absences that come from an import or a split are dropped.

        Args:
            track: The track that stays.
            other: A track of the same video, which is deleted.
            frame: The frame from which `other` wins a tie.

        Raises:
            AnnotatorError: The tracks are the same, of different videos, or being tracked; only one
                has masks; or on some frame a person has labelled them in different places.
        """
        split_merge.merge_tracks(self.context, track, other, frame)

    def swap(self, track: Track, other: Track, frame: int) -> None:
        """Exchange the shapes of two tracks from a frame on.

        Args:
            track: One track.
            other: Another track of the same video.
            frame: The first frame to exchange.

        Raises:
            AnnotatorError: The tracks are the same, of different videos, or being tracked; or only
                one has masks.
        """
        split_merge.swap_tracks(self.context, track, other, frame)

    def rename(self, track: Track, category: str) -> Track:
        """Change the category of a track.

        A track that is only one unnamed click so far gets the mask that the new name selects.

        Args:
            track: The track.
            category: The new category.

        Returns:
            The updated track.

        Raises:
            AnnotatorError: `category` is invalid, or the category list is locked and lacks it.
        """
        return track_edits.rename_track(self.context, track, category)

    def describe(self, track: Track, description: str) -> Track:
        """Set the description of a track, which LaSOT exports as `nlp.txt`.

        Args:
            track: The track.
            description: Up to 2,000 characters, stored as one line.

        Returns:
            The updated track.

        Raises:
            AnnotatorError: `description` is too long or has control characters.
        """
        return track_edits.set_description(self.context, track, description)

    def set_attribute(
        self, track: Track, name: str, value: AttributeValue | None, frames: range | None = None
    ) -> Track:
        """Set an attribute of a track, or of its shapes.

        Args:
            track: The track.
            name: The attribute's name, in any case.
            value: A string, a number or a boolean. None removes the attribute.
            frames: The frames whose shapes get the attribute; None for the track itself.

        Returns:
            The updated track.

        Raises:
            AnnotatorError: `value` or `frames` does not suit the category's `AttributeSpec`, the
                category list is locked and lacks `name`, or the track has no shape on `frames`.
        """
        return track_edits.set_attribute(self.context, track, name, value, frames)

    def lock(self, track: Track, locked: bool = True) -> Track:
        """Lock a track against edits and tracking.

        Args:
            track: The track.
            locked: False unlocks it.

        Returns:
            The updated track.
        """
        return track_edits.lock_track(self.context, track, locked=locked)

    def delete(self, track: Track) -> None:
        """Delete a track with its shapes. `undo` restores it.

        Args:
            track: The track.
        """
        track_edits.delete_track(self.context, track)

    # Categories

    def categories(self) -> list[str]:
        """List the project's categories.

        Returns:
            The names on the category list, in order, followed by any others that tracks have.
        """
        category_list = category_edits.get_category_list(self.context)
        return [category.name for category in category_list.categories]

    def get_category(self, name: str) -> Category:
        """Return a category, with its colour, attributes and dataset ids.

        Args:
            name: The category's name, in any case.

        Returns:
            The category.

        Raises:
            AnnotatorError: There is no category `name`.
        """
        return category_edits.get_category(self.context, name)

    def define_category(
        self,
        name: str,
        *,
        colour: str | None = None,
        attributes: Sequence[AttributeSpec] | None = None,
        video: Video | None = None,
    ) -> None:
        """Add a category, or change its colour or attributes. Existing attribute values stay.

        An attribute that keeps its name and type keeps a `default` or `bounds` that is left unset.

        Args:
            name: The category's name.
            colour: A colour written `#rrggbb`; None keeps the current one.
            attributes: Up to 50 `AttributeSpec(name, type, choices, per_frame)`; None keeps the
                current ones.
            video: A video from whose history this step can also be undone.

        Raises:
            AnnotatorError: A value is invalid, the category is new and the list is locked, or a
                stored value would no longer suit its attribute's type or choices.
        """
        category_edits.define_category(self.context, CategoryEntry(name, colour, attributes), video)

    def load_categories(self, file: AnyPath | bytes, *, video: Video | None = None) -> int:
        """Add the categories of a file, all or none.

        An existing category keeps its attributes and choices, and gains those of the file.

        Args:
            file: The path or content of up to 4 MiB of UTF-8 text with up to 5,000 categories: one
                name to a line, CSV with a `name` column, CVAT's labels as JSON, COCO's
                `categories` or YOLO's `data.yaml`.
            video: A video from whose history this step can also be undone.

        Returns:
            The number of categories in the file.

        Raises:
            AnnotatorError: The file cannot be read or parsed, a category is new and the list is
                locked, or an attribute has another type or scope than the existing one.
        """
        return category_edits.load_categories(self.context, file, video)

    def rename_category(self, name: str, new_name: str, *, video: Video | None = None) -> None:
        """Rename a category in every video.

        Args:
            name: The category's name.
            new_name: Its new name. The name of another category merges it into that one, which
                gets the attributes and choices of both.
            video: A video from whose history this step can also be undone.

        Raises:
            AnnotatorError: There is no category `name`, `new_name` is new and the list is
                locked, or the two categories give one attribute different types or scopes.
        """
        category_edits.rename_category(self.context, name, new_name, video)

    def rename_choice(
        self,
        category: str,
        attribute: str,
        choice: str,
        new_choice: str,
        *,
        video: Video | None = None,
    ) -> None:
        """Rename a choice of an attribute, and every stored value that has it.

        Args:
            category: The category's name.
            attribute: The name of one of its attributes of type "choice".
            choice: The choice to rename.
            new_choice: Its new text. The text of another choice merges it into that one.
            video: A video from whose history this step can also be undone.

        Raises:
            AnnotatorError: There is no such choice, or a track whose shapes have it is being
                tracked.
        """
        category_edits.rename_choice(self.context, category, attribute, (choice, new_choice), video)

    def remove_category(self, name: str, *, video: Video | None = None) -> None:
        """Remove a category from the list.

        Args:
            name: The category's name.
            video: A video from whose history this step can also be undone.

        Raises:
            AnnotatorError: There is no such category, a track has it, or the list is locked.
        """
        category_edits.remove_category(self.context, name, video)

    def lock_categories(self, locked: bool = True, *, video: Video | None = None) -> None:
        """Lock the category list, so that other categories and attributes are rejected.

        Args:
            locked: False unlocks it.
            video: A video from whose history this step can also be undone.
        """
        category_edits.lock_categories(self.context, video, locked=locked)

    # History

    def undo(self, video: Video | None) -> str | None:
        """Undo this author's last step. A correction and its tracking are one step.

        Args:
            video: The video; None for the project's own steps, such as those on categories.

        Returns:
            The step's label, or None if there is no step to undo.

        Raises:
            AnnotatorError: Later work depends on the step, or its video is closed to the author.
        """
        return history.undo_operation(self.context, video)

    def redo(self, video: Video | None) -> str | None:
        """Redo this author's last undone step. Its unfinished tracking is queued again.

        Args:
            video: The video; None for the project's own steps, such as those on categories.

        Returns:
            The step's label, or None if there is no step to redo.

        Raises:
            AnnotatorError: The step conflicts with later work, or its video is closed to the
                author.
        """
        return history.redo_operation(self.context, video)

    def history(self, video: Video, limit: int = 100) -> list[HistoryEntry]:
        """List every author's steps in a video.

        Args:
            video: The video.
            limit: The maximum number of steps, from 0 to 100,000.

        Returns:
            The steps, newest first, each with `.label`, `.author` and `.created_at`.

        Raises:
            AnnotatorError: `limit` is out of range.
        """
        return history.list_history(self.context, video, limit)

    def last_step(self, track: Track, frame: int) -> HistoryEntry | None:
        """Find the edit or tracking job that last changed a track on a frame.

        Args:
            track: The track.
            frame: The frame.

        Returns:
            The step, with `.label`, `.author` and `.created_at`; or None if there is none.
        """
        return history.find_last_operation(self.context, track, frame)

    # Reading labels

    def tracks(self, video: Video) -> list[Track]:
        """List the tracks of a video.

        Args:
            video: The video.

        Returns:
            The tracks, oldest first.
        """
        return labels.list_tracks(self.context, video)

    def shapes(self, track: Track, frames: range | None = None) -> Mapping[int, Shape]:
        """Read the shapes of a track.

        Args:
            track: The track.
            frames: The frames. The range may have a step, and may extend past the video's end.

        Returns:
            The shapes by frame. An untracked frame has no entry; where the object is absent, the
            shape's `box` and `mask` are None.

        Raises:
            AnnotatorError: The track is deleted, or `frames` has a negative start or step.
        """
        return labels.get_track_shapes(self.context, track, frames)

    def shape(self, track: Track, frame: int) -> Shape | None:
        """Read one shape.

        Args:
            track: The track.
            frame: The frame.

        Returns:
            The shape, or None if the frame is untracked or outside the video.
        """
        return labels.get_shape(self.context, track, frame)

    def complete_ranges(self, video: Video) -> list[range]:
        """List the frames of a video that are marked complete.

        Args:
            video: The video.

        Returns:
            The ranges, in order.
        """
        return labels.list_complete_ranges(self.context, video)

    def doubtful_stretches(self, track: Track) -> Sequence[range]:
        """List the frames on which the tracker was uncertain of a track or lost it.

        A predicted shape with a confidence below 0.75 counts until a person accepts or corrects it.

        Args:
            track: The track.

        Returns:
            The ranges, in order. Those at most five frames apart are joined.
        """
        return queries.list_low_confidence_ranges(self.context, track)

    def next_doubt(
        self, video: Video, frame: int = 0, track: Track | None = None, *, backward: bool = False
    ) -> LowConfidenceRange | None:
        """Find the next of the `doubtful_stretches` of a video's unlocked tracks, cyclically.

        Args:
            video: The video.
            frame: The frame of `track` after which to search.
            track: The track to search first. With None, the search starts at the beginning of the
                first track.
            backward: Whether to search toward earlier frames and tracks.

        Returns:
            The range, with `.track`, `.frames` and the `.frame` on which a correction should help
            most; or None if there is none.
        """
        return queries.find_next_low_confidence_range(
            self.context, video, frame, track, backward=backward
        )

    def frame_to_correct(self, track: Track) -> int | None:
        """Find the frame on which one correction should help a track most.

        Args:
            track: The track.

        Returns:
            The frame, or None if no predicted shape is left to check.
        """
        return queries.find_frame_to_correct(self.context, track)

    def changed_frames(self, track: Track) -> Sequence[range]:
        """List the frames whose shapes the last correction of a track moved.

        Args:
            track: The track.

        Returns:
            The ranges, in order; none if the track's last job did not follow a correction.
        """
        return queries.list_changed_ranges(self.context, track)

    # Review by a team

    def assignments(self, video: Video | None = None) -> dict[int, Assignment]:
        """Read who each video is assigned to, and the status of its review.

        Args:
            video: Restricts the result to this video.

        Returns:
            The assignments, with `.assignee` and `.status`, by video id. A video that has none is
            open to everyone.
        """
        return workflow.get_assignments(self.context, video)

    def assign(self, videos: Iterable[Video], name: str | None) -> None:
        """Assign videos to an account.

        Args:
            videos: The videos.
            name: The account's name; None unassigns them.

        Raises:
            AnnotatorError: The author is not a reviewer, or there is no such account.
        """
        workflow.assign_videos(self.context, videos, name)

    def submit(self, video: Video) -> None:
        """Submit a video for review, which closes it to annotators and cancels its failed jobs.

        Args:
            video: The video. If it is unassigned, it is assigned to the author.

        Raises:
            AnnotatorError: The author may not edit the video, it is already submitted or approved,
                or it is being tracked.
        """
        workflow.submit_video(self.context, video)

    def approve(self, video: Video) -> None:
        """Approve a submitted video, which closes it to everyone and cancels its failed jobs.

        Args:
            video: The video.

        Raises:
            AnnotatorError: The author is not a reviewer, the video is not submitted, or it is being
                tracked.
        """
        workflow.approve_video(self.context, video)

    def send_back(self, video: Video) -> None:
        """Return a submitted or approved video to its annotator.

        Args:
            video: The video.

        Raises:
            AnnotatorError: The author is not a reviewer, the video is neither submitted nor
                approved, or it has no unresolved comment.
        """
        workflow.reject_video(self.context, video)

    def comments(self, video: Video) -> list[Comment]:
        """List the comments on a video.

        Args:
            video: The video.

        Returns:
            The comments by frame, each with `.id`, `.frame`, `.author`, `.text` and `.resolved`.
        """
        return workflow.list_comments(self.context, video)

    def add_comment(self, video: Video, frame: int, text: str) -> Comment:
        """Comment on a frame.

        Args:
            video: The video.
            frame: The frame.
            text: Up to 2,000 characters, stored as one line.

        Returns:
            The comment.

        Raises:
            AnnotatorError: `text` is empty or too long.
        """
        return workflow.add_comment(self.context, video, frame, text)

    def resolve_comment(self, video: Video, comment_id: int, resolved: bool = True) -> None:
        """Mark a comment as resolved.

        Args:
            video: The video.
            comment_id: The comment's `id`.
            resolved: False reopens it.

        Raises:
            AnnotatorError: The author may not edit the video, or it has no such comment.
        """
        workflow.set_comment_resolved(self.context, video, comment_id, resolved=resolved)

    # Datasets and backups

    def export(
        self,
        format: str,
        out: AnyPath,
        *,
        videos: Iterable[Video] | Video | None = None,
        categories: Collection[str] | None = None,
        others_as_background: bool = False,
        step: int = 1,
        accepted_only: bool = False,
        complete_only: bool = False,
        pictures: bool = True,
        polygons: bool = False,
        split: Sequence[float] | None = None,
        groups: Mapping[str, Iterable[Video | str] | Video] | None = None,
        progress: Progress | None = None,
    ) -> ExportSummary:
        """Write a dataset from the labels as they stand when the export starts.

        Args:
            format: "coco", "cvat", "youtube-vis", "davis", "yolo", "yolo-seg", "mot", "lasot",
                "got10k", "csv", "mp4" or "archive".
            out: The output directory: missing, empty, or an earlier export, which is replaced. A
                failed export leaves it as it was. For an archive it may be a `.zip` path.
            videos: One video or several; None for all.
            categories: The categories to export; None for all.
            others_as_background: Whether to keep frames that show the other categories.
            step: Exports frames 0, `step`, 2 * `step` and so on.
            accepted_only: Whether to export only keyframes and accepted shapes.
            complete_only: Whether to export only frames that are marked complete.
            pictures: Whether to write the frames too, rather than the labels alone.
            polygons: Whether COCO gets polygons instead of RLE.
            split: The ratios of train, validation and optionally test, such as `(80, 10, 10)`. Each
                video stays whole, in a split drawn from a hash of its name.
            groups: Videos that stay in one split, by the group's name. Members are videos or name
                patterns, as in `{"monday": ["cam1-*"]}`.
            progress: Replaces the project's progress callback for this call.

        Returns:
            A summary. Its `text` says what was written, what was left out and what the format
            cannot hold.

        Raises:
            AnnotatorError: An option is invalid, there is nothing to export, or `out` holds files
                that no export wrote or one of the project's videos.
        """
        options = ExportOptions(
            categories=[categories] if isinstance(categories, str) else categories,
            others_as_background=others_as_background,
            step=step,
            accepted_only=accepted_only,
            complete_only=complete_only,
            pictures=pictures,
            polygons=polygons,
            split=split,
            groups=exporter.resolve_groups(self.context, groups or {}),
        )
        progress = progress or self.context.progress
        return exporter.export_labels(self.context, format, out, videos, options, progress)

    def import_labels(
        self,
        path: AnyPath,
        format: str | None = None,
        *,
        video: Video | None = None,
        category: str | None = None,
        first_frame: int | None = None,
        predictions: bool | None = None,
        again: bool = False,
        within: AnyPath | None = None,
        progress: Progress | None = None,
    ) -> ImportSummary:
        """Add the objects of a dataset, all or none, as one undo step.

        Videos that the dataset holds and the project lacks are added. Undo withdraws those
        that nobody has worked on.

        Args:
            path: A directory, which is searched six levels down, a file of labels or a ZIP file.
            format: The format's name, as for `export`; None to detect it.
            video: The video that the labels belong to. Other videos' labels are left out.
            category: The category of objects that the dataset does not name.
            first_frame: The number that file names, MOT's rows or COCO's `frame_id` give to the
                first frame.
            predictions: Whether the labels are a model's output: unaccepted, replaceable by
                tracking and unknown in their gaps. With None, those that have scores are.
            again: Add objects even if the project has them already.
            within: A directory outside which nothing is read. Images and settings are otherwise
                also looked for beside `path`.
            progress: Replaces the project's progress callback for this call.

        Returns:
            A summary. Its `text` says what was read and what was left out.

        Raises:
            AnnotatorError: The format is unknown or ambiguous, a file is invalid (the message gives
                its name and line), it is ambiguous which video or frame the labels are of, they
                have been imported already, or a video is closed to the author.
        """
        options = ImportOptions(
            video=video and self.context.resolve_video(video),
            category=category,
            first_frame=first_frame,
            predictions=predictions,
            again=again,
            within=resolve_path(within) if within else None,
        )
        progress = progress or self.context.progress
        return importer.import_labels(self.context, resolve_path(path), format, options, progress)

    def recognise_labels(self, path: AnyPath, within: AnyPath | None = None) -> list[str]:
        """Detect the format of a dataset.

        Args:
            path: A directory or a file of labels.
            within: A directory outside which nothing is read.

        Returns:
            The names of the formats that it may be in.
        """
        root = resolve_path(within) if within else None
        return importer.detect_label_formats(resolve_path(path), root)

    def backup(self, out: AnyPath) -> list[Video]:
        """Copy the project to a new project directory on SQLite, while people go on working.

        The copy holds the labels, history, jobs and accounts as of one moment, and the uploads.

        Args:
            out: A missing or empty directory.

        Returns:
            The videos whose files the copy does not hold: those outside the project, or missing.

        Raises:
            AnnotatorError: `out` is not empty or cannot be written.
        """
        return backup.write_backup(self.context, resolve_path(out))

    def move_to(self, database: str) -> None:
        """Move the labels, history, jobs and accounts to another database.

        Nobody can write meanwhile. The old database then rejects edits: open the project again.

        Args:
            database: The URL of an empty PostgreSQL database, or "sqlite".

        Raises:
            AnnotatorError: The database cannot be used, or holds a project already.
        """
        backup.move_project(self.context, database)
