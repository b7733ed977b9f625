"""A load test: twenty annotators on a project of a million shapes, through a server on loopback.

Each one is signed in, follows the event stream, and sends the requests that the page would. Jobs
run normally, but with a fake tracker.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import httpx
import numpy as np
import psutil

from annotator import Project, Shape
from annotator.inference.engine import SubprocessEngine
from annotator.review.queries import get_video_progress
from annotator.storage.db import operations, shapes
from annotator.storage.masks import Rle
from annotator.storage.records import Origin, Visibility
from annotator.team.accounts import add_account, issue_token, list_accounts
from tests.support.clips import repeat_video, write_video
from tests.support.fake_models import FakeModelLoader
from tests.support.postgres import PostgresServer
from tests.support.server import FAKE_MODELS_COMMAND, Server, wait_until

VIDEO_COUNT, TRACKS_PER_VIDEO, FRAME_COUNT = 20, 10, 5000
WIDTH, HEIGHT, FPS = 854, 480, 25
SHAPE_CHUNK_FRAME_COUNT = 8  # The page requests shapes in chunks of this size.
ACCEPTED_FRAME_COUNT = 50
WARM_UP_SECONDS = 5  # While everyone opens a video, errors are counted but latencies are not.
EDIT_PROBABILITY = 0.25  # The other actions seek to a random frame.
EDIT_WEIGHTS = {"correct": 0.5, "accept": 0.35, "undo": 0.15}


def get_mask_center(track_id):
    """Return the (x, y) center of a track's mask."""
    return 150 + 60 * (track_id % TRACKS_PER_VIDEO), HEIGHT // 2


def make_mask(track_id):
    """Return a track's mask, whose RLE has about 1,400 bytes, like the average mask in DAVIS."""
    angles = np.linspace(0, 2 * np.pi, 360)
    radii = 120 + 26 * np.sin(12 * angles)
    polygon = np.int32(get_mask_center(track_id) + (radii * (np.cos(angles), np.sin(angles))).T)
    return cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [polygon], 1) > 0


