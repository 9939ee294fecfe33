"""One model over a whole data set: outputs, a summary and accuracy. See docs/files.md."""

from nncli.datasets.files import DataSet, find_files
from nncli.datasets.inference import InferenceJob
from nncli.datasets.journal import JournalEntry
from nncli.datasets.reading import FileReader, file_reader
from nncli.datasets.running import DataSetRun
from nncli.datasets.scoring import Scorer
from nncli.datasets.summary import SUMMARY_ENDINGS, Totals, write_summary

__all__ = [
    "SUMMARY_ENDINGS",
    "DataSet",
    "DataSetRun",
    "FileReader",
    "InferenceJob",
    "JournalEntry",
    "Scorer",
    "Totals",
    "file_reader",
    "find_files",
    "write_summary",
]
