"""A session that calls every HTTP route, and reaches the null and non-null form of its fields."""

import re
import threading

import cv2
import numpy as np

from annotator.storage.masks import Rle
from tests.support.app_client import PASSWORD
from tests.support.scripted_tracker import FRAME_COUNT, make_square_mask, write_clip
from tests.support.seeding import add_model_track
from tests.support.server import wait_until

MOT_ROWS = b"1,1,5,5,4,4,1,1,1\n2,1,6,5,4,4,1,1,1\n"


class ResponseRecorder:
    """Sends requests and keeps each response under a label."""

    def __init__(self, client):
        self.client = client
        self.responses = {}

    def send(self, method, path, body=None, *, case="", **options):
        response = self.client.request(method, f"/api{path}", json=body, **options)
        stable_path = re.sub(r"scratch-\w+|[0-9a-f]{32}", "KEY", path)
        label = f"{method} {stable_path} {case}".strip()
        assert label not in self.responses, label
        self.responses[label] = response
        is_json = response.headers.get("content-type") == "application/json"
        return response.json() if is_json else None

    def get(self, path, **options):
        return self.send("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.send("POST", path, body, **options)

    def delete(self, path, **options):
        return self.send("DELETE", path, **options)

    def wait_for_task(self, path):
        wait_until(lambda: "message" not in self.client.get(f"/api{path}").json())


def call_video_routes(api):
    api.get("/videos", case="initial")
    image = cv2.imencode(".png", np.zeros((32, 32, 3), np.uint16))[1].tobytes()
    api.post("/videos?name=still.png", content=image)
    api.post("/videos/2/rendering/window", {"low": 0, "high": 4095})
    api.post("/videos/2/rendering/reset")
    api.get("/videos/2/rendering")
    api.get("/videos/1/rendering")
    for path in ("", "/thumbnail", "/frames/0", "/drafts/0", "/problem", "/sync", "/standing"):
        api.get(f"/videos/1{path}")
    api.get("/videos/2/doubt?frame=0")
    api.post("/videos/2/propagate", {})
    api.post("/videos/2/undo")
    api.delete("/videos/2")
    api.get("/videos/2")
    api.get("/videos/first")
    api.get("/videos/1/frames/999")
    api.get("/trackers")
    api.get("/events")


def call_category_routes(api):
    attributes = [
        {"name": "size", "type": "choice", "choices": ["S", "L"]},
        {"name": "speed", "type": "number", "per_frame": True},
        {"name": "tame", "type": "checkbox"},
    ]
    api.post("/categories/define", {"name": "dog", "attributes": attributes})
    renaming = {"name": "dog", "attribute": "size", "choice": "L", "to": "XL"}
    api.post("/categories/rename-choice", renaming)
    api.post("/categories/load", content=b"tram\nbus\n")
    api.post("/categories/rename", {"name": "bus", "to": "van"})
    api.post("/categories/remove", {"name": "van"})
    api.post("/categories/lock", {"locked": False})
    api.post("/redo", case="nothing to redo")
    api.post("/undo")
    api.post("/redo")


def call_click_routes(api):
    api.post("/videos/1/frames/0/prepare")
    api.post("/videos/1/frames/0/preview", {"click": [60, 15]})
    api.post("/videos/1/frames/0/find", {"category": "dog"})
    new_track = {"frame": 0, "category": "dog", "click": [60, 15]}
    api.post("/videos/1/tracks", new_track, case="click")
    api.get("/tracks/2/frames/0/prompt")
    api.get("/tracks/2/frames/1/prompt")
    api.post("/tracks/2/frames/0/next-reading")


def call_tracking_routes(api, project):
    api.post("/videos/1/propagate", {"tracks": [2]}, case="cancelled")
    api.get("/videos/1/sync?after=0", case="queued")
    api.post(f"/jobs/{project.jobs()[0].id}/cancel")
    api.post("/videos/1/propagate", {"tracks": [2], "frames": [0, 10]})
    project.run_queue()
    api.post("/tracks/2/frames/5/correct", {"click": [80, 15]})
    project.run_queue()
    api.get("/videos/1/doubt?frame=0")
    api.get("/videos/1/next-keyframe?frame=5&backward=true")
    for track_id in (1, 2):
        for path in ("timeline", "changed", "frame-to-correct", "frames/6/before"):
            api.get(f"/tracks/{track_id}/{path}")
    api.get("/tracks/2/sheet?start=0&count=2")
    api.post("/tracks/1/accept", {"start": 0, "stop": 60})
    api.get("/tracks/1/frame-to-correct", case="accepted")


def call_edit_routes(api):
    new_track = {"frame": 0, "category": "dog", "box": [1, 1, 9.5, 9], "boxesOnly": True}
    api.post("/videos/1/tracks", new_track, case="box")
    api.post("/tracks/3/frames/8/correct", {"box": [11, 1, 19, 9]})
    api.post("/tracks/3/interpolate", {"start": 0, "stop": 9})
    api.post("/tracks/3/frames/4/keyframe", {"on": True})
    api.post("/tracks/3/partly-occluded", {"start": 1, "stop": 2})
    api.post("/tracks/3/absent", {"start": 2, "stop": 3})
    api.post("/tracks/3/erase", {"start": 3, "stop": 4})
    api.post("/tracks/3/attribute", {"name": "size", "value": "S"}, case="text")
    api.post("/tracks/3/attribute", {"name": "tame", "value": True}, case="checkbox")
    speed = {"name": "speed", "value": 3, "frames": {"start": 0, "stop": 1}}
    api.post("/tracks/3/attribute", speed, case="number")
    api.post("/tracks/3/describe", {"description": "a brown dog"})
    api.get("/videos/1/shapes?start=0&count=4")
    api.post("/tracks/3/frames/6/split")
    api.post("/tracks/3/frames/6/swap", {"other": 4})
    api.post("/videos/1/undo")
    api.post("/tracks/3/frames/6/merge", {"other": 4})
    api.post("/videos/1/masks", [3])
    api.post("/videos/1/complete", {"start": 0, "stop": 3})
    api.send("PATCH", "/tracks/2", {"category": "tram"})
    api.post("/tracks/2/lock", {"on": True})
    api.delete("/tracks/1")
    api.post("/videos/1/undo", case="delete")
    api.post("/videos/1/redo")
    api.post("/videos/1/redo", case="nothing to redo")
    api.get("/videos/1/history")


def call_dataset_routes(api, project):
    api.get("/exports/choices")
    url = api.post("/exports", {"format": "coco"})["url"]
    api.get(url.removeprefix("api"))
    upload = f"/uploads/{api.post('/uploads')['upload']}"
    api.post(upload, files={"gt.txt": MOT_ROWS})
    api.post(f"{upload}/recognise")
    api.post(f"{upload}/import", {"video": 1})
    api.delete(upload, case="discarded")
    api.delete(f"/uploads/{api.post('/uploads', case='unused')['upload']}")

    directory = project.context.get_video(1).source.path
    moved_directory = directory.rename(directory.with_name("moved"))
    api.get("/videos/1/problem", case="missing")
    upload = f"/uploads/{api.post('/uploads', case='frames')['upload']}"
    files = {f"clip%2F{path.name}": path.read_bytes() for path in moved_directory.iterdir()}
    api.post(upload, files=files, case="frames")
    api.post(f"{upload}/relink/1")
    api.post("/relink", {"path": str(moved_directory)})


def call_task_routes(api, project, monkeypatch):
    has_started, may_finish = threading.Event(), threading.Event()

    def find_moved(self, path, progress):
        progress("Searching", 0.5 if path == "measured" else None)
        has_started.set()
        may_finish.wait(60)
        progress("Searching", 1)
        return []

    monkeypatch.setattr(type(project), "find_moved", find_moved)
    for case in ("measured", "cancelled"):
        has_started.clear()
        may_finish.clear()
        task = f"/errands/{api.post('/relink?wait=false', {'path': case}, case=case)['errand']}"
        assert has_started.wait(60)
        api.get(task, case=f"{case}, running")
        if case == "cancelled":
            api.delete(task)
        may_finish.set()
        api.wait_for_task(task)
        api.get(task, case=f"{case}, finished")
    task = f"/errands/{api.post('/videos/1/masks?wait=false', [5])['errand']}"
    api.wait_for_task(task)
    api.get(task, case="masks")


def call_team_routes(api):
    api.get("/accounts", case="none")
    api.post("/accounts/add", {"name": "ann", "password": PASSWORD, "role": "admin"})
    api.get("/accounts", case="signed out")
    api.post("/sign-in", {"name": "ann", "password": PASSWORD})
    api.post("/accounts/add", {"name": "bob", "password": PASSWORD, "role": "admin"}, case="bob")
    api.post("/accounts/role", {"name": "bob", "role": "annotator"})
    api.post("/accounts/password", {"name": "bob", "password": PASSWORD, "own": PASSWORD})
    api.post("/accounts/token", {"own": PASSWORD})
    api.post("/accounts/token", {"own": "wrong"}, case="wrong password")
    api.get("/accounts")
    api.post("/assign", {"videos": [1], "name": "bob"})
    api.post("/videos/1/submit")
    api.post("/videos/1/comments", {"frame": 3, "text": "The tail is missing."})
    api.post("/videos/1/send-back")
    api.post("/videos/1/approve", case="not submitted")
    api.post("/videos/1/comments/1/resolve", {"on": True})
    api.post("/videos/1/submit", case="again")
    api.post("/videos/1/approve")
    api.get("/videos/1/sync?after=0", case="approved")
    api.get("/videos", case="approved")
    api.post("/accounts/remove", {"name": "bob"})
    api.post("/sign-out")


def call_every_route(client, project, clip_directory, monkeypatch):
    """Run the session in an empty project, and return the responses by label."""
    video = project.add_video(write_clip(clip_directory))
    rle = Rle.encode(make_square_mask(5))
    shapes = {frame: (rle, 0.1 if 10 <= frame < 14 else 0.99) for frame in range(FRAME_COUNT)}
    add_model_track(project, video, "cat", shapes)
    api = ResponseRecorder(client)
    call_video_routes(api)
    call_category_routes(api)
    call_click_routes(api)
    call_tracking_routes(api, project)
    call_edit_routes(api)
    call_dataset_routes(api, project)
    call_task_routes(api, project, monkeypatch)
    call_team_routes(api)
    return api.responses
