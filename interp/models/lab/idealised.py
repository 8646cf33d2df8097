"""The paper's idealised model: fixed embeddings, and gates as the only parameters.

A token's embedding is its one-hot vector followed by √κ, so two embeddings have the product
κ + [same token]. Tokens in a prompt are distinct, which reduces every product to a gate weight.
Several independent runs lie along the first axis.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.options.idealised import Setting

Parameters = Float[Tensor, "run head branch slot vocab+1"]
Chunks = Int[Tensor, "run batch chunk slot"]
Gates = Float[Tensor, "run head branch batch chunk slot"]


def gates(c: Parameters, tokens: Chunks, setting: Setting) -> Gates:
    """Softmax over slots r of ⟨c_r, x_r⟩, for the key branch and the value branch."""
    by_slot = tokens.flatten(1, 2).transpose(1, 2)[:, None, None]
    logits = c.take_along_dim(by_slot, dim=-1) + setting.kappa**0.5 * c[..., -1:]
    return logits.softmax(dim=3).transpose(3, 4).unflatten(3, tokens.shape[1:3])


def loss(gate: Gates, setting: Setting) -> Float[Tensor, " run"]:
    """Cross-entropy of the successor, over every query that is not last in its chunk."""
    key, value = gate.unbind(dim=2)
    chunks, slots = key.shape[-2:]
    # Only the query's own chunk scores above κ.
    odds = (setting.gamma * key[..., :-1]).exp()
    own, other = odds / (odds + chunks - 1), 1 / (odds + chunks - 1)
    same = torch.eye(chunks, device=key.device)[:, None]
    attention = other[..., None] + (own - other)[..., None] * same
    # [run, batch, query's chunk, query's slot, chunk, slot]; a token not in the prompt gets 0.
    logits = setting.beta * torch.einsum("rhbcsk,rhbkt->rbcskt", attention, value)
    answer = logits.diagonal(dim1=2, dim2=4).diagonal(offset=1, dim1=2, dim2=3)
    absent = torch.tensor(float(setting.vocabulary - chunks * slots)).log()
    total = logits.flatten(-2).logsumexp(dim=-1).logaddexp(absent)
    return (total - answer).mean(dim=(1, 2, 3))
