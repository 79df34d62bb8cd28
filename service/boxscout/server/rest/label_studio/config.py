"""Read a project's labeling configuration: its image, its rectangle tool and its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from boxscout.errors import InvalidInputError
from boxscout.pipeline.options import Options
from boxscout.pipeline.results import Proposals

_OPTION_PREFIX = "boxscout_"
# The backend sets these itself, or a region could not hold their result.
_RESERVED_OPTIONS = ("exif", "labels", "features", "embeddings", "example_")


@dataclass(frozen=True)
class LabelConfig:
    """The first rectangle tool of a configuration, with the tags that it refers to."""

    data_key: str  # the key of the image's URL in a task's data
    image_name: str
    # By result type, the name of each tag that a region has a result for.
    control_names: dict[str, str]
    labels: list[str]  # as results spell them
    labels_by_class: dict[str, str]  # keys are case-folded
    options: dict[str, str]

    def match_classes(self, class_names: Sequence[str]) -> dict[str, str]:
        """The label of each of ``class_names`` that has one."""
        keys, labels = {name: name.casefold() for name in class_names}, self.labels_by_class
        return {name: labels[key] for name, key in keys.items() if key in labels}

    def assign_labels(self, result: Proposals) -> dict[int, str | None]:
        """By index in ``result``, the label of each box to keep; None leaves it to the user."""
        matches = self.match_classes(result.class_names or ())
        other_labels = [label for label in self.labels if label not in matches.values()]
        if matches and not other_labels:  # The refiner knows every label, so it selects the boxes.
            classes = enumerate(result.labels or ())
            return {index: matches[str(name)] for index, name in classes if name in matches}
        default_label = other_labels[0] if len(other_labels) == 1 else None
        names = enumerate(result.confident_labels or [None] * len(result))
        return {index: matches.get(str(name or ""), default_label) for index, name in names}


def parse_label_config(text: str) -> LabelConfig:
    """Find ``RectangleLabels``, or ``Rectangle`` with optional ``Labels``, on an ``Image``."""
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InvalidInputError(f"the labeling configuration is not valid XML: {error}") from error
    # Label Studio ignores the case of tag and attribute names.
    for tag in root.iter():
        tag.tag, tag.attrib = tag.tag.lower(), {x.lower(): y for x, y in tag.attrib.items()}

    images = {tag.get("name", ""): tag.get("value", "") for tag in root.iter("image")}
    controls = [tag for tag in root.iter() if images.get(tag.get("toname", ""), "").startswith("$")]
    tools = [
        tag for name in ("rectanglelabels", "rectangle") for tag in controls if tag.tag == name
    ]
    if not tools:
        raise InvalidInputError(
            "the labeling configuration needs a RectangleLabels or Rectangle tag whose toName is "
            'an Image with value="$field"'
        )
    tags = tools[:1]
    image_name = tags[0].attrib["toname"]
    if tags[0].tag == "rectangle":
        tags += [x for x in controls if x.tag == "labels" and x.get("toname") == image_name][:1]

    labels, labels_by_class = [], dict[str, str]()
    for tag in tags[-1].iter("label"):
        labels.append(tag.get("alias") or tag.get("value", ""))
        for name in (tag.get("value", ""), *tag.get("predicted_values", "").split(",")):
            labels_by_class.setdefault(name.strip().casefold(), labels[-1])
    control_names = {tag.tag: tag.get("name", "") for tag in tags}
    data_key, options = images[image_name][1:], _read_options(tags[0])
    return LabelConfig(data_key, image_name, control_names, labels, labels_by_class, options)


def _read_options(tool: ElementTree.Element) -> dict[str, str]:
    """The validated options in attributes such as ``boxscout_tile="512"``."""
    names = [name for name in tool.attrib if name.startswith(_OPTION_PREFIX)]
    options = {name.removeprefix(_OPTION_PREFIX): tool.attrib[name] for name in names}
    for name in options:
        if name.startswith(_RESERVED_OPTIONS):
            raise InvalidInputError(f"{_OPTION_PREFIX}{name}: Label Studio cannot set this option")
    Options.parse(options)
    return options
