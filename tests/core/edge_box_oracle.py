"""The Edge Boxes score in plain Python, directly from its definition."""

import math
from collections import defaultdict

import numpy as np


class Oracle:
    def __init__(self, labels, magnitude, orientation, gamma=2.0, kappa=1.5):
        self.kappa = kappa
        self.grouped = np.where(labels > 0, magnitude, 0).astype(float)
        self.pixels = defaultdict(list)
        for y, x in np.argwhere(labels).tolist():
            self.pixels[labels[y, x]].append((x, y))

        self.mass, centre, direction = {}, {}, {}
        for group, pixels in self.pixels.items():
            weights = [self.grouped[y, x] for x, y in pixels]
            self.mass[group] = sum(weights)
            centre[group] = np.average(pixels, 0, weights)
            double_angle_mean = np.average(
                [np.exp(2j * orientation[y, x]) for x, y in pixels], 0, weights
            )
            direction[group] = np.angle(double_angle_mean) / 2 + math.pi / 2

        self.affinity = defaultdict(dict)
        for group, pixels in self.pixels.items():
            neighbours = {
                other
                for x, y in pixels
                for other in labels[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3].flat
            }
            for other in neighbours - {0, group}:
                dx, dy = centre[other] - centre[group]
                line = math.atan2(dy, dx)
                cosines = math.cos(direction[group] - line) * math.cos(direction[other] - line)
                self.affinity[group][other] = abs(cosines) ** gamma

    def score_box(self, box):
        x1, y1, x2, y2 = map(int, box)
        inside = {
            group: [x1 <= x < x2 and y1 <= y < y2 for x, y in pixels]
            for group, pixels in self.pixels.items()
        }
        lost_fractions = {
            group: 1.0 for group, flags in inside.items() if any(flags) and not all(flags)
        }
        stack = list(lost_fractions)
        while stack:
            group = stack.pop()
            for other, affinity in self.affinity[group].items():
                product = lost_fractions[group] * affinity
                if product >= 0.05 and product > lost_fractions.get(other, 0):
                    lost_fractions[other] = product
                    stack.append(other)
        total = sum(
            self.mass[group] * (1 - lost_fractions.get(group, 0))
            for group, flags in inside.items()
            if all(flags)
        )
        (left, right), (top, bottom) = _get_middle_half(x1, x2), _get_middle_half(y1, y2)
        total -= self.grouped[top:bottom, left:right].sum()
        return total / (2 * (x2 - x1 + y2 - y1)) ** self.kappa


def _get_middle_half(start, end):
    """On the lattice of 2-pixel cells."""
    first, last = start // 2, (end + 1) // 2
    quarter = (last - first + 1) // 4
    return 2 * (first + quarter), 2 * (last - quarter)
