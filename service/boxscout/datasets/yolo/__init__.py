"""YOLO: a text file for each image, with a class id and normalised coordinates on each line."""

from boxscout.datasets.yolo.configuration import find_configuration
from boxscout.datasets.yolo.labels import find_label_file
from boxscout.datasets.yolo.reader import read_yolo

__all__ = ["find_configuration", "find_label_file", "read_yolo"]
