"""The manual's kvpress block, as it is printed and with nothing around it."""

import re

import torch
from torch.testing import assert_close

from benchmarks.timing import alone
from interp import ChunkKV
from tests.helpers.models import hf_network, hooked, random_tokens
from tests.helpers.reference_schemes import PAGE

PROMPT, NEW = 200, 4


def generated_by_kvpress():
    blocks = re.findall(r"```py\n(.*?)```", PAGE.read_text(encoding="utf-8"), flags=re.DOTALL)
    (block,), names = [x for x in blocks if "from kvpress" in x], {"__name__": __name__}
    exec(block, names)
    network = hf_network("llama")
    network.set_attn_implementation("sdpa")
    with names["press"](network):
        found = network.generate(
            random_tokens(1, PROMPT),
            max_new_tokens=NEW,
            do_sample=False,
            eos_token_id=None,
            output_logits=True,
            return_dict_in_generate=True,
        )
    held = found.past_key_values.get_seq_length()
    return found.sequences.tolist(), torch.cat(found.logits).tolist(), held


def test_the_manuals_press_generates_as_chunkkv_does():
    tokens, theirs, held = alone(generated_by_kvpress)  # Importing kvpress patches transformers.
    assert held == PROMPT // 2 + NEW - 1
    model, tokens, theirs = hooked("llama"), torch.tensor(tokens)[:, :-1], torch.tensor(theirs)
    with model.intervene(ChunkKV(chunk=20, window=64, ratio=0.5, ahead=16, cut=PROMPT)):
        assert_close(model(tokens)[0, -NEW:].cpu(), theirs, atol=2e-4, rtol=0)
    assert (model(tokens)[0, -NEW:].cpu() - theirs).abs().max() > 0.05
