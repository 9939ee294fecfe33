"""The HTML pages of `inspect` and `compare`. Each is one file, which loads nothing else."""

from nncli.report.page.document import require_drawable, write_page

__all__ = ["require_drawable", "write_page"]
