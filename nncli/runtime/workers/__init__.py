"""One job over many items, in worker processes here or on a Dask cluster."""

from nncli.runtime.workers.executor import Workers, open_workers
from nncli.runtime.workers.process import Failure

__all__ = ["Failure", "Workers", "open_workers"]
