"""Generated from proto/boxscout/v1 by ``make stubs``."""
