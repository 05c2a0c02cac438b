"""What a Python kernel depends on besides its libraries: its sources, and torch's switches."""

import functools
import inspect
import operator
import os
import platform
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

Facts = list[tuple[str, str]]
# The kernel's own file, all sources that are loaded, and the facts.
Inspection = tuple[str, list[str], Facts]

_SWITCHES = (
    "__version__",
    "version.cuda",
    "are_deterministic_algorithms_enabled",
    "get_num_threads",
    "backends.cpu.get_cpu_capability",
    "get_float32_matmul_precision",
    "backends.cuda.matmul.fp32_precision",
    "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "backends.cuda.matmul.allow_fp16_accumulation",
    "backends.cuda.flash_sdp_enabled",
    "backends.cuda.mem_efficient_sdp_enabled",
    "backends.cuda.cudnn_sdp_enabled",
    "backends.cudnn.deterministic",
    "backends.cudnn.benchmark",
    "backends.mkldnn.enabled",
    "backends.mkldnn.matmul.fp32_precision",
)
_OF_A_GPU = ("cuda.get_device_name", "cuda.get_device_capability", "backends.cudnn.version")


def _torch_facts(torch: Any) -> Facts:
    facts = []
    for name in _SWITCHES + (_OF_A_GPU if torch.cuda.is_initialized() else ()):
        try:
            value = operator.attrgetter(name)(torch)
            value = value() if callable(value) else value
        except (AttributeError, RuntimeError):
            continue  # torch lacks it, or has been told to use another switch in its place
        facts.append((f"torch.{name.strip('_').replace('get_', '')}", str(value)))
    return facts


_OWN = os.path.dirname(os.path.realpath(__file__))
_executed: set[str] = set()


def note_executed_files() -> None:
    """From now on, a file that is run without being imported by name is a source too."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            _executed.add(os.path.abspath(getattr(arguments[0], "co_filename", "")))

    sys.addaudithook(note)


def _file_of(module: object) -> str:
    # Lazy modules import whatever they are asked for, so only what is there already is read.
    file = inspect.getattr_static(module, "__file__", None)
    return file if isinstance(file, str) else ""


@functools.lru_cache(maxsize=1)
def _sources(_files_seen: int) -> list[str]:
    """Each package's folder and each lone module, but for the standard library's and opdiff's."""
    found = set()
    standard = os.path.realpath(sysconfig.get_path("stdlib"))
    for name, module in list(sys.modules.items()):
        parent = sys.modules.get(name.rpartition(".")[0])
        file = "" if parent is not None and _file_of(parent) else _file_of(module)
        if name == "opdiff" or not file.endswith(".py") or not os.path.isfile(file):
            continue
        file = os.path.realpath(file)
        source = os.path.dirname(file) if file.endswith("/__init__.py") else file
        if os.path.dirname(source) != standard:
            found.add(source)
    covered = tuple(f"{source}/" for source in found)
    for file in map(os.path.realpath, list(_executed)):
        is_standard = file.startswith(standard) and "-packages/" not in file
        if os.path.isfile(file) and not is_standard and not file.startswith((*covered, _OWN)):
            found.add(file)
    return sorted(found)


def _inspect(own: str) -> Inspection:
    facts = [("python", platform.python_version())]
    if "torch" in sys.modules:
        facts += _torch_facts(sys.modules["torch"])
    return own, _sources(len(sys.modules) + len(_executed)), facts


def inspector(function: Any, file: str = "") -> Callable[[], Inspection]:
    """With no `file`, the one that defines the function, if there is one."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    file = file or (code.co_filename if code else "")
    return functools.partial(_inspect, os.path.realpath(file) if os.path.isfile(file) else "")
