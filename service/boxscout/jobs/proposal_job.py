"""The job of ``boxscout propose``."""

from collections.abc import Iterator, Sequence

from boxscout.datasets import Dataset
from boxscout.errors import ImageError
from boxscout.jobs.directory_layout import DirectoryFormat
from boxscout.jobs.examples import compute_example_options, compute_examples_digest
from boxscout.jobs.formats import Format
from boxscout.jobs.image_outputs import Crops, ImageOutput
from boxscout.jobs.job import Job
from boxscout.jobs.placement import get_ray_device
from boxscout.jobs.sources import Source
from boxscout.jobs.video import FrameReader
from boxscout.jobs.workers import Outcome, process_image
from boxscout.pipeline.images import ImageSource
from boxscout.pipeline.options import Options
from boxscout.pipeline.parallel import map_in_order
from boxscout.settings import PipelineSettings


def make_proposal_job(
    source: Source,
    format: Format | DirectoryFormat,
    options: Options,
    settings: PipelineSettings,
    image_outputs: Sequence[ImageOutput] = (),
    ray_address: str | None = None,
    examples: Dataset | None = None,
) -> Job:
    """Return a job that runs on local threads, or on the Ray cluster at ``ray_address``."""
    # Ray's driver only describes the job, and may run on a node without a GPU.
    local_settings = settings.model_copy(update={"device": "cpu"}) if ray_address else settings
    # With fewer images than threads, each image gets several.
    proposer = local_settings.create_proposer(
        max(1, settings.get_thread_count("cpu") // len(source.items))
    )
    if examples:
        example_options = compute_example_options(proposer, examples, options)
        options = Options.parse(options.explicit_values | example_options)
    about, requested_options = proposer.describe_options(options), options.explicit_values
    if examples:
        # The vectors are long, and their last digits depend on the machine that resumes the job.
        about["options"]["example_embeddings"] = compute_examples_digest(examples.samples)
    models = {name: proposer.catalog.stored[name] for name in about["models"]}
    if any(model.manifest.kind != "edge-forest" for model in models.values()):
        about["device"] = get_ray_device(settings) if ray_address else proposer.device

    frame_items = {item.image_path: item for item in source.items if item.frame}
    frame_reader = FrameReader()

    def read_input(path: str) -> tuple[str, ImageSource | ImageError]:
        """Runs on the calling thread, because a video decodes sequentially."""
        if not ((item := frame_items.get(path)) and item.frame):
            return path, path
        try:
            return path, frame_reader.read_frame(item.path, item.frame.index)
        except ImageError as error:
            return path, error

    def process_input(pair: tuple[str, ImageSource | ImageError]) -> tuple[str, Outcome]:
        path, image = pair
        if isinstance(image, ImageError):
            return path, str(image)
        outcome = process_image(proposer, image, requested_options)
        if not isinstance(outcome, str):
            for image_output in image_outputs:
                image_output.write(path, image, outcome, proposer.limits)
        return path, outcome

    def run_inputs(paths: list[str]) -> Iterator[tuple[str, Outcome]]:
        if not ray_address:
            worker_count = settings.get_thread_count(proposer.device)
            return map_in_order(process_input, map(read_input, paths), worker_count)
        from boxscout.jobs.ray_runner import run_on_ray

        return run_on_ray(ray_address, settings, requested_options, about, paths)

    defaults = proposer.describe_options(Options(refiner=about["options"]["refiner"]))["options"]
    classes = [str(label) for label in dict.fromkeys(options.example_labels or ())]
    if options.labels and not classes:
        classes = list(models[about["options"]["refiner"]].manifest.classes)
    job = Job(source, format, about, run_inputs, classes, defaults)
    if image_outputs:
        job.is_complete = lambda path, box_count: all(
            file.exists() for output in image_outputs for file in output.get_paths(path, box_count)
        )
    crops = (output for output in image_outputs if isinstance(output, Crops))
    job.get_crop_paths = next((output.get_paths for output in crops), None)
    return job
