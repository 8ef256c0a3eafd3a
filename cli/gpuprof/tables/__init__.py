"""The tables of a summary. Each name in `TableName` has a module with a TABLE."""

import importlib

from gpuprof.tables.base import SummaryTable


def find_table(name: str) -> SummaryTable:
    table: SummaryTable = importlib.import_module(f"{__name__}.{name}").TABLE
    return table
