"""What a report says of a failure must hold when it is followed up."""

import pytest
import torch
import torch.nn.functional as F

import opdiff


def softmax_wrong_if(condition, calls=None):
    def softmax(x):
        if calls is not None:
            calls.append(x.shape)
        return x.softmax(-1) * (1.5 if condition(*x.shape) else 1)

    return softmax


def test_advice_is_given_only_where_following_it_helps():
    def gelu(gate, up, where):
        return F.gelu(gate, approximate="tanh" if where(gate.shape[1]) else "none") * up

    def advice(where, activation="gelu"):
        return opdiff.check("glu", lambda g, u: gelu(g, u, where), "fp32", activation=activation)

    assert advice(lambda n: True).advice == "activation=gelu_tanh"
    assert advice(lambda n: True, "gelu_tanh")
    partly = advice(lambda n: n > 256)
    assert (partly.kinds, partly.advice) == (["formula"], "")
    assert "fails only when n > 256" in partly


def test_shrinking_does_not_grow_a_large_case():
    calls = []
    function = softmax_wrong_if(lambda rows, n: n > 262144, calls)
    report = opdiff.check("softmax", function, "fp32", shapes=[{"rows": 1, "n": 300000}])
    assert "fails only when n > 262144" in report
    assert max(shape.numel() for shape in calls) < 600000


def test_shrinking_keeps_to_the_fault():
    def softmax(x):
        assert x.shape != (1, 2)
        return softmax_wrong_if(lambda rows, n: n > 1000)(x)

    assert "smallest failing case: softmax path=fp32 rows=1 n=1001" in opdiff.check(
        "softmax", softmax, "fp32"
    )


def test_a_bound_is_a_size_that_passed():
    report = opdiff.check("softmax", softmax_wrong_if(lambda rows, n: n < 100), "fp32")
    assert "fails only when n < 127" in report


@pytest.mark.parametrize("make", [torch.zeros_like, torch.ones_like, torch.randn_like])
def test_garbage_has_no_name(make):
    for op, statement in [("attention", {"causal": "top_left"}), ("rope", {"pairing": "half"})]:
        report = opdiff.check(op, lambda x, *_: make(x), "bf16", max_shapes=12, **statement)
        assert report.kinds == ["unexplained"], report


def test_a_large_result_is_named_from_some_of_its_rows():
    torch.manual_seed(0)
    x, weight = torch.randn(1024, 1024), torch.randn(1024)
    report = opdiff.verify("rmsnorm", (x, weight), F.rms_norm(x, [1024], 1 + weight, 1e-6))
    assert report.advice == "weight_offset=1", report
