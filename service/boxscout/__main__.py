"""``python -m boxscout``."""

from boxscout.cli import main

main()
