"""ChunkKV and Quest on a model: against kvpress and loops, and with the other interventions."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import interp
from benchmarks.presses import chunk_press, logits_after_cut
from interp import ChunkKV, ForceBlocks, InterpError, KeepAll, Quest, SetBudget, ShiftWindows
from interp.hooks.edits.grid import MoveGrid
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.passes import alone
from interp.hooks.engine.sharing import SharedPasts
from interp.hooks.engine.sweep import sweeping
from tests.helpers.models import hf_network, hooked, random_tokens
from tests.helpers.reference_schemes import documented, quest_logits, reading

CLOSE = {"atol": 2e-4, "rtol": 0, "check_device": False}
SCHEMES = [
    ChunkKV(4, 6, keep=4),
    ChunkKV(5, 3, 0.6, ahead=2, cut=-7),
    Quest(4, 2),
    Quest(3, 1, cut=20),
]
SELECTION, SCORES = (f"blocks.2.attn.indexer.hook_{x}" for x in ("selection", "index_scores"))
TOKENS = random_tokens(3, 47)
# Architecture, length, cut, chunk, window, ratio and ahead. A short rest is an answer, and a long
# one a question after its document.
PEER_CASES = [
    (kind, cut + rest, cut, *sizes, ahead)
    for kind, ahead in (("llama", 0), ("qwen3", 0), ("llama", 3))
    for cut, rest in ((57, 3), (60, 4), (61, 19), (83, 22))
    for sizes in ((5, 8, 0.5), (4, 3, 0.7))
] + [("llama", 215, 203, 20, 64, 0.5, 0)]


@pytest.fixture(scope="module")
def model():
    return hooked("llama")


def forced(model, tokens, given, *variants, how=PLAIN):
    """The logits of each variant, where the last ``given`` tokens follow the prompt."""
    return alone(model, sweeping(model, tokens, given, variants or [()], how=how))


@pytest.mark.parametrize("case", PEER_CASES, ids=str)
def test_chunkkv_gives_the_logits_of_kvpress(case, kvpress):
    kind, length, cut, chunk, window, ratio, ahead = case
    model, tokens = hooked(kind), random_tokens(1, length, seed=length)
    remedy = {"scorer": documented("AheadPress"), "ahead": ahead} if ahead else {}
    (network := hf_network(kind)).set_attn_implementation("sdpa")
    theirs = logits_after_cut(network, chunk_press(chunk, window, ratio, **remedy), tokens[0], cut)
    scheme = ChunkKV(chunk, window, ratio, ahead=ahead)
    assert (model(tokens)[0, cut:].cpu() - theirs).abs().max() > 0.05
    with model.intervene(replace(scheme, cut=cut)):
        assert_close(model(tokens)[0, cut:], theirs, **CLOSE)
    with model.intervene(scheme):
        assert_close(forced(model, tokens, length - cut)[0, 0, 1:], theirs, **CLOSE)
    with model.intervene(replace(scheme, cut="document")):
        how = Pass(question=length - cut - 1)
        assert_close(forced(model, tokens, 1, how=how)[0, 0], theirs[-2:], **CLOSE)


@given(
    st.integers(2, 40), st.integers(1, 6), st.integers(1, 3), st.integers(0, 30), st.integers(0, 5)
)
def test_quest_gives_the_logits_of_a_loop(length, page, keep, cut, shift):
    network, tokens = hf_network("llama", num_hidden_layers=4), random_tokens(1, length, seed=cut)
    with torch.no_grad():
        expected = quest_logits(network, tokens[0], page, keep, cut, -shift % page)
    moved = [ShiftWindows(shift)] if page > 1 else []
    with interp.wrap(network).intervene(*moved, Quest(page, keep, cut=cut)) as model:
        assert_close(model(tokens)[0], expected, **CLOSE)


@pytest.mark.parametrize("shift", [0, 1, 3])
def test_a_query_reads_the_chunks_of_its_selection_and_all_after_the_cut(model, shift):
    tokens, cut, offset = TOKENS[:1], 38, -shift % 4
    with model.intervene(ShiftWindows(shift), ChunkKV(4, 6, keep=4, cut=cut)):
        logits, cache = model.run_with_cache(tokens, names_filter=lambda x: "selection" in x)

    def readable(layer, query, keys, at):
        kept = cache[f"blocks.{layer}.attn.indexer.hook_selection"][0, cut - 1].tolist()
        assert len({*kept}) == 4
        assert {(cut - 1 + offset) // 4, (cut - 6 + offset) // 4} <= {*kept}
        return [i for i in range(at + 1) if at < cut or i >= cut or (i + offset) // 4 in kept]

    assert_close(logits[0], reading(hf_network("llama"), tokens[0], readable), **CLOSE)
    assert (cache[SELECTION][0, : cut - 1] == -1).all()


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen3", "gemma2", "gpt_neox"])
@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.slow
def test_a_prompt_goes_on_alike_alone_in_a_batch_under_a_hook_and_in_segments(
    name, scheme, monkeypatch
):
    model = interp.wrap(
        hf_network(name, num_hidden_layers=4, **({"sliding_window": 5} if name == "gemma2" else {}))
    )
    prompts = [TOKENS[0], TOKENS[1, :41], TOKENS[2, :30]]
    padded = torch.stack(
        [torch.nn.functional.pad(x, (47 - len(x), 0), value=-100) for x in prompts]
    )
    dense = model.generate(padded, 6)[:, -6:]
    with model.intervene(scheme):
        singly = torch.cat([model.generate(prompt, 6)[:, -6:] for prompt in prompts])
        assert not singly.equal(dense)
        assert model.generate(padded, 6)[:, -6:].equal(singly)
        assert model.generate(TOKENS, 6)[0, -6:].equal(singly[0])
        with model.hooks([(lambda site: "indexer" in site, lambda x, hook: x)]):
            assert model.generate(padded, 6)[:, -6:].equal(singly)
        whole = forced(model, TOKENS, 4)
        monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 5)
        assert_close(forced(model, TOKENS, 4), whole, **CLOSE)
        assert model.generate(padded, 6)[:, -6:].equal(singly)


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
@pytest.mark.parametrize("in_force", [[], [ForceBlocks([5])]], ids=["alone", "overruled"])
def test_budgets_that_share_a_batch_equal_their_own_passes(model, scheme, in_force):
    variants = [[ShiftWindows(shift), SetBudget(keep)] for shift in (0, 1) for keep in (4, 3, 6)]
    variants += [[interp.ZeroHead(2, 1, last=1), SetBudget(3)], [SetBudget(3, where=["L2"])]]
    with model.intervene(scheme, *in_force):
        for variant, logits in zip(variants, forced(model, TOKENS, 4, *variants), strict=True):
            with model.intervene(*variant):
                assert_close(forced(model, TOKENS, 4)[0], logits, **CLOSE)


def test_a_budget_that_the_window_uses_up_is_refused_beside_a_larger_one(model):
    with model.intervene(ChunkKV(4, 6, keep=4)), pytest.raises(interp.InterpError, match="uses up"):
        forced(model, TOKENS, 4, [SetBudget(2)], [KeepAll()])


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_grids_budgets_and_knockouts_share_one_pass_and_equal_their_own(model, scheme):
    variants = [
        [],
        [KeepAll()],
        [SetBudget(5)],
        [ShiftWindows(1)],
        [ShiftWindows(2), SetBudget(3), ForceBlocks([[5], [9], [13]], last=2)],
        [interp.ZeroHead(0, 1, last=1), ShiftWindows(1)],
        [interp.ZeroHead(1, 2, last=9)],
        [ForceBlocks([0, 1], keep=False)],
    ]
    embedded = []
    with model.intervene(scheme), pytest.MonkeyPatch.context() as patch:
        compute = model.compute
        patch.setattr(
            model, "compute", lambda x, *rest: embedded.append(x.shape[1]) or compute(x, *rest)
        )
        together = forced(model, TOKENS, 4, *variants)
        # Four grids or budgets, each of which runs only the end. 5 chunks go along with all.
        assert len(embedded) == 1 + 4
        assert {embedded[0] + each for each in embedded[1:]} == {47}
        for variant, logits in zip(variants, together, strict=True):
            with model.intervene(*variant), model.hooks([("hook_embed", lambda x, hook: x)]):
                assert_close(forced(model, TOKENS, 4)[0], logits, **CLOSE)
    assert_close(together[1], model(TOKENS, last=5), **CLOSE)
    assert len({round(float(logits.sum()), 2) for logits in together[:-1]}) == len(variants) - 1


def test_a_scheme_may_be_a_variant_of_a_sweep(model):
    variants = [[], [ShiftWindows(1), SCHEMES[0]], [SCHEMES[2]], [interp.ZeroHead(2, 0)]]
    for variant, logits in zip(variants, forced(model, TOKENS, 4, *variants), strict=True):
        with model.intervene(*variant):
            assert_close(forced(model, TOKENS, 4)[0], logits, **CLOSE)


def test_forcing_edits_chunkkvs_one_choice_whatever_its_last(model):
    with model.intervene(ChunkKV(4, 6, keep=4, cut=35)):
        kept = model.run_with_cache(TOKENS[:1], names_filter=SELECTION)[1][SELECTION][0, -1]
        dropped = min({*range(9)} - {*kept.tolist()})
        with model.intervene(ForceBlocks(4 * dropped, last=1)):
            chosen = model.run_with_cache(TOKENS[:1], names_filter=SELECTION)[1][SELECTION][0]
    assert (chosen[34:, 0] == dropped).all()
    assert chosen.shape == (47, 4)


@pytest.mark.parametrize("scheme", [SCHEMES[1], SCHEMES[3]], ids=str)
@pytest.mark.parametrize("early", [False, True])
def test_the_sites_can_be_written_and_exist_only_inside_the_block(scheme, early):
    model = hooked("llama")
    before = list(model.hook_dict if early else model.site_axes)
    with pytest.raises(ZeroDivisionError), model.intervene(scheme):  # noqa: PT012
        clean, cache = model.run_with_cache(TOKENS)
        assert ("head" in model.axes(SELECTION)) == isinstance(scheme, Quest)
        assert list(model.hook_dict) == list(model.site_axes)
        for site, hook in ((SELECTION, lambda x, hook: 0 * x), (SCORES, lambda x, hook: 1 / x)):
            assert cache[site].ndim == len(model.axes(site))
            edited = model.run_with_hooks(TOKENS, fwd_hooks=[(site, hook)])
            assert (edited - clean).abs().max() > 0.05
        model.add_hook(SELECTION, lambda x, hook: 1 // 0)
        model(TOKENS)
    assert list(model.hook_dict) == list(model.site_axes) == before
    assert not model.is_hooked
    assert not model.geometry[2].stride
    assert not hasattr(model.blocks[2].attn, "indexer")


def test_the_documented_rule_keeps_the_chunks_with_the_smallest_keys(model):
    scheme = documented("SmallKeys")(chunk=4, window=4, keep=5, cut=40)
    with model.intervene(scheme):
        cache = model.run_with_cache(TOKENS)[1]
    norms = cache["blocks.2.attn.hook_rot_k"][:, :36].norm(dim=3).sum(dim=2).view(3, 9, 4).mean(2)
    expected = [[9, *row] for row in norms.argsort(dim=1)[:, :4].tolist()]
    assert cache[SELECTION][:, -1].tolist() == expected
    assert scheme.describe().startswith("SmallKeys(chunk=4")


def test_a_rule_must_score_every_token(model):
    class Short(ChunkKV):
        def score(self, attention, keys, values):
            return attention[..., 1:]

    with (
        model.intervene(Short(4, 4)),
        pytest.raises(InterpError, match=r"Short.score.*\[3, 2, 43\]"),
    ):
        model(TOKENS)


def test_a_ratio_of_zero_drops_nothing_on_any_grid(model):
    with model.intervene(ChunkKV(4, 4, 0, cut=40), ShiftWindows(1)):
        logits = model(TOKENS)
    assert_close(logits, model(TOKENS), **CLOSE)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ChunkKV(keep=4), "uses up the budget of 4 chunk.*keep more than 4"),
        (lambda: ChunkKV(ratio=0.5, keep=8), "ratio or keep, not both"),
        (lambda: ChunkKV(ratio=1), "from 0 to under 1"),
        (lambda: ChunkKV(ratio="half"), "from 0 to under 1"),
        (lambda: ChunkKV(chunk=0), "chunk is 0"),
        (lambda: ChunkKV(ahead=1.5), "not a whole number"),
        (lambda: Quest(cut="question"), '"prompt" or "document"'),
        (lambda: Quest(keep=0), "keep is 0"),
    ],
)
def test_bad_fields_are_refused(make, words):
    with pytest.raises(InterpError, match=words):
        make()


@pytest.mark.parametrize(
    ("name", "interventions", "words"),
    [
        ("llama", [ChunkKV()], "47 tokens before the cut.*smaller window"),
        ("llama", [ChunkKV(4, 16, 0.7)], "uses up the budget of 3"),
        ("llama", [SetBudget(1), ChunkKV(4, 4)], "uses up the budget of 1"),
        ("llama", [ChunkKV(4, 4, cut="document")], "cut=200"),
        ("llama", [ChunkKV(), Quest()], "use only one"),
        ("mistral", [ChunkKV()], "needs a layer of full attention"),
        *((name, [Quest()], "already pools") for name in ("v4", "lab", "retrofit", "qwen-next")),
    ],
)
def test_a_scheme_that_does_not_fit_is_refused(name, interventions, words):
    model = hooked(name)
    sites = dict(model.site_axes)
    with pytest.raises(InterpError, match=words), model.intervene(*interventions):
        model(TOKENS)
    assert (model.site_axes, model.interventions) == (sites, ())


def test_moved_grids_share_one_dense_pass_and_another_edit_does_not(model, monkeypatch):
    scheme, zero = ChunkKV(4, 6, keep=4, cut="document"), interp.ZeroHead(0, 1)
    edits = [(MoveGrid(offset), ShiftWindows(-offset)) for offset in range(4)] + [(zero, zero)]
    expected, starts, compute = [], [], model.compute

    def counted(tokens, past, tap, keep):
        starts.append(past.position)
        return compute(tokens, past, tap, keep)

    for _, edit in edits:
        with model.intervene(replace(scheme, cut=-5), edit):
            expected.append(model(TOKENS, last=1))
    assert not expected[0].allclose(expected[1], atol=1e-2)
    with model.intervene(scheme):
        how = Pass(question=5, shared=SharedPasts(model))
    monkeypatch.setattr(model, "compute", counted)
    for (edit, _), logits in zip(edits, expected, strict=True):
        with model.intervene(scheme, edit):
            assert_close(model(TOKENS, last=1, how=how), logits, **CLOSE)
    assert starts.count(0) == 2


def test_a_whole_pass_is_not_cut_into_segments(model, monkeypatch):
    lengths = []

    class Measure(interp.Intervention):
        def edits(self, model):
            return {"hook_embed": lambda x, remaining: lengths.append(x.shape[1]) or x}

    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 5)
    with model.intervene(Measure()):
        whole = model(TOKENS, how=Pass(whole=True))
        assert lengths == [47]
        assert_close(model(TOKENS), whole, **CLOSE)
    assert lengths[-10:] == [5] * 9 + [2]
