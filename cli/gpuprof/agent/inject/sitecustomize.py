"""Python runs this at start-up when `gpuprof run` has put its folder on PYTHONPATH.

Every Python that the command starts gets here, so this does little until torch is imported.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _inject() -> None:
    try:
        from gpuprof.agent.attach import inject

        inject()
    except Exception as error:  # the program must still run
        print("gpuprof: cannot attach to this torch:", repr(error), file=sys.stderr)


def _wait_for_torch() -> None:
    try:
        import pkgutil  # noqa: F401 (runpy needs it)
        import runpy
    except ImportError:  # a tool's cut-down Python, such as the one inside ncu, runs no torch
        return
    runpy.run_path(_HERE + "/../bootstrap.py")
    if "gpuprof_shadow" in sys.modules:
        from gpuprof.agent import harmless

        harmless.install(sys.modules["gpuprof_shadow"])
    if "GPUPROF_PATCHED" in os.environ:
        from gpuprof.agent import patched

        patched.install(os.environ["GPUPROF_PATCHED"])
    from gpuprof.agent.imports import after_import

    after_import("torch", _inject)


def _run_the_users_own() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if sys.version_info >= (3, 9):  # noqa: UP036
    if "GPUPROF_SHADOW" in os.environ:
        __import__("gpuprof_shadow").install()
    _wait_for_torch()
_run_the_users_own()
