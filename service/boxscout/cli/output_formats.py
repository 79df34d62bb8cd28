"""Select the output format of ``boxscout propose``, and check the flags that depend on it."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import Options

if TYPE_CHECKING:
    from boxscout.jobs.directory_layout import DirectoryFormat
    from boxscout.jobs.export import ClassNaming
    from boxscout.jobs.formats import Format

FormatName = Literal[
    "jsonl",
    "csv",
    "parquet",
    "coco",
    "coco-dataset",
    "yolo",
    "yolo-cvat",
    "voc",
    "detectron2",
    "mmdetection",
    "wsod",
    "mat",
]

_PICKLE_FORMATS = ("detectron2", "mmdetection", "wsod")
# A suffix with one format selects it. A suffix with none belongs to another kind of file.
_FORMATS_BY_SUFFIX: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((".jsonl", ".ndjson"), ("jsonl",)),
    ".csv": ("csv",),
    ".parquet": ("parquet",),
    ".mat": ("mat",),
    ".json": ("coco", "coco-dataset", "jsonl"),
    **dict.fromkeys((".pkl", ".pickle"), _PICKLE_FORMATS),
    **dict.fromkeys((".npz", ".npy", ".h5", ".pt", ".xlsx", ".tsv", ".xml", ".yaml"), ()),
    **dict.fromkeys((".zip", ".gz", ".pdf", ".svg", ".mp4"), ()),
}


def select_format(name: str | None, output: str | None) -> tuple[str, Format | DirectoryFormat]:
    """Return the format that ``--format`` or the suffix of ``-o`` names, if the two agree."""
    from boxscout.datasets.names import is_image
    from boxscout.jobs.directory_layout import DIRECTORY_FORMATS
    from boxscout.jobs.formats import FORMATS

    if name in DIRECTORY_FORMATS:
        return name, DIRECTORY_FORMATS[name]
    if output and (output.endswith("/") or Path(output).is_dir()):
        raise InvalidInputError(
            f"-o {output} is a directory; name a file, or pass --format yolo or --format voc"
        )
    suffix = Path(output or "").suffix.lower()
    if is_image(suffix):
        raise InvalidInputError(f"-o {output}: to write an image with its boxes, pass --draw")
    candidates = _FORMATS_BY_SUFFIX.get(suffix)
    if not name:
        if suffix and len(candidates or ()) != 1:
            raise InvalidInputError(
                f"-o {output}: the suffix {suffix} selects no single format; "
                "use .jsonl, .csv or .parquet, or pass --format"
            )
        name = candidates[0] if candidates else "jsonl"
    elif candidates is not None and name not in candidates:
        raise InvalidInputError(f"-o {output}: --format {name} does not write a {suffix} file")
    if not output and not FORMATS[name].is_text:
        raise InvalidInputError(f"{name} needs an output file: pass -o FILE")
    return name, FORMATS[name]


def check_columns(
    name: str,
    format: Format | DirectoryFormat,
    options: Options,
    naming: ClassNaming,
    has_examples: bool = False,
) -> None:
    """Refuse a flag whose column the format would drop."""
    from boxscout.jobs.formats import FORMATS, VECTOR_COLUMNS

    for column in VECTOR_COLUMNS:
        if options.explicit_values.get(column) and not format.holds_vectors:
            names = " or ".join(name for name in FORMATS if FORMATS[name].holds_vectors)
            raise InvalidInputError(f"--{column}: {name} has no such column; use {names}")
    label_flags = {"--examples": has_examples, "--example-labels": options.example_labels}
    flag = next((flag for flag, value in label_flags.items() if value), None)
    has_labels = options.labels or flag is not None
    if (has_labels or naming.class_name) and not format.holds_labels:
        flag = flag or ("--labels" if options.labels else "--class-name")
        raise InvalidInputError(f"{flag}: {name} has no class column")
    if naming.class_name is not None and not naming.class_name.strip():
        raise InvalidInputError("--class-name is empty")
    if naming.min_confidence is not None and not (format.is_dataset and has_labels):
        raise InvalidInputError("--min-confidence needs --labels and a data set format")
    if naming.class_name and flag and naming.min_confidence is None:
        raise InvalidInputError(
            f"--class-name has no effect with {flag} unless --min-confidence is set"
        )
    if naming.class_name and options.labels and not format.is_dataset:
        raise InvalidInputError(f"--class-name has no effect on {name} with --labels")


def apply_format_defaults(name: str, format: Format | DirectoryFormat, options: Options) -> Options:
    """A data set needs one box for each object, unless the user chose the boxes another way."""
    if not format.is_dataset or options.explicit_values.keys() & {"distinct", "top_k"}:
        return options
    if not options.uses_refiner:
        raise InvalidInputError(
            f"--format {name} writes one box for each object, which needs a refiner; "
            "with --refiner none, pass --top-k"
        )
    return Options.parse(options.explicit_values | {"distinct": True})
