"""What both protocols share: admission, the worker pool, metrics and logs."""
