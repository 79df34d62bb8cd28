"""Generate docs/tuning.md: ``python -m boxscout_models.store.reference > docs/tuning.md``."""

import json

from pydantic import BaseModel

from boxscout_models.store.tuning import Stage, Tuning

_INTRODUCTION = """\
# Tuning reference

These are the fields of `tuning` in a refiner's `model.json`. `boxscout train tune --set NAME=JSON`
[changes them](training.md#choosing-the-ranking). A field with a default may be absent. The deep
search is the one that a large `top_k` adds.

`python -m boxscout_models.store.reference > docs/tuning.md` generates this page.
"""


def generate_reference() -> str:
    sections = [_format_table(Tuning), "Each entry of `stages` has these fields:\n"]
    return "\n".join([_INTRODUCTION, *sections, _format_table(Stage)])


def _format_table(model: type[BaseModel]) -> str:
    rows = ["| Field | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in model.model_fields.items():
        default = "" if field.is_required() else f"`{json.dumps(field.default)}`"
        rows.append(f"| `{name}` | {default} | {field.description} |")
    return "\n".join([*rows, ""])


if __name__ == "__main__":
    print(generate_reference(), end="")
