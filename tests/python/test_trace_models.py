"""opdiff trace on real models from Hugging Face."""

import os

import pytest

if not os.environ.get("OPDIFF_TEST_FULL"):
    pytest.skip("real models are traced only if OPDIFF_TEST_FULL is set", allow_module_level=True)

import shutil
from types import SimpleNamespace

import torch
import transformers
from in_models import PROMPTS, faults_of, layer_in, layers_of, record, variant


@pytest.fixture(
    scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
)
def real(request, tmp_path_factory):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        request.param, dtype=torch.float32, attn_implementation="eager"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(request.param)
    prompts = [tokenizer(text, return_tensors="pt").input_ids for text in PROMPTS]
    folder = tmp_path_factory.mktemp("real")
    yield SimpleNamespace(model=model, prompts=prompts, folder=folder)
    shutil.rmtree(folder)


def test_sound_runs_do_not_diverge(real, trace):
    def run(dtype, attention):
        path = real.folder / f"{dtype}-{attention}"
        return record(variant(real.model, dtype, attention), path, real.prompts)

    def perturb(_, __, embeddings):
        return embeddings * (1 + torch.randn_like(embeddings) * 2**-9)

    eager, sdpa = run(torch.float32, "eager"), run(torch.float32, "sdpa")
    narrow_eager, narrow_sdpa = run(torch.bfloat16, "eager"), run(torch.bfloat16, "sdpa")
    torch.manual_seed(0)
    with real.model.get_input_embeddings().register_forward_hook(perturb):
        perturbed = record(real.model, real.folder / "perturbed", real.prompts)
    for reference, target, noises in [
        (eager, narrow_eager, [narrow_sdpa, perturbed]),
        (eager, sdpa, [narrow_eager]),
        (narrow_eager, narrow_sdpa, [eager]),
    ]:
        for more in [[], *(["--noise", noise] for noise in noises)]:
            report = trace(reference, target, *more)
            assert report["first_divergence"] is None
            assert report["compared"]["steps"] == 20
            assert not any(report["not_compared"].values())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_each_fault_is_placed_at_its_layer(dtype, real, trace):
    prompts = real.prompts[2:3]
    reference = record(real.model, real.folder / "reference", prompts)
    model = variant(real.model, dtype)
    layers = layers_of(model)
    for i, (fault, kind) in enumerate(faults_of(model).items()):
        layer = (7 * i + 17) % len(layers)
        with fault(model, layers[layer]):
            report = trace(reference, record(model, real.folder / "target", prompts), status=1)
        assert layer_in(report["first_divergence"]) == layer, fault.__name__
        assert kind in (None, report["divergences"][0]["kind"]), fault.__name__
