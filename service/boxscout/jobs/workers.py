"""Process one image of a job."""

from collections.abc import Callable, Mapping
from typing import Any

from boxscout.errors import InvalidInputError
from boxscout.pipeline.images import ImageSource
from boxscout.pipeline.proposer import Proposer
from boxscout.pipeline.results import Proposals

Outcome = Proposals | str  # the result, or an error message


def process_image(proposer: Proposer, image: ImageSource, options: Mapping[str, Any]) -> Outcome:
    """Return the image's proposals, or the message of its input error."""
    return catch_input_errors(lambda: proposer.propose(image, **options))


def catch_input_errors(compute_result: Callable[[], Proposals]) -> Outcome:
    """Return an input error as its message, so that one bad file does not end the job."""
    try:
        return compute_result()
    except InvalidInputError as error:
        return str(error)
    except OSError as error:
        return error.strerror or str(error)
