"""A function in a worker process: how it gets there, and the worker's side."""

import importlib.machinery
import importlib.util
import io
import os
import pickle
import sys
import traceback
from typing import Any

from ._calling import Caller, Function, name_of
from ._check import kernel_of
from ._core import Kernel, Statement, UsageError, serve
from ._identity import inspector, note_executed_files


def pack(function: Function, framework: str) -> bytes:
    """The function, and all that a worker needs to unpickle it."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # Triton's kernels hold locks and compiled code, so they are made again.
            if type(value).__name__ in ("JITFunction", "InterpretedFunction"):
                return sys.modules["triton"].jit, (value.fn,)
            return super().reducer_override(value)

    # A module that was loaded by its path, as a test's may be, cannot be imported by its name.
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    top = module.__name__.partition(".")[0] if module else ""
    by_value = hasattr(module, "__file__") and not importlib.machinery.PathFinder.find_spec(top)
    stream = io.BytesIO()
    pickle.dump((sys.path, framework), stream)
    if by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(stream).dump(function)
    except Exception as error:
        raise UsageError(
            f"{name_of(function)} cannot be sent to a worker ({error}); "
            "define it at the top of a module that can be imported"
        ) from error
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return stream.getvalue()


def _unpack(payload: bytes) -> Kernel:
    stream = io.BytesIO(payload)
    sys.path[:], framework = pickle.load(stream)
    function = pickle.load(stream)
    return Kernel(Statement(""), Caller(function, framework), None, [], inspector(function))


def _import(target: str) -> Kernel:
    file, _, name = target.rpartition(":")
    stem = os.path.splitext(os.path.basename(file))[0]
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    sys.argv = [file]
    spec = importlib.util.spec_from_file_location(stem, os.path.abspath(file))
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(stem, module)
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        own = [
            n
            for n, v in vars(module).items()
            if callable(v) and getattr(v, "__module__", "") == stem
        ]
        raise UsageError(f"it has no function '{name}'; choose from: {', '.join(own) or 'none'}")
    return kernel_of(getattr(module, name), "", {}, spec.origin or file)


def main(target: str) -> None:
    """Serves FILE.py:FUNCTION, or with no target, the function that opdiff sends."""

    def load(payload: bytes) -> Kernel | str:
        try:
            return _import(target) if target else _unpack(payload)
        except UsageError as error:
            return str(error)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return f"{type(error).__name__}: {error}"

    note_executed_files()
    serve(load)
