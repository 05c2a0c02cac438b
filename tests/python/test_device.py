"""A device other than the CPU, imitated through torch's slot for other vendors' hardware."""

import subprocess
import sys

# A backend can be registered once in a process.
PROGRAM = """
import torch, opdiff
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

queue = []

class Module:
    is_available = is_initialized = staticmethod(lambda: True)
    _is_in_bad_fork = staticmethod(lambda: False)
    current_device = staticmethod(lambda: 0)
    device_count = staticmethod(lambda: 1)
    manual_seed_all = staticmethod(lambda seed: None)

    @staticmethod
    def synchronize(device=None):
        while queue:
            queue.pop(0)()

_setup_privateuseone_for_python_backend("npu", Module)

class OnNpu(torch.Tensor):
    @staticmethod
    def __new__(cls, own):
        self = torch.Tensor._make_wrapper_subclass(
            cls, own.shape, own.stride(), own.storage_offset(), dtype=own.dtype, device="npu:0")
        self.own = own
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        own = lambda x: x.own if isinstance(x, OnNpu) else x
        result = func(*tree_map(own, args), **tree_map(own, kwargs or {}))
        leaves = func is torch.ops.aten.copy_.default or "device" in (kwargs or {})
        return result if leaves else OnNpu(result)

usual_to = torch.Tensor.to
torch.Tensor.to = lambda x, to: OnNpu(x.clone()) if "npu" in str(to) else usual_to(x, to)

def launch(a, b, out, overrun=0):
    assert a.device.type == "npu"
    queue.append(lambda: out.own.as_strided((out.numel() + overrun,), (1,)).zero_())
    queue.append(lambda: torch.matmul(a.own, b.own, out=out.own))

def allocate(a, b):
    out = OnNpu(torch.zeros(a.shape[0], b.shape[1], dtype=a.dtype))
    launch(a, b, out)
    return out

limits = dict(path="bf16", device="npu", max_shapes=3)
for function in (launch, allocate):
    report = opdiff.check("gemm", function, **limits)
    assert report, report
report = opdiff.check("gemm", lambda a, b, out: launch(a, b, out, 1), **limits)
assert report.kinds == ["out-of-bounds"], report

a, b = torch.randn(20, 30).to("npu"), torch.randn(30, 40).to("npu")
assert opdiff.verify("gemm", (a, b), allocate(a, b))
assert opdiff.compare(allocate, lambda a, b: a.own @ b.own, (a, b))
print("judged")
"""


def test_queued_work_is_waited_for_and_the_guards_reach_the_device():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert run.stdout == "judged\n", run.stderr
