"""Helpers of kernels, which LLVM pastes into their callers.

numba has two ways of its own. One optimises each helper alone and again in every caller, which can undo a
loop's vectorisation. The other types and lowers it anew for every call. Both are slower to compile.
As in `kernel_cache`, the names used here are private to numba.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core import compiler, types
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call the function, with positional arguments. Python can still call it too."""

    class Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            plain = tuple(map(unliteral, arguments))
            return None if keywords else _lowered(function, plain, ConfigStack().top().nrt).signature

    infer_global(function, types.Function(Typing))

    @lower_builtin(function, VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        helper = _lowered(function, signature.args, context.enable_nrt)
        context.add_linking_libs([helper.library])
        return context.call_internal(builder, helper.fndesc, signature, values)

    return function


@cache
def _lowered(function: Callable[..., Any], arguments: tuple[Any, ...], counts_references: bool) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model = counts_references, "numpy"
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Unfinished(target.codegen(), function.__name__)
    return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)


class _Unfinished(JITCodeLibrary):
    """Code that is only ever linked into other code, so it is neither optimised nor made executable."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
