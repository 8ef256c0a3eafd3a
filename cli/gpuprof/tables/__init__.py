"""The tables of a summary. One that does not count events has a module with a TABLE."""

import importlib

from gpuprof.tables import events
from gpuprof.tables.base import SummaryTable


def find_table(name: str) -> SummaryTable:
    known = next((table for table in events.TABLES if table.name == name), None)
    return known or importlib.import_module(f"{__name__}.{name}").TABLE
