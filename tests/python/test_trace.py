"""opdiff.record and opdiff trace, on tiny random models."""

import json

import pytest
import torch
import transformers
from in_models import FAULTS, ROTARY_FAULTS, layer_in, layers_of, pairing, record, variant
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import opdiff

TOKENS = torch.randint(3, 100, (2, 1, 12), generator=torch.Generator().manual_seed(0))


def tiny(family, **more):
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **sizes | heads | special | more)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


@pytest.fixture(scope="module")
def llama():
    return tiny("llama")


@pytest.fixture(scope="module")
def reference(llama, tmp_path_factory):
    return record(llama, tmp_path_factory.mktemp("trace") / "reference.safetensors", TOKENS)


@pytest.mark.parametrize("fault", [*ROTARY_FAULTS, *FAULTS], ids=lambda fault: fault.__name__)
def test_a_fault_is_placed_and_named(fault, llama, reference, trace, tmp_path):
    model = variant(llama, torch.bfloat16)
    with fault(model, layers_of(model)[1]):
        report = trace(reference, record(model, tmp_path / "target", TOKENS), status=1)
    assert layer_in(report["first_divergence"]) == 1
    kind = (ROTARY_FAULTS | FAULTS)[fault]
    assert kind in (None, report["divergences"][0]["kind"])
    assert {layer_in(each["tensor"]) for each in report["divergences"]} == {1}


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("gpt_neox", {}),
        ("gemma3_text", {"head_dim": 16, "sliding_window": 5}),
        ("mixtral", {"num_local_experts": 4}),
    ],
)
def test_sound_runs_with_padding_and_a_cache_pass(family, more, trace, tmp_path):
    def run(model, path):
        mask = torch.ones(2, 12, dtype=torch.long)
        mask[0, :3] = 0
        with torch.no_grad(), opdiff.record(model, tmp_path / path):
            cache = transformers.DynamicCache(config=model.config)
            model(TOKENS[:, 0, :11], attention_mask=mask[:, :11], cache=cache)
            model(TOKENS[:, 0, 11:], attention_mask=mask, cache=cache)
        return path

    model = tiny(family, **more)
    report = trace(run(model, "eager"), run(variant(model, torch.bfloat16, "sdpa"), "sdpa"))
    assert report["first_divergence"] is None
    assert report["logits"]["positions"] == 21
    assert not report["not_compared"]["calls"]
    assert "attention" in {each["op"] for each in report["tensors"] if each["own_inputs"]}


def test_two_faults_are_told_from_what_they_pass_on(llama, reference, trace, tmp_path):
    first, second = (layers_of(llama)[i] for i in (0, 2))
    with pairing(llama, first), pairing(llama, second):
        report = trace(reference, record(llama, tmp_path / "target", TOKENS), status=1)
    early, _, late, _ = report["divergences"]
    assert (layer_in(early["tensor"]), layer_in(late["tensor"])) == (0, 2)
    assert early["inherited"] == 0
    assert min(early["added"], late["added"], late["inherited"]) > 0.1
    between = [each for each in report["tensors"] if layer_in(each["name"]) == 1 and each["op"]]
    assert all(each["error"] > 0.01 and each["own_inputs"] == "passed" for each in between)


def test_the_exported_call_replays(llama, reference, trace, opdiff_command, tmp_path):
    with pairing(llama, layers_of(llama)[1]):
        record(llama, tmp_path / "target", TOKENS)
    trace(reference, "target", "--export", "call", "--html", "page.html", status=1)
    assert "<svg" in (tmp_path / "page.html").read_text()
    replay = opdiff_command("check", "call")
    assert replay.returncode == 1
    assert "behaves as pairing=interleaved" in replay.stdout
    assert "not an empty folder" in trace(reference, "target", "--export", "call", status=2)

    inputs = load_file(tmp_path / "call/inputs/rope.safetensors")
    (u, v), cos, sin = inputs["x"].chunk(2, -1), inputs["cos"][:, None], inputs["sin"][:, None]
    mended = torch.cat([u * cos - v * sin, u * sin + v * cos], -1)
    save_file({"y": mended}, tmp_path / "call/outputs/rope.safetensors")
    assert opdiff_command("check", "call").returncode == 0

    save_file(inputs | {"x": mended}, tmp_path / "call/inputs/rope.safetensors")
    assert "not the inputs that were exported" in opdiff_command("check", "call").stderr


