"""A pipe can be read only once, and a question may take two readings."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from weakref import finalize

from gpuprof.errors import GpuprofError


class SavedPipe:
    """A pipe's content, in a file that lasts as long as this object does."""

    def __init__(self, pipe: Path) -> None:
        finalize(self, (files := ExitStack()).close)
        try:
            copy = files.enter_context(tempfile.NamedTemporaryFile(prefix="gpuprof-"))  # noqa: SIM115
            with pipe.open("rb") as source:
                shutil.copyfileobj(source, copy)
            copy.flush()
        except OSError as error:
            fix = "Check that the temporary folder has room."
            raise GpuprofError(f"Cannot read {pipe}: {error.strerror}. {fix}") from error
        self.path = Path(copy.name)
