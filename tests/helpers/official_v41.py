"""A small V4.1 under the released configuration's and tensors' names, and NeMo's model of it."""

import re
from unittest.mock import patch

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.compiler import set_stance
from transformers import PreTrainedTokenizerFast

from benchmarks.standin import V41
from tests.helpers.official import quantised, write_checkpoint

# With "a" and "A" in one class, these make 60.
WORDS = ["<s>", "</s>", "<pad>", "a", "A", "b", "c", "d", *(f"w{i}" for i in range(53))]
TEXT = V41["text_config"] | {
    "vocab_size": len(WORDS),
    "num_hidden_layers": 7,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "head_dim": 32,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 32,
    "o_lora_rank": 32,
    "o_groups": 2,
    "sliding_window": 5,
    "compress_ratios": [0, 2, 2, 2, 1, 1, 1, 0],
    "kv_source_layer_ids": [1, 4],
    "index_source_layer_ids": [1, 3, 4, 5],
    "index_n_heads": 24,
    "index_head_dim": 32,
    "index_topk": 4,
    "candidate_source_layer_id": 4,
    "candidate_topk_blocks": 3,
    "candidate_block_size": 3,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "swiglu_limit": 0.7,
    "rope_scaling": V41["text_config"]["rope_scaling"] | {"original_max_position_embeddings": 256},
    "engram_layer_ids": [1, 4],
    "engram_num_embeddings": [210, 400],
    "engram_vocab_size": 20,
    "engram_n_heads": 2,
    "engram_head_dim": 64,
    "engram_compressed_vocab_size": len(WORDS) - 1,
}


def word_tokenizer(words=WORDS):
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<pad>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=backend)


def nemo_model():
    from nemo_automodel.components.models.common import BackendConfig
    from nemo_automodel.components.models.deepseek_v41.config import DeepseekV41Config
    from nemo_automodel.components.models.deepseek_v41.model import DeepseekV41ForCausalLM

    text = {k: v for k, v in TEXT.items() if k != "model_type"} | {"dtype": "float32"}
    config = DeepseekV41Config(text, {"num_hidden_layers": 0}, dtype="float32")
    plain = dict.fromkeys(("linear", "experts", "dispatcher"), "torch")
    backend = BackendConfig(attn="eager", rms_norm="torch_fp32", **plain)
    return DeepseekV41ForCausalLM(config, backend=backend, tokenizer=word_tokenizer()).eval()


@torch.no_grad()
def write_v41(folder, packed):
    """A checkpoint, and NeMo's model with the very values that it holds."""
    theirs, draws = nemo_model(), torch.Generator().manual_seed(0)
    adapter = theirs.state_dict_adapter
    tensors = {k: x.contiguous() for k, x in adapter.to_hf(theirs.state_dict()).items()}
    for name, x in tensors.items():
        noise = torch.randn(x.shape, generator=draws)
        is_gain = re.search(r"norm\.weight|[qk]_weight", name)
        tensors[name] = 1 + 0.2 * noise if is_gain else 0.15 * noise
    config = {k: v for k, v in V41.items() if packed or k != "quantization_config"}
    stored = quantised(tensors, True, torch.float8_e8m0fnu, side=32) if packed else tensors
    write_checkpoint(
        folder, config | {"text_config": TEXT}, stored | {"image_start": torch.ones(2)}
    )
    word_tokenizer().save_pretrained(folder)
    theirs.load_state_dict(adapter.from_hf(dict(tensors)))
    return theirs


@torch.no_grad()
def nemo_logits(theirs, tokens, rounded=False):
    """NeMo always rounds its cache, and the release does so from BF16."""
    from nemo_automodel.components.models.deepseek_v41 import attention

    quantise = attention.quantize_cache

    def instead(x, **how):
        return quantise(x.bfloat16(), **how).to(x) if rounded else x

    with patch.object(attention, "quantize_cache", instead), set_stance("force_eager"):
        return theirs(tokens).logits
