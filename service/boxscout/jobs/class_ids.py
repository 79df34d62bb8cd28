"""The class ids of a YOLO export, which must agree with the files that a rerun keeps."""

from collections.abc import Collection, Mapping
from pathlib import Path

from boxscout.datasets.names import PathResolver
from boxscout.datasets.yolo import configuration
from boxscout.errors import InvalidInputError


class ClassIds(dict[str, int]):
    """Maps the job's class names to ids. A new name gets the next id on its first lookup.

    ``names`` is the class list to write. It starts with ``source_ids``, the ids of a YOLO input,
    or with the existing list in ``directory`` if there are ``kept_files`` that depend on it.
    """

    def __init__(
        self,
        source_ids: Mapping[str, int | str],
        class_names: Collection[str],
        directory: Path,
        kept_files: Collection[Path],
    ) -> None:
        yaml_file = directory / configuration.CONFIGURATION_NAME
        list_file = directory / configuration.CLASS_LIST_NAME
        self._edited_file = next((x for x in (yaml_file, list_file) if x in kept_files), None)
        classes: dict[int, str] = {}
        if self._edited_file == list_file:
            classes = configuration.read_class_list(list_file)
        elif kept_files and yaml_file.exists():
            settings = configuration.read_settings(yaml_file)
            classes = configuration.read_classes(yaml_file, settings, PathResolver())
        else:
            classes = {int(class_id): name for name, class_id in source_ids.items()}
        self.names = [classes.get(i, str(i)) for i in range(max(classes, default=-1) + 1)]
        super().__init__({name: class_id for class_id, name in classes.items()})
        if kept_files:
            # An id whose name is new was renamed by the user, and keeps its boxes.
            previous_ids = configuration.read_metadata(directory).get("class_ids", {})
            for name, class_id in previous_ids.items():
                is_renamed = previous_ids.get(classes.get(class_id), class_id) == class_id
                if class_id in classes and is_renamed:
                    self.setdefault(name, class_id)
        if not self._edited_file:
            self.update({name: self[name] for name in class_names})

    def __missing__(self, name: str) -> int:
        if self._edited_file:
            raise InvalidInputError(
                f"{self._edited_file} was modified, and lacks the class {name!r}; "
                "append the class there, or name another output"
            )
        self[name] = len(self.names)
        self.names.append(name)
        return self[name]
