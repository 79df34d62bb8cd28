"""Tiny graphs with the inputs and outputs of a refiner's. They add an image's mean to its boxes."""

import onnx.parser

_HEADER = '<ir_version: 8, opset_import: ["": 17]>'

PYRAMID = """
    pyramid (uint8[batch, height, width, 3] pixels) => (float[batch, 1, 1] level) {
        floats = Cast <to = 1> (pixels)
        columns = ReduceMean <axes = [3], keepdims = 0> (floats)
        level = ReduceMean <axes = [1, 2]> (columns)
    }"""
HEADS = """
    heads (float[batch, n, 4] boxes, float[batch, 1, 1] level)
        => (float[batch, n, 4] "moved:3,last", float[batch, n, 4] vector) {
        "moved:3,last" = Add(boxes, level)
        vector = Neg(boxes)
    }"""
HEADS_OF_FORMAT_2 = """
    heads (int64[1] image, float[n, 4] boxes, float[batch, 1, 1] level) => (float[n, 4] moved) {
        image_level = Gather(level, image)
        mean = Flatten(image_level)
        moved = Add(boxes, mean)
    }"""


def serialize_graph(text):
    return onnx.parser.parse_model(_HEADER + text).SerializeToString()
