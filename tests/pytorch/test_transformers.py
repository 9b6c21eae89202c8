import pytest
import torch
import transformers
from plain import full_only

import attnjit.transformers

SIZES = {"vocab_size": 99, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "pad_token_id": 0}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2}
MODELS = {
    "llama": {},
    "gemma2": {"sliding_window": 6, "attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 7},
    "gpt_oss": {"sliding_window": 6, "num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": {"attention_chunk_size": 6, "num_local_experts": 2, "intermediate_size_mlp": 64},
}


def tiny(name, device):
    config = transformers.AutoConfig.for_model(name, **SIZES, **HEADS, **MODELS[name])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="attnjit")
    for path, parameter in model.named_parameters():
        if path.endswith("sinks"):
            parameter.normal_(1, 1)
    return model.to(device).eval()


def both(model, peer, run, *arguments):
    results = []
    for implementation in ("attnjit", peer):
        model.set_attn_implementation(implementation)
        assert model.config._attn_implementation == implementation
        results.append(run(*arguments))
    return results


def padded(device):
    """A full row, one padded on the left, and one with a hole."""
    mask = torch.ones(3, 20, dtype=torch.long, device=device)
    mask[1, :7] = mask[2, 4:9] = 0
    return {"input_ids": torch.randint(1, 99, mask.shape, device=device), "attention_mask": mask}


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_logits_match_eager(name, device):
    model, batch = tiny(name, device), padded(device)
    ids, real = batch["input_ids"], batch["attention_mask"].bool()
    assert_close(*both(model, "eager", lambda: model(ids).logits))
    assert_close(*both(model, "eager", lambda: model(**batch).logits[real]))

    def in_two_chunks():
        start = model(ids[:, :11], attention_mask=real[:, :11], use_cache=True)
        cache = next(value for value in start.values() if isinstance(value, transformers.Cache))
        return model(ids[:, 11:], real, None, cache).logits

    assert_close(*both(model, "eager", in_two_chunks))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
def test_generation_matches_eager(name, cache, device):
    model, batch = tiny(name, device), padded(device)
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    for rows in (slice(0, 1), slice(0, 3)):
        inputs = {key: value[rows] for key, value in batch.items()} | options
        inputs.update(max_new_tokens=4, cache_implementation=cache)
        assert_close(*both(model, "eager", lambda given: model.generate(**given).logits, inputs))


def test_packed_sequences_do_not_see_each_other(device):
    model, ids = tiny("llama", device), padded(device)["input_ids"][:1]
    positions = torch.cat([torch.arange(12), torch.arange(8)])[None].to(device)
    assert_close(model(ids, position_ids=positions, use_cache=False).logits[:, 12:], model(ids[:, 12:]).logits)


def test_an_encoder_sees_both_ways(device):
    config = transformers.BertConfig(**SIZES, num_attention_heads=4, initializer_range=0.2)
    model, batch = transformers.BertModel(config).to(device).eval(), padded(device)
    assert_close(*both(model, "eager", lambda: model(**batch).last_hidden_state))
    assert_close(*both(model, "eager", lambda: model(batch["input_ids"]).last_hidden_state))


def test_a_model_compiles_whole(device):
    model, batch = tiny("gemma2", device), padded(device)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(compiled(**batch, use_cache=False).logits, model(**batch).logits)


def test_training_is_refused(device):
    with torch.enable_grad(), pytest.raises(attnjit.UnsupportedError, match="no backward pass"):
        tiny("llama", device)(**padded(device))


@full_only
def test_smollm2_generates_the_same_tokens(device):
    name = "HuggingFaceTB/SmolLM2-135M"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="attnjit")
    model.to(device)
    prompts = ["The three laws of motion, as Newton first wrote them down, are", "def fibonacci(n):", "Once"]
    for count in (1, 3):
        batch = tokenizer(prompts[:count], return_tensors="pt", padding=True).to(device)
        ours, theirs = both(model, "sdpa", lambda x: model.generate(**x, max_new_tokens=32, do_sample=False), batch)
        assert ours.tolist() == theirs.tolist()
