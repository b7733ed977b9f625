"""Export and import times for a clip with ten masks on every frame.

    python -m benchmarks.formats datumaro DIRECTORY   # COCO, against Datumaro in .venv-peers
    python -m benchmarks.formats all DIRECTORY        # every format both ways, without images
    python -m benchmarks.formats editor DIRECTORY     # the server's latency during that work

DIRECTORY caches the clips and their projects. Each measurement runs in a new process.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import av
import cv2
import numpy as np

from annotator import Project
from annotator.sample import SAMPLE_CLIP
from annotator.storage.formats import ARCHIVE, FORMATS, IMPORTERS
from annotator.storage.masks import MaskPatch, patch_to_rle
from tests.support.reference_implementations import run_reference_code
from tests.support.server import FAKE_MODELS_COMMAND, Server

WIDTH, HEIGHT, TRACK_COUNT = 640, 360, 10
CATEGORY_NAMES = ("dog", "cat", "hen")
DISTINCT_MASK_COUNT = 97

# Datumaro starts with the masks in memory, and decodes the same video for its images.
DATUMARO_EXPORT_CODE = """
    import time
    from collections import defaultdict

    import datumaro as dm
    from pycocotools.mask import frPyObjects

    coco, masks = json.load(open(given["labels_path"])), defaultdict(list)
    for annotation in coco["annotations"]:
        mask = dm.RleMask(
            frPyObjects(annotation["segmentation"], *annotation["segmentation"]["size"]),
            id=annotation["id"],
            group=annotation["id"],
            label=annotation["category_id"] - 1,
        )
        masks[annotation["image_id"]].append(mask)
    video = dm.Video(given["video_path"])

    def load_media(image):
        if given["with_images"]:
            return dm.VideoFrame(video, image["frame_id"])
        return dm.Image.from_file(image["file_name"], size=(image["height"], image["width"]))

    items = [
        dm.DatasetItem(str(image["id"]), media=load_media(image), annotations=masks[image["id"]])
        for image in coco["images"]
    ]
    names = [category["name"] for category in coco["categories"]]
    dataset = dm.Dataset.from_iterable(items, categories=names)
    start_time = time.perf_counter()
    dataset.export(
        given["output_path"], "coco_instances", save_media=given["with_images"], image_ext=".jpg"
    )
    answer = time.perf_counter() - start_time
