import copy
import functools

import pytest
import torch
import transformers
from plain import full_only
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import masking_utils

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


@pytest.mark.parametrize("name", MODELS)
def test_attentions_match_eager(name, device):
    model, batch = tiny(name, device), padded(device)
    real = batch["attention_mask"].bool()
    ours, eager = both(model, "eager", lambda: model(**batch, output_attentions=True).attentions)
    assert len(ours) == 2
    assert_close([layer.transpose(1, 2)[real] for layer in ours], [layer.transpose(1, 2)[real] for layer in eager])


def test_generation_gives_attentions(device):
    model, ids = tiny("gemma2", device), padded(device)["input_ids"]
    options = {"do_sample": False, "output_attentions": True, "return_dict_in_generate": True, "max_new_tokens": 3}
    assert_close(*both(model, "eager", lambda: model.generate(ids, **options).attentions))


def test_attentions_show_the_dropout_that_was_applied(device):
    q, k, v = torch.randn(3, 2, 2, 9, 8, device=device)
    out, weights = attnjit.transformers._attention(torch.nn.Module(), q, k, v, None, 0.5, output_attentions=True)
    assert (weights == 0).any()
    assert_close(out.transpose(1, 2), weights @ v)


def test_packed_sequences_do_not_see_each_other(device):
    model, ids = tiny("llama", device), padded(device)["input_ids"][:1]
    positions = torch.cat([torch.arange(12), torch.arange(8)])[None].to(device)
    assert_close(model(ids, position_ids=positions, use_cache=False).logits[:, 12:], model(ids[:, 12:]).logits)


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_offsets_keep_packed_sequences_apart(name, device):
    model, ids = tiny(name, device), padded(device)["input_ids"][:2]
    ends = torch.tensor([0, 12, 20, 25, 40], dtype=torch.int32, device=device)
    parts = ids.flatten().split(ends.diff().tolist())
    expected = torch.cat([model(part[None]).logits[0] for part in parts])
    positions = torch.cat([torch.arange(len(part), device=device) for part in parts]).view(2, 20)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for run in [model, compiled][: 2 if name == "llama" else 1]:
        logits = run(ids, position_ids=positions, cu_seq_lens_q=ends, cu_seq_lens_k=ends).logits
        assert_close(logits.flatten(0, 1), expected)
    for wrong in ({"cu_seq_lens_q": ends}, {"cu_seq_lens_q": ends[:-1], "cu_seq_lens_k": ends[:-1]}):
        with pytest.raises(attnjit.InvalidInputError, match="cu_seq_lens_k"):
            model(ids, **wrong)


def test_positions_that_transformers_passes_over_are_warned_of():
    positions = torch.cat([torch.arange(12), torch.arange(8)])[None]
    with pytest.warns(UserWarning, match="use_cache=False"):
        tiny("llama", "cpu")(positions, position_ids=positions, use_cache=True)


def test_a_users_mask_means_what_it_says(device):
    model, ids = tiny("llama", device), padded(device)["input_ids"][:1, :2]
    visible = torch.tensor([[[[1, 1], [0, 1]]]], device=device)
    ours, theirs = both(model, "eager", lambda: model(ids, visible.log()).logits)
    assert_close(ours, theirs)
    model.set_attn_implementation("attnjit")
    assert_close(model(ids, visible.bool()).logits, theirs)
    with pytest.raises(attnjit.InvalidInputError, match="int32"):
        model(ids, visible.int())


def test_a_layer_without_a_mask_is_causal_only_if_it_says_so(device):
    attend, layer = transformers.AttentionInterface()["attnjit"], torch.nn.Module()
    q, k, v = torch.randn(3, 1, 4, 9, 16, device=device)

    def check(is_causal, **options):
        expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        assert_close(attend(layer, q, k, v, None, **options)[0], expected.transpose(1, 2))

    check(False, sliding_window=(3, 1))
    layer.is_causal = True
    check(True)
    layer.config = transformers.BertConfig()
    check(False)


def test_each_query_may_have_its_own_sink(device):
    q, k, v = torch.randn(3, 2, 4, 9, 16, device=device)
    sinks = torch.randn(2, 4, 9, 1, device=device)
    out, _ = transformers.AttentionInterface()["attnjit"](torch.nn.Module(), q, k, v, None, sinks=sinks)
    assert_close(out.transpose(1, 2), torch.cat([q @ k.mT / 4, sinks], -1).softmax(-1)[..., :-1] @ v)


