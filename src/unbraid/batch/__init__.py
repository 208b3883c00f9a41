"""Running a job over a whole corpus, in local processes or on a Dask cluster."""

from .job import Job
from .runner import Summary, run

__all__ = ["Job", "Summary", "run"]
