"""Keeps a tracker out of a model's blocks, which make most of the calls and seldom any part of the loss."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from torch import nn
from torch.compiler import is_compiling
from torch.overrides import _get_current_function_mode, _pop_mode, _push_mode

from motley._losses.terms import Tracker


class Blocks:
    """They are passed over once a pass has shown that they compute no single numbers."""

    def __init__(self, blocks: Sequence[nn.Module] = ()) -> None:
        self._blocks = blocks
        self._have_run = self._are_quiet = self._have_computed = False

    def look_again(self) -> None:
        self._are_quiet = False

    def track(self, tracker: Tracker, work: Callable[[], Any]) -> Any:
        """Return what work() does, under the tracker."""
        # New hooks would have a compiled model compiled again at every pass. The first pass shows if it is one.
        if not self._have_run or self._have_computed or _has_compiled():
            self._have_run = True
            with tracker:
                return work()
        skipped, noted = list[nn.Module](), 0

        def enter(block: nn.Module, _args: Any) -> None:
            nonlocal noted
            noted = tracker.noted
            if self._are_quiet and not is_compiling() and _get_current_function_mode() is tracker:
                skipped.append(block)
                _pop_mode()

        def leave(block: nn.Module, _args: Any, _result: Any) -> None:
            self._have_computed |= tracker.noted > noted
            if skipped and skipped[-1] is block:
                skipped.pop()
                _push_mode(tracker)

        with ExitStack() as undo:
            for block in self._blocks:
                undo.enter_context(block.register_forward_pre_hook(enter, prepend=True))
                undo.enter_context(block.register_forward_hook(leave, always_call=True))
            undo.enter_context(tracker)
            undo.callback(lambda: _push_mode(tracker) if skipped else None)  # an interrupt calls no hook
            result = work()
        self._are_quiet = True
        return result


def _has_compiled() -> bool:
    compiler = sys.modules.get("torch._dynamo.convert_frame")
    return bool(compiler and compiler.input_codes.seen)
