"""Hierarchical grouping in plain Python, directly from its definition."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Region:
    mask: np.ndarray
    colour: np.ndarray
    texture: np.ndarray

    @property
    def size(self):
        return int(self.mask.sum())

    @property
    def box(self):
        ys, xs = np.nonzero(self.mask)
        return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]

    def is_adjacent(self, other):
        a, b = self.mask, other.mask
        across = (a[:, 1:] & b[:, :-1]) | (a[:, :-1] & b[:, 1:])
        return across.any() or ((a[1:] & b[:-1]) | (a[:-1] & b[1:])).any()

    def merge_with(self, other):
        sizes = [self.size, other.size]
        return Region(
            self.mask | other.mask,
            np.average([self.colour, other.colour], 0, sizes),
            np.average([self.texture, other.texture], 0, sizes),
        )

    def compute_similarity(self, other, terms):
        joint = self.merge_with(other)
        x1, y1, x2, y2 = joint.box
        values = {
            "C": np.minimum(self.colour, other.colour).sum(),
            "T": np.minimum(self.texture, other.texture).sum(),
            "S": 1 - joint.size / self.mask.size,
            "F": 1 - ((x2 - x1) * (y2 - y1) - joint.size) / self.mask.size,
        }
        return sum(values[term] for term in terms)


def score_adjacent_pairs(regions, terms):
    """The similarity of every two adjacent, unmerged regions."""
    return {
        (first, other): regions[first].compute_similarity(regions[other], terms)
        for first in regions
        for other in regions
        if first < other and regions[first].is_adjacent(regions[other])
    }


def compute_histograms(planes, mask):
    """Colour in 25 bins, and slopes along 8 directions in 10 bins, at every second pixel."""
    colour, texture = [], []
    for plane in planes:
        dy, dx = (gradient[1:-1, 1:-1] for gradient in np.gradient(np.pad(plane, 1, "edge")))
        sampled = np.zeros_like(mask)
        sampled[::2, ::2] = mask[::2, ::2]
        colour.append(np.histogram(plane[sampled], 25, (0, 256))[0])
        for angle in np.arange(8) * np.pi / 4:
            slope = (dx * np.cos(angle) + dy * np.sin(angle))[sampled]
            texture.append(np.histogram(slope.clip(0, 39), 10, (0, 40))[0])
    return [np.ravel(counts) / max(1, np.sum(counts)) for counts in (colour, texture)]