def write_gray_video(path, gray_level):
    """Write `FRAME_COUNT` uniform frames by repeating one encoded second."""
    frame = np.full((HEIGHT, WIDTH, 3), gray_level, np.uint8)
    one_second_path = write_video(path.with_name("second.mp4"), [frame] * FPS)
    return repeat_video(one_second_path, path, FRAME_COUNT // FPS)


def add_full_length_track(project, video, category, mask):
    """Add a track with a keyframe on frame 0 and a model's shape on every later frame."""
    track = project.add_track(video, 0, category, mask=mask)
    rle = Rle.encode(mask)
    box = rle.box
    tracked_shapes = [
        Shape(track.id, frame, box, rle, Visibility.VISIBLE, Origin.MODEL, 0.9, direction=1)
        for frame in range(1, FRAME_COUNT)
    ]
    with project.context.database.write() as connection:
        operation = operations.begin_operation(connection, video.id, "local", "Track")
        shapes.write_shapes(connection, operation, video, tracked_shapes)
        operations.activate_operation(connection, operation)


def build_project(directory):
    """Create the project, including its timeline cache."""
    with Project.open(directory, database="sqlite") as project:
        for index in range(VIDEO_COUNT):
            video = project.add_video(write_gray_video(directory / f"{index}.mp4", 10 * index))
            for track_number in range(1, TRACKS_PER_VIDEO + 1):
                add_full_length_track(
                    project, video, f"kind {track_number}", make_mask(track_number)
                )
        get_video_progress(project.context)


class SimulatedAnnotator:
    """A client that edits one video. It records latencies by request type, and error responses."""

    def __init__(self, http, video_id, seed, latencies, error_counts):
        self._http = http
        self._video_id = video_id
        self._latencies = latencies
        self._error_counts = error_counts
        self._rng = random.Random(seed)
        self._seen_change_id = None
        self._track_ids = []
        self._selected_track_id = None
        self._frame = 0
        self._needs_sync = asyncio.Event()
        self._is_progress_stale = False

    async def run_session(self, seconds, mean_pause_seconds, *, fetch_images):
        """Perform random actions for `seconds`, while following the event stream."""
        await self._sync_state()
        tasks = [
            asyncio.create_task(self._listen_for_events()),
            asyncio.create_task(self._sync_when_notified()),
        ]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    await asyncio.sleep(self._rng.uniform(0, 2 * mean_pause_seconds))
                    if self._rng.random() < EDIT_PROBABILITY:
                        await self._make_random_edit()
                    else:
                        await self._seek_to_random_frame(fetch_image=fetch_images)
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def _send_request(self, request_type, path, body=None):
        start_time = time.perf_counter()
        change_id = self._seen_change_id
        headers = {} if change_id is None else {"X-Seen-Change": str(change_id)}
        method = "GET" if body is None else "POST"
        response = await self._http.request(method, f"api/{path}", json=body, headers=headers)
        self._latencies[request_type].append(time.perf_counter() - start_time)
        if response.is_error:
            self._error_counts[response.text] += 1
        return response

    async def _load_shapes(self):
        start = self._frame - self._frame % SHAPE_CHUNK_FRAME_COUNT
        query = f"start={start}&count={SHAPE_CHUNK_FRAME_COUNT}"
        await self._send_request("load", f"videos/{self._video_id}/shapes?{query}")

    async def _sync_state(self):
        query = "" if self._seen_change_id is None else f"?after={self._seen_change_id}"
        state = (await self._send_request("sync", f"videos/{self._video_id}/sync{query}")).json()
        self._seen_change_id = state["change"]
        self._track_ids = [track["id"] for track in state["tracks"]]
        changes = state["changed"]
        if any(change["start"] <= self._frame < change["stop"] for change in changes):
            await self._load_shapes()
        if any(change["track"] == self._selected_track_id for change in changes):
            await self._send_request("timeline", f"tracks/{self._selected_track_id}/timeline")
        self._is_progress_stale |= bool(changes)
        if self._is_progress_stale and not state["jobs"]:
            self._is_progress_stale = False
            await self._send_request("video progress", f"videos/{self._video_id}/standing")

    async def _listen_for_events(self):
        async with self._http.stream("GET", "api/events") as stream:
            async for line in stream.aiter_lines():
                if line.startswith("data:"):
                    changed_video_ids = json.loads(line.removeprefix("data:"))["videos"]
                    if changed_video_ids is None or self._video_id in changed_video_ids:
                        self._needs_sync.set()

    async def _sync_when_notified(self):
        while await self._needs_sync.wait():
            self._needs_sync.clear()
            await self._sync_state()

    async def _make_random_edit(self):
        track_id = self._selected_track_id = self._rng.choice(self._track_ids)
        (edit_type,) = self._rng.choices(list(EDIT_WEIGHTS), list(EDIT_WEIGHTS.values()))
        if edit_type == "correct":
            x, y = get_mask_center(track_id)
            path = f"tracks/{track_id}/frames/{self._frame}/correct"
            body = {"stroke": {"points": [(x, y - 125), (x + 8, y - 122)], "radius": 6}}
        elif edit_type == "accept":
            path = f"tracks/{track_id}/accept"
            body = {"start": self._frame, "stop": self._frame + ACCEPTED_FRAME_COUNT}
        else:
            path, body = f"videos/{self._video_id}/undo", {}
        await self._send_request("edit", path, body)
        self._needs_sync.set()

    async def _seek_to_random_frame(self, *, fetch_image):
        self._frame = self._rng.randrange(FRAME_COUNT)
        image_path = f"videos/{self._video_id}/frames/{self._frame}"
        image_requests = [self._send_request("image", image_path)] if fetch_image else []
        await asyncio.gather(*image_requests, self._load_shapes())


async def simulate_annotators(url, tokens, args):
    """Run one annotator for each of `tokens`, and return the latencies and the error counts."""
    latencies, error_counts = defaultdict(list), Counter()

    async def simulate_annotator(index, token):
        async with httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
            verify=False,  # Plain HTTP needs no CA certificates, which are slow to load.
        ) as http:
            video_id = index % VIDEO_COUNT + 1
            annotator = SimulatedAnnotator(http, video_id, index, latencies, error_counts)
            await asyncio.sleep(index / len(tokens))
            await annotator.run_session(args.seconds, args.pause, fetch_images=args.pictures)

    asyncio.get_running_loop().call_later(WARM_UP_SECONDS, latencies.clear)
    await asyncio.gather(*(simulate_annotator(index, token) for index, token in enumerate(tokens)))
    return latencies, error_counts


