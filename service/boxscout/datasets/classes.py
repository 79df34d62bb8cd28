"""Match class names between data sets, or between a data set and a model."""

import unicodedata

# The class of boxes that were proposed without labels.
DEFAULT_CLASS = "object"

# VOC's spelling of classes that COCO has too.
_SYNONYMS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def normalize_class_name(name: str) -> str:
    """Remove differences that are invisible: Unicode form, no-break spaces and outer spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ").strip()


def get_class_key(name: str) -> str:
    """A key that is equal for all spellings of one class name."""
    normalized = normalize_class_name(name).casefold().replace("_", " ").strip()
    return _SYNONYMS.get(normalized, normalized)


def map_class_names(classes: list[str], spellings: list[str]) -> dict[str, str]:
    """Map each of ``classes`` to its equivalent in ``spellings``, or to itself if there is none."""
    by_key = {get_class_key(spelling): spelling for spelling in spellings}
    shared_names = set(classes) & set(spellings)
    names = {name: by_key.get(get_class_key(name), name) for name in classes}
    return {
        original: original if {original, name} & shared_names else name
        for original, name in names.items()
    }
