"""How a refiner is to be trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """The options of ``boxscout train refiner``, except the data and the schedule."""

    side: int | None = None  # with `tile`, chosen from the objects' sizes if both are unset
    tile: int | None = None
    withheld: tuple[str, ...] = ()  # classes whose labels are dropped
    add_context: bool = False
    candidates: bool = True  # whether the heads also learn on the proposers' boxes
    composed: float = 0.0  # the fraction of the views that show composed scenes
    composed_scenes: int = 1_000_000  # the number of distinct composed scenes
    prune: float = 0.0  # the fraction of the backbone's expansion channels to drop first
    batch_size: int = 8
    fractions: tuple[tuple[str, float], ...] = ()  # of the views, for some data sets by name
    general: bool = False  # whether views are sampled as for a general model
    add_heads: bool = False  # the edge head and the embedding head, if the start lacks them
    embedding_only: bool = False  # whether all but the embedding head stays as it is
