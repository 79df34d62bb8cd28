"""Directory jobs: the gain from all cores, memory as the input grows, and the size limits."""

import argparse
import json
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.common import make_command, print_table, run_measured, time_call
from boxscout.datasets import list_images


def measure_directories(images: list[Path], temporary_directory: Path, image_count: int) -> None:
    rows = []
    for count, threads in (
        (image_count, ["--threads=1"]),
        (image_count, []),
        (10 * image_count, []),
    ):
        directory = temporary_directory / f"{count}-{len(threads)}"
        directory.mkdir()
        for index in range(count):
            (directory / f"{index}.jpg").symlink_to(images[index % len(images)].absolute())
        job = make_command("propose", directory, "-o", f"{directory}.jsonl", *threads)
        seconds, memory = run_measured(job)
        rows.append([count, "one" if threads else "all", seconds, count / seconds, memory])
    print_table(["Images", "Threads", "Seconds", "Images/s", "Peak MB"], rows)


def measure_polygons(image: Path, temporary_directory: Path, count: int) -> None:
    """Measure a one-image COCO file whose ``count`` annotations are as long as COCO's own."""
    outline = [[round(100 + 3.17 * point, 2) for point in range(60)]]
    annotation = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "segmentation": outline}
    shutil.copy(image, temporary_directory)
    with (path := temporary_directory / "polygons.json").open("w") as file:
        images, line = [{"id": 1, "file_name": image.name}], json.dumps(annotation)
        file.write(f'{{"images": {json.dumps(images)}, "annotations": [{line}')
        file.writelines([f",{line}"] * (count - 1))
        file.write("]}")
    row = [count, path.stat().st_size / 2**20, *run_measured(make_command("propose", path))]
    print_table(["Polygons", "File MB", "Seconds", "Peak MB"], [row])


def measure_limits(temporary_directory: Path) -> None:
    Image.new("1", (15_000, 15_000)).save(temporary_directory / "pixels.png")
    with (temporary_directory / "bytes.jpg").open("wb") as file:
        file.truncate(2**33)

    def limit_memory() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    rows = []
    for name in ("pixels.png", "bytes.jpg"):
        job = make_command("propose", temporary_directory / name)
        process, seconds = time_call(
            subprocess.run, job, preexec_fn=limit_memory, capture_output=True, text=True
        )
        rows.append([name, 1000 * seconds, process.stderr.splitlines()[0].rpartition(": ")[2]])
    print_table(["Under a 1 GB cap", "ms, from a cold start", "Message"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--images", type=int, default=500, help="in the small job; 0 runs none")
    parser.add_argument("--polygons", type=int, default=1_000_000)
    arguments = parser.parse_args()
    images = [sample.path for sample in list_images(arguments.dataset).samples]
    with tempfile.TemporaryDirectory() as temporary_directory:
        measure_limits(Path(temporary_directory))
        measure_polygons(images[0], Path(temporary_directory), arguments.polygons)
        if arguments.images:
            measure_directories(images, Path(temporary_directory), arguments.images)


if __name__ == "__main__":
    main()
