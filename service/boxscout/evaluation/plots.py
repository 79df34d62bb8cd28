"""The curves of an evaluation. Needs the ``plot`` extra."""

from collections.abc import Sequence
from typing import IO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxscout.evaluation import CURVE_COUNTS, Evaluation
from boxscout.evaluation.detection import RECALLS
from boxscout.evaluation.tables import escape_text

_IOUS = np.linspace(0.5, 1, 26)
_MAX_CLASSES = 80


# Class and file names are text, not TeX.
@matplotlib.rc_context({"text.parse_math": False})
def plot_evaluations(evaluations: Sequence[Evaluation], file: IO[bytes], format: str) -> None:
    """Recall by number of boxes and by IoU, AR by size and by class, precision, F1 and AP."""
    figure = Figure((14, 13), layout="constrained")
    axes = figure.subplot_mosaic("abcd;efff;ghii")
    for run in evaluations:
        for key, iou in (("a", 0.5), ("b", 0.7)):
            recalls = [run.coverage.compute_recall(count, iou) for count in CURVE_COUNTS]
            axes[key].plot(CURVE_COUNTS, recalls)
            axes[key].set(title=f"Recall at IoU {iou}", xlabel="Boxes", xscale="log")
            axes[key].xaxis.set_major_formatter("{x:g}")
        for key, count in (("c", 10), ("d", 100)):
            axes[key].plot(_IOUS, [run.coverage.compute_recall(count, iou) for iou in _IOUS])
            axes[key].set(title=f"Recall with {count} boxes", xlabel="IoU")
        axes["g"].plot(100 * RECALLS, run.detection.precisions)
        axes["h"].plot(*run.detection.f1_curve.T)
    axes["g"].set(title="Precision at IoU 0.5", xlabel="Recall, %")
    axes["h"].set(title="F1 at IoU 0.5", xlabel="Lowest score kept")
    _draw_bars(axes["i"], [_list_aps(run) for run in evaluations], "Average precision")
    _draw_bars(axes["e"], [run.get_ar_by_size(100) for run in evaluations], "AR@100 by object size")
    _draw_bars(axes["f"], [run.get_ar_by_class(100) for run in evaluations], "AR@100 by class")
    for panel in axes.values():
        panel.set(ylim=(0, 100), ylabel="%", axisbelow=True)
        panel.grid(alpha=0.3)
    names = [escape_text(run.name) for run in evaluations]
    figure.legend(axes["a"].lines, names, loc="outside upper center", ncols=3)
    figure.savefig(file, format=format, dpi=110)


def _list_aps(evaluation: Evaluation) -> dict[str, float]:
    detection = evaluation.detection
    by_class = {f"AP50, {name}": scores.ap50 for name, scores in detection.by_class.items()}
    return {"AP": detection.ap, "AP50": detection.ap50, **by_class}


def _draw_bars(panel: Axes, methods: list[dict[str, float]], title: str) -> None:
    names = list(dict.fromkeys(name for method in methods for name in method))[:_MAX_CLASSES]
    width = 0.8 / len(methods)
    for index, values in enumerate(methods):
        offset = (index - (len(methods) - 1) / 2) * width
        panel.bar(np.arange(len(names)) + offset, [values.get(name, 0) for name in names], width)
    panel.set_xticks(
        range(len(names)),
        list(map(escape_text, names)),
        rotation=90 if len(names) > 8 else 0,
        fontsize=8,
    )
    panel.set_title(title)
