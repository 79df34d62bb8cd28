"""Migrates manifests of earlier formats in memory. The stored files are not modified."""

from typing import Any

# Formats 1 and 2 stored no tuning: these values were hard-coded, and must never change.
_WITHOUT_CONTEXT = {
    "max_side": 512,
    "tile": None,
    "nms_iou": 0.8,
    "cascade": False,
    "distinct_score": 0.4,
    "proposed": (300, 2000),
    "cells": (100, 100),
    "quality_cells": 50,
    "cell_nms_iou": 0.7,
    "crowd_objectness": 1,
    "survivors": (200, 1000),
    "surviving_share": 0.45,
    "survivor_nms_iou": 0.88,
    "second_regression": 0,
    "any_object_share": 0,
    "agreement_power": 2,
    "prior_share": 0.02,
    "rank_decay": (20, -0.1),
    "cell_prior": 0,
    "softness": 4,
    "min_contrast": 0,
    "refine_gains": (0, 0),
    "ascent_step": 0.01,
    "ascent_min_gain": 0.001,
}
_WITH_CONTEXT = _WITHOUT_CONTEXT | {
    "proposed": (700, 2000),
    "quality_cells": 150,
    "second_regression": 0.5,
    "agreement_power": 1,
    "cell_prior": 0.7,
    "softness": 2.5,
}


def get_tuning_before_format_3(has_context: bool) -> dict[str, Any]:
    """The tuning that reproduces the original boxes of a refiner of format 1 or 2."""
    first, second = (0.45, 0.18) if has_context else (0.62, 0.275)
    stages = (
        {"stride": 32, "passing_share": first, "nms_iou": 0.8, "min_kept": 260},
        {"stride": 16, "passing_share": second, "nms_iou": 0.62, "min_kept": 120},
    )
    return {**(_WITH_CONTEXT if has_context else _WITHOUT_CONTEXT), "stages": stages}
