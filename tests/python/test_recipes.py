"""The recipes as docs/recipes.md prints them, on CPU stand-ins for the kernels."""

import re
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RECIPES = re.findall(r"```python\n(.*?)```", (HERE / "../../docs/recipes.md").read_text(), re.S)


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch):
    monkeypatch.syspath_prepend(HERE / "stand_ins")


def run(marker, change=("", "")):
    (recipe,) = (text for text in RECIPES if marker in text)
    assert change[0] in recipe
    exec(recipe.replace('device="cuda"', 'device="cpu"').replace(*change), {"__name__": "__main__"})


def test_flash_attention():
    run("flash_attn_func")
    with pytest.raises(AssertionError, match="mask: "):
        run("flash_attn_func", ("window - 1", "window"))


def test_vllm_rotary_embedding():
    run("rotary_embedding")
    with pytest.raises(AssertionError, match="pairing: "):
        run("rotary_embedding", ('pairing == "half"', "True"))


def test_triton_matmul():
    run("import matmul")
    assert len(sys.modules["matrix_multiplication"].tuned) == 8


def test_deep_gemm():
    run("fp8_gemm_nt")
    with pytest.raises(AssertionError, match="offset: takes b_scale from block of k"):
        run("fp8_gemm_nt", ("(b, b_scale), out", "(b, b_scale.flip(1)), out"))


def test_paged_decode():
    run("flash_attn_with_kvcache")
    with pytest.raises(AssertionError, match="mask: "):
        run("flash_attn_with_kvcache", ("=kv_lens", "=(kv_lens - 1).clamp(min=1)"))


def test_vllm_fused_add_rms_norm():
    run("fused_add_rms_norm")
    with pytest.raises(AssertionError, match="FAIL"):
        run("fused_add_rms_norm", ("weight, eps)", "weight, 1e-6)"))
