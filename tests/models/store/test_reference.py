from boxscout_models.store.reference import generate_reference
from boxscout_models.store.tuning import Stage, Tuning
from tests.releases import REPOSITORY


def test_the_tuning_reference_is_current_and_describes_every_field():
    assert all(field.description for x in (Tuning, Stage) for field in x.model_fields.values())
    assert (REPOSITORY / "docs/tuning.md").read_text() == generate_reference()