def test_other_tokens_are_refused(llama, reference, trace, tmp_path):
    other = TOKENS.clone()
    other[1, 0, 7] += 1
    assert "token 7 of step 1" in trace(reference, record(llama, tmp_path / "a", other), status=2)
    assert "2 steps" in trace(reference, record(llama, tmp_path / "b", other[:1]), status=2)


class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.RMSNorm(64)
        self.product = torch.nn.Linear(64, 192)
        self.is_causal = True

    def forward(self, x):
        q, k, v = self.product(self.norm(x)).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)


def test_a_plain_module_and_autocast(trace, tmp_path):
    torch.manual_seed(0)
    model, inputs = Plain(), [torch.randn(2, 50, 64)]
    record(model, tmp_path / "reference", inputs)
    with torch.autocast("cpu", torch.bfloat16):
        assert (
            trace("reference", record(model, tmp_path / "a", inputs))["compared"]["calls_judged"]
            == 3
        )
        model.is_causal = False
        report = trace("reference", record(model, tmp_path / "b", inputs), status=1)
    assert (report["first_divergence"], report["divergences"][0]["kind"]) == ("attention", "mask")


def test_recording_changes_nothing_and_leaves_nothing(llama, tmp_path):
    find = transformers.AttentionInterface.get_interface
    with opdiff.record(llama) as recording:
        logits = llama(TOKENS[0]).logits
        recording.add("mine", logits[0, 0])
    assert torch.equal(logits, llama(TOKENS[0]).logits)
    assert transformers.AttentionInterface.get_interface is find
    assert not any(module._forward_hooks for module in llama.modules())
    recording.save(tmp_path / "trace")
    with safe_open(tmp_path / "trace", "pt") as stored:
        assert torch.equal(stored.get_tensor("0/lm_head"), logits)
        assert json.loads(stored.metadata()["steps"])[0][-1]["name"] == "mine"

    before = (tmp_path / "trace").read_bytes()
    with pytest.raises(IndexError), opdiff.record(llama, tmp_path / "trace"):
        llama(TOKENS[0] + 100)
    assert (tmp_path / "trace").read_bytes() == before
    with pytest.raises(opdiff.UsageError, match="nothing was recorded"):
        opdiff.record(llama).save(tmp_path / "empty")


def test_a_tipped_choice_of_expert_hides_no_broken_expert(trace, tmp_path):
    model = tiny("mixtral", num_local_experts=8, num_hidden_layers=4)
    tokens = torch.randint(3, 100, (1, 1, 60), generator=torch.Generator().manual_seed(1))
    right = record(model, tmp_path / "reference", tokens)
    model = variant(model, torch.bfloat16)
    sound = trace(right, record(model, tmp_path / "target", tokens))
    assert layer_in(sound["not_compared"]["after_choices"][0]) <= 2
    layers_of(model)[2].mlp.experts.down_proj.data.zero_()
    report = trace(right, record(model, tmp_path / "target", tokens), status=1)
    assert layer_in(report["first_divergence"]) == 2


def test_a_call_below_the_stated_precision_diverges(llama, reference, trace, tmp_path):
    model = variant(llama, torch.float32)
    mlp = layers_of(model)[1].mlp.bfloat16()
    mlp.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    mlp.register_forward_hook(lambda _, inputs, result: result.float())
    target = record(model, tmp_path / "target", TOKENS)
    first = trace(reference, target, "--precision", "fp32", status=1)["divergences"][0]
    assert (layer_in(first["tensor"]), first["kind"]) == (1, "precision")


def test_neither_a_narrow_mask_nor_a_copy_of_the_target_widens_the_band(trace, tmp_path):
    layers = {f"layer{i}": torch.randn(20, 64, generator=torch.manual_seed(i)) for i in range(12)}
    wrong = {**layers, "layer10": layers["layer10"] + 1e-3 * layers["layer0"]}
    mask = {"mask": torch.ones(20, 20, dtype=torch.bfloat16)}
    for name, tensors in (("r", layers | mask), ("t", wrong | mask), ("n", wrong | mask)):
        save_file(tensors, tmp_path / f"{name}.safetensors")
    for noise in ([], ["--noise", "n.safetensors"]):
        report = trace("r.safetensors", "t.safetensors", *noise, status=1)
        assert report["first_divergence"] == "layer10"
