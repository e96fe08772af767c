"""Where a job is, or was when it raised, as text without the worker's own frames."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

_LONGEST = 16_000
_kept: dict[tuple[tuple[str, int, int], ...], str] = {}
_MOST_KEPT = 200


def storable(text: str, longest: int = _LONGEST) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]} [...] {text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def is_the_workers(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("duetime._worker.")


def stack_of_error(error: BaseException) -> str:
    """Formatting frames takes longer than a retry, and failures repeat, so the text is kept."""
    steps, path, step = [], [], error.__traceback__
    while step:
        if not is_the_workers(step.tb_frame):
            steps.append(step)
            path.append((step.tb_frame.f_code.co_filename, step.tb_lineno, step.tb_lasti))
        step = step.tb_next
    if (stack := _kept.get(key := tuple(path))) is None:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        each = (traceback.format_tb(step, limit=1)[0] for step in steps)
        stack = _kept[key] = storable("".join(each))
    return stack


def stack_of_thread(thread_id: int) -> str:
    """From where the worker called the job."""
    top = sys._current_frames().get(thread_id)
    frames = []
    for frame, _ in traceback.walk_stack(top) if top else ():
        if is_the_workers(frame):
            break
        frames.append(frame)
    return _format(reversed(frames))


def stack_of_coroutine(coroutine: Any) -> str:
    return _format(frame for frame in _awaiting(coroutine) if not is_the_workers(frame))


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _format(frames: Iterable[FrameType]) -> str:
    summary = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)
    return storable("".join(summary.format()))