def mask_of(model, batch):
    embeds = model.model.embed_tokens(batch["input_ids"])
    return masking_utils.create_sliding_window_causal_mask(model.config, embeds, batch["attention_mask"], None)


@pytest.mark.parametrize(
    "read",
    [
        lambda mask: mask + 0,
        lambda mask: torch.cat(tensors=[mask, mask], dim=-1),
        lambda mask: mask[:, :, 3:, :9],
        lambda mask: mask[:, :, :, :99].to(mask.device, copy=True).contiguous().neg(),
        lambda mask: mask.to(torch.bfloat16),
        lambda mask: torch.tensor([*mask.shape, *mask.stride()]),
        lambda mask: torch.tensor(mask.tolist()),
        lambda mask: torch.from_dlpack(mask),
        copy.deepcopy,
    ],
)
def test_model_code_sees_the_eager_mask(read):
    model, batch = tiny("gemma2", "cpu"), padded("cpu")
    ours, theirs = both(model, "eager", lambda: read(mask_of(model, batch)))
    assert type(ours) is torch.Tensor
    assert torch.equal(ours, theirs)


def test_a_write_into_a_mask_counts(device):
    model, batch = tiny("gemma2", device), padded(device)

    def with_prefix():
        mask = mask_of(model, batch)
        mask[0, :, :9, :9] = 0
        return model(batch["input_ids"], mask, use_cache=False).logits

    ours, theirs = both(model, "eager", with_prefix)
    assert_close(ours, theirs)
    model.set_attn_implementation("attnjit")
    assert_close(torch.compile(with_prefix, fullgraph=True, backend="eager")(), theirs)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


def test_a_long_padded_prompt_takes_linear_memory(device):
    ids = torch.ones(1, 2048, dtype=torch.long, device=device)
    real = torch.arange(2048, device=device)[None] > 6
    config = transformers.BertConfig(**SIZES, num_attention_heads=4, max_position_embeddings=2048)
    encoder = transformers.AutoModel.from_config(config, attn_implementation="attnjit").to(device).eval()
    decoder = tiny("gemma2", device)
    static = {"max_new_tokens": 1, "cache_implementation": "static", "disable_compile": True}
    for run in (decoder, encoder, functools.partial(decoder.generate, **static)):
        with LargestTensor() as largest:
            run(ids, attention_mask=real)
        assert 0 < largest.size < 2048**2 / 2


def test_a_model_that_attends_by_itself_is_warned_of_once():
    with pytest.warns(UserWarning, match="attnjit never runs in BloomForCausalLM") as caught:
        transformers.AutoModelForCausalLM.from_config(
            transformers.BloomConfig(vocab_size=99), attn_implementation="attnjit"
        )
    assert len(caught) == 1


def test_an_encoder_sees_both_ways(device):
    config = transformers.BertConfig(**SIZES, num_attention_heads=4, initializer_range=0.2)
    model, batch = transformers.BertModel(config).to(device).eval(), padded(device)
    assert_close(*both(model, "eager", lambda: model(**batch).last_hidden_state))
    assert_close(*both(model, "eager", lambda: model(batch["input_ids"]).last_hidden_state))


def test_a_model_compiles_whole(device):
    model, batch = tiny("gemma2", device), padded(device)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_close(compiled(**batch, use_cache=False).logits, model(**batch).logits)


def test_a_mask_enters_and_leaves_compiled_regions_unbuilt(device):
    model, batch = tiny("gemma2", device), padded(device)
    mask = torch.compile(mask_of, fullgraph=True, backend="aot_eager")(model, batch)
    expected = model(batch["input_ids"], mask_of(model, batch), use_cache=False).logits
    compiled = torch.compile(lambda: model(batch["input_ids"], mask, use_cache=False), fullgraph=True, backend="eager")
    assert_close(compiled().logits, expected)
    assert mask.built is None


def test_an_exported_model_serves_other_lengths(device):
    model, batch = tiny("gemma2", device), padded(device)
    shapes = {name: {1: torch.export.Dim.DYNAMIC} for name in batch} | {"use_cache": None}
    program = torch.export.export(model, (), batch | {"use_cache": False}, dynamic_shapes=shapes)
    shorter = {name: value[:, :15] for name, value in batch.items()} | {"use_cache": False}
    assert_close(program.module()(**shorter).logits, model(**shorter).logits)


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
