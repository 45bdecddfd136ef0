class Error(RuntimeError):
    """A library could not be loaded, or a run failed."""


class InvalidArgument(Error, ValueError):
    """A name, a type or a shape is not what the model takes."""


class OutOfPages(Error):
    """A run needs more pages than `max_pages` leaves. No sequence has changed."""
