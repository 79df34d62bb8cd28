"""``boxscout serve``."""

from boxscout.cli.flags import add_model_flags
from boxscout.settings import ServerSettings


@add_model_flags
def serve(*, settings: ServerSettings) -> None:
    """Serve REST and gRPC. Each setting also has a variable, such as BOXSCOUT_API_KEY."""
    from boxscout.server.core.logs import configure_json_logging
    from boxscout.server.startup import run_server

    configure_json_logging()
    run_server(settings)
