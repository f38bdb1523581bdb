"""A request goes from `connection` through `gate` to `intake`, `api`, `pages` or `metrics`."""
