"""A thread's Python stack, cut down to the program's own frames."""

from __future__ import annotations

import dis
import functools
import gc
import os
import sys
from types import CodeType, FrameType
from typing import NamedTuple

from gpuprof.protocol import libraries, notes

_PACKAGE = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120 (pathlib is slow to load)
_WORKLOADS = os.path.join(_PACKAGE, "profiles")  # noqa: PTH118
# A thread gives up the GIL at these only because it was asked to.
_RESUME = dis.opmap.get("RESUME")
_LOOPING = {
    code for name, code in dis.opmap.items() if "JUMP" in name or name in ("RESUME", "FOR_ITER")
}

_DEEPEST_IN_FRAMEWORK = 8
_is_wrapper = functools.lru_cache(1 << 12)(libraries.is_wrapper)

Frames = tuple[tuple[str, int, str], ...]


class Stack(NamedTuple):
    frames: Frames = ()  # from the inside out
    callee: tuple[str, str] | None = None  # the library's file and function
    pause: str = ""
    remark: str = ""  # in place of a callee
    framework: Frames = ()  # inside the first of the program's own

    def as_text(self) -> str:
        callee = libraries.name_call(*self.callee) if self.callee else ""
        lines = [notes.name_frame(*frame) for frame in self.frames]
        inside = [notes.FRAMEWORK + notes.name_frame(*frame) for frame in self.framework]
        return "\n".join([self.remark or callee, *lines, *inside]) if lines else ""


class _File(NamedTuple):
    is_own: bool
    is_agent: bool
    pauses: dict[str, str]
    in_framework: str


class _Files(dict[str, _File]):
    def __missing__(self, path: str) -> _File:
        is_agent = path.startswith(_PACKAGE + os.sep) and not path.startswith(_WORKLOADS)
        is_main = path == getattr(sys.modules["__main__"], "__file__", None)
        is_own = not is_agent and (path.startswith(_WORKLOADS) or not libraries.is_installed(path))
        in_framework = "" if is_agent else libraries.find_in_framework(path)
        self[path] = _File(is_own or is_main, is_agent, libraries.list_pauses(path), in_framework)
        return self[path]


files = _Files()


def walk(innermost: FrameType | None, *, is_late: bool = False) -> Stack:
    """An operator such as `in` keeps the GIL until the next call or loop, which is innocent."""
    instruction = _find_instruction(innermost) if innermost else None
    was_held_up = is_late and instruction in _LOOPING
    if innermost and was_held_up and instruction == _RESUME:
        innermost = innermost.f_back
    frames: list[tuple[str, int, str]] = []
    inside: list[tuple[str, int, str]] = []
    frame, callee, pause = innermost, None, ""
    while frame is not None:
        code = frame.f_code
        file = files[code.co_filename]
        if file.is_own:
            frames.append((code.co_filename, _find_line(frame), code.co_name))
        elif not file.is_agent:
            pause = file.pauses.get(code.co_name, pause)
            if not frames and not _is_wrapper(code.co_name):
                callee = code.co_filename, _name(code)
                if file.in_framework:
                    inside.append((file.in_framework, _find_line(frame), code.co_name))
        frame = frame.f_back
    is_own = innermost is not None and files[innermost.f_code.co_filename].is_own
    remark = notes.HELD_UP if was_held_up else notes.IN_PYTHON
    remark = remark if is_own and instruction in _LOOPING else ""
    return Stack(tuple(frames), callee, pause, remark, tuple(inside[-_DEEPEST_IN_FRAMEWORK:]))


class Caller(NamedTuple):
    """The program's nearest frame, while it is inside a call."""

    frame: FrameType | None = None
    frames: Frames = ()


def find_caller(frame: FrameType | None, outer: Caller) -> Caller:
    """Quick enough for each call of a module: what lies beyond the outer call is known."""
    nearest, frames = None, []
    while frame is not None and frame is not outer.frame:
        code = frame.f_code
        if files[code.co_filename].is_own:
            nearest = nearest or frame
            frames.append((code.co_filename, _find_line(frame), code.co_name))
        frame = frame.f_back
    if frame is not None:  # it may have moved on, inside a range of the program's own
        frames += [(outer.frames[0][0], _find_line(frame), outer.frames[0][2]), *outer.frames[1:]]
    return Caller(nearest or frame, tuple(frames))


def find_frames() -> dict[int, FrameType]:
    """By thread. Python 3.11 can deadlock if a collection starts inside this call."""
    must_pause = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if must_pause:
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        if must_pause:
            gc.enable()


def _name(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)


def _find_instruction(frame: FrameType) -> int:
    return frame.f_code.co_code[frame.f_lasti]


def _find_line(frame: FrameType) -> int:
    """The jump at a loop's end may have no line of its own."""
    if number := frame.f_lineno:
        return number
    code = frame.f_code
    earlier = [
        line for offset, line in dis.findlinestarts(code) if line and offset <= frame.f_lasti
    ]
    return earlier[-1] if earlier else code.co_firstlineno