"""


def write_looped_sample_video(path, frame_count):
    """Write `frame_count` frames of the sample clip, downscaled and repeated."""
    with av.open(str(SAMPLE_CLIP)) as source:
        frames = [frame.reformat(WIDTH, HEIGHT) for frame in source.decode(video=0)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast", "g": "30"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for index in range(frame_count):
            planes = frames[index % len(frames)].to_ndarray()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        container.mux(stream.encode())


def make_random_mask(rng):
    """Return a (100, 100) mask of a region that is about 80 pixels wide and has a wavy edge."""
    angles = np.linspace(0, 2 * np.pi, 60)
    radii = 36 + sum(
        rng.normal(0, 3) * np.sin(harmonic * angles + harmonic) for harmonic in range(2, 6)
    )
    polygon = 50 + np.column_stack((np.cos(angles), np.sin(angles))) * radii.clip(5, 49)[:, None]
    return cv2.fillPoly(np.zeros((100, 100), np.uint8), [polygon.astype(np.int32)], 1)


def write_coco_labels(path, frame_count):
    """Write a COCO file with `TRACK_COUNT` moving masks on each frame."""
    rng = np.random.default_rng(0)
    masks = [make_random_mask(rng) for _ in range(DISTINCT_MASK_COUNT)]
    annotations = []
    for frame in range(frame_count):
        for track_id in range(TRACK_COUNT):
            row, column = divmod(track_id, 5)
            left = int(column * 120 + 25 + 25 * np.sin(frame / 40 + track_id))
            top = int(row * 170 + 40 + 35 * np.cos(frame / 55 + track_id))
            patch = MaskPatch(left, top, masks[(frame + 9 * track_id) % len(masks)])
            annotations.append(
                {
                    "image_id": frame,
                    "track_id": track_id,
                    "category_id": track_id % len(CATEGORY_NAMES),
                    "segmentation": patch_to_rle(patch, (WIDTH, HEIGHT)).as_coco(),
                }
            )
    coco = {
        "categories": [{"id": index, "name": name} for index, name in enumerate(CATEGORY_NAMES)],
        "images": [{"id": frame, "file_name": f"{frame}.jpg"} for frame in range(frame_count)],
        "annotations": annotations,
    }
    path.write_text(json.dumps(coco))


def prepare_inputs(cache_directory, frame_count):
    """Return a directory with a clip, its labels, and a labelled and an unlabelled project."""
    directory = cache_directory.resolve() / str(frame_count)
    if not (directory / "ready").exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        write_looped_sample_video(directory / "clip.mp4", frame_count)
        write_coco_labels(directory / "labels.json", frame_count)
        with Project.open(directory / "unlabelled") as project:
            project.add_video(directory / "clip.mp4")
        with Project.open(directory / "project") as project:
            project.add_video(directory / "clip.mp4")
            project.import_labels(directory / "labels.json")
        (directory / "ready").touch()
    return directory


def reset_target_project(directory, template_name):
    """Replace the project "target" with a copy of the project `template_name`."""
    shutil.rmtree(directory / "target", ignore_errors=True)
    shutil.copytree(directory / template_name, directory / "target")


def measure_in_subprocess(directory, action, format_name, *, with_images=False):
    """Return the seconds and the peak memory in MiB of an "export" or an "import"."""
    if action == "export":
        shutil.rmtree(directory / "out", ignore_errors=True)
    else:
        reset_target_project(directory, "unlabelled")
    code = "import sys; from benchmarks.formats import run_action; run_action(*sys.argv[1:])"
    command = [sys.executable, "-c", code, directory, action, format_name, json.dumps(with_images)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run_action(directory, action, format_name, with_images_json):
    """Run the child process of `measure_in_subprocess`, and print its result as JSON."""
    dataset_path = Path(directory, "out")
    with Project.open(Path(directory, "project" if action == "export" else "target")) as project:
        start_time = time.perf_counter()
        if action == "export":
            project.export(format_name, dataset_path, pictures=json.loads(with_images_json))
        else:
            project.import_labels(dataset_path, format_name)
        seconds = time.perf_counter() - start_time
    # getrusage would include the parent's memory.
    peak_kibibytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(json.dumps([seconds, int(peak_kibibytes) / 1024]))


def compare_with_datumaro(directory, *, with_images):
    """Print the time of a COCO export by this project and by Datumaro."""
    seconds, _ = measure_in_subprocess(directory, "export", "coco", with_images=with_images)
    shutil.rmtree(directory / "datumaro", ignore_errors=True)
    inputs = {
        "labels_path": directory / "out/annotations.json",
        "video_path": directory / "clip.mp4",
        "output_path": directory / "datumaro",
        "with_images": with_images,
    }
    datumaro_seconds = run_reference_code(DATUMARO_EXPORT_CODE, inputs)
    print(
        f"pictures={with_images}: {seconds:.1f} s, Datumaro {datumaro_seconds:.1f} s, "
        f"{datumaro_seconds / seconds:.1f}x",
        flush=True,
    )


def measure_format(directory, format_name):
    """Print the time and memory of an export and, if the format has a reader, of its import."""
    results = []
    for action in ("export", "import") if format_name in (*IMPORTERS, ARCHIVE) else ("export",):
        seconds, mebibytes = measure_in_subprocess(directory, action, format_name)
        results.append(f"{action} {seconds:.2f} s {mebibytes:.0f} MiB")
    print(format_name, *results, flush=True)


def measure_server_latency(directory, frame_count):
    """Print the latency of fetching and accepting frames, during an export and an import."""
    reset_target_project(directory, "project")
    frames = cycle(range(frame_count))
    with (
        Server(directory / "target", command=FAKE_MODELS_COMMAND) as server,
        ThreadPoolExecutor(1) as executor,
    ):

        def time_request(method, path, **options):
            start_time = time.perf_counter()
            server.http.request(method, f"/api/{path}", **options).raise_for_status()
            return 1000 * (time.perf_counter() - start_time)

        def edit_until_done(title, background_task):
            latencies_ms = []
            while not background_task.done():
                frame = next(frames)
                frame_ms = time_request("GET", f"videos/1/frames/{frame}")
                body = {"start": frame, "stop": frame + 1}
                latencies_ms.append((frame_ms, time_request("POST", "tracks/1/accept", json=body)))
                time.sleep(0.02)
            background_task.result()
            medians, maxima = np.percentile(latencies_ms, [50, 100], axis=0).round()
            print(
                f"{title}: frame and edit {medians} ms, worst of {len(latencies_ms)} {maxima}",
                flush=True,
            )

        upload_id = server.http.post("/api/uploads").json()["upload"]
        with (directory / "labels.json").open("rb") as labels_file:
            time_request("POST", f"uploads/{upload_id}", files={"labels.json": labels_file})
        edit_until_done("warming up", executor.submit(time.sleep, 3))
        edit_until_done("idle", executor.submit(time.sleep, 0.5))
        export_body = {"format": "coco", "polygons": True, "pictures": False}
        edit_until_done(
            "export", executor.submit(time_request, "POST", "exports", json=export_body)
        )
        import_path = f"uploads/{upload_id}/import"
        import_task = executor.submit(time_request, "POST", import_path, json={"again": True})
        edit_until_done("import", import_task)


def main():
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["datumaro", "all", "editor"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--frames", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--formats", nargs="*", default=[*FORMATS, ARCHIVE])
    parser.add_argument("--pictures", type=int, nargs="+", choices=[0, 1], default=[0, 1])
    args = parser.parse_args()
    for frame_count in args.frames:
        directory = prepare_inputs(args.directory, frame_count)
        print(f"{frame_count:,} frames of {WIDTH}x{HEIGHT}, {TRACK_COUNT} masks each", flush=True)
        if args.measure == "datumaro":
            for with_images in args.pictures:
                compare_with_datumaro(directory, with_images=bool(with_images))
        elif args.measure == "editor":
            measure_server_latency(directory, frame_count)
        else:
            for format_name in args.formats:
                measure_format(directory, format_name)


if __name__ == "__main__":
    main()