def create_tokens(directory, database, annotator_count):
    """Create an admin and `annotator_count` annotators, and return the annotators' API tokens."""
    with Project.open(directory, database=database) as project:
        for index in range(len(list_accounts(project.context)), annotator_count + 1):
            role = "annotator" if index else "admin"
            add_account(project.context, f"person{index}", "a long password", role)
        return [
            issue_token(project.context, f"person{index + 1}") for index in range(annotator_count)
        ]


def measure_server(directory, database, args):
    """Print the server's load and latencies, and return whether every request succeeded."""
    tokens = create_tokens(directory, database, args.annotators)
    with Server(directory, "--database", database, command=FAKE_MODELS_COMMAND) as server:
        server.http.get("sign-in")  # Waits until the server is ready.
        process = psutil.Process(server.process.pid)
        # The model process represents another machine, so it may use only idle CPU time. A high
        # nice value would still let it finish its time slice.
        for thread in wait_until(process.children)[0].threads():
            os.sched_setscheduler(thread.id, os.SCHED_IDLE, os.sched_param(0))
        start_cpu_seconds = sum(process.cpu_times()[:2])
        latencies, error_counts = asyncio.run(simulate_annotators(server.url, tokens, args))
        core_count = (sum(process.cpu_times()[:2]) - start_cpu_seconds) / args.seconds
        print(f"Server: {core_count:.2f} cores, {process.memory_info().rss / 1e6:.0f} MB")
    for request_type, seconds in sorted(latencies.items()):
        median, p95 = np.percentile(seconds, (50, 95)) * 1000
        print(f"{request_type}: {len(seconds)} times, median {median:.0f} ms, p95 {p95:.0f} ms")
    print(f"Errors: {dict(error_counts) or 'none'}")
    return not error_counts


def measure_job_writes(directory, database, seconds):
    """Print the CPU time and the write-lock time that it takes to save one job of ten masks."""

    def start_engine(_model_config, progress):
        return SubprocessEngine(FakeModelLoader(), progress)

    with Project.open(directory, database=database, start_engine=start_engine) as project:
        project.run_queue()
        project.load_tracker()
        (job,) = project.propagate(project.tracks(project.videos()[0]), again=True, wait=False)
        begin_write, lock_seconds = project.context.database.write, []

        @contextmanager
        def begin_timed_write():
            with begin_write() as connection:
                start_time = time.perf_counter()
                yield connection
            lock_seconds.append(time.perf_counter() - start_time)

        project.context.database.write = begin_timed_write
        start_cpu_seconds = time.process_time()
        threading.Timer(seconds, project.cancel, [job]).start()
        project.run_queue()
        cpu_seconds = time.process_time() - start_cpu_seconds
        shape_count = project.context.get_job(job.id).done
    print(
        f"Tracking {shape_count / seconds:.0f} shapes a second: {cpu_seconds / seconds:.3f} cores, "
        f"and the only writer for {sum(lock_seconds) / seconds:.1%} of the time"
    )


def main():
    """Run the benchmark. The exit status is 1 if any request failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="caches the project between runs")
    parser.add_argument("--postgresql", action="store_true", help="start a server and move there")
    parser.add_argument("--annotators", type=int, default=20)
    parser.add_argument("--pause", type=float, default=1, help="mean seconds between actions")
    parser.add_argument("--pictures", action="store_true", help="fetch each frame's image too")
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    if not args.directory.exists():
        build_project(args.directory.resolve())
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory())) / "project"
        shutil.copytree(args.directory, directory)
        database = "sqlite"
        if args.postgresql:
            database = stack.enter_context(PostgresServer(durable=True)).url
            start_time = time.perf_counter()
            with Project.open(directory, database="sqlite") as project:
                project.move_to(database)
            print(f"Moved in {time.perf_counter() - start_time:.0f} s")
        succeeded = measure_server(directory, database, args)
        measure_job_writes(directory, database, args.seconds / 6)
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
