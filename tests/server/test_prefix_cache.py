"""Questions of one haystack, through a server's prefix cache."""

import json
import shutil
from collections import Counter

import pandas as pd
import pytest

import interp
from interp.results.usage import usage
from tests.helpers.servers import Cache, Engine, Refusal, serving

QUESTIONS, PHASES, PRICE = 8, 4, (3000.0, 60.0)
SUITE = {"examples": QUESTIONS, "questions": QUESTIONS, "modulus": PHASES, "progress": False}
SUITE |= {"length": 320, "records": 64}
ASK = {"tokenizer": "reference", **SUITE}
PROMPTS = QUESTIONS * PHASES


@pytest.fixture(scope="module")
def model():
    return interp.load("reference", device="cpu")


@pytest.fixture(scope="module")
def local(model):
    return interp.measure_phases(model, **SUITE)


def measure(engine, **options):
    with serving(engine) as url:
        return interp.measure_phases(url, **ASK | options)


def long_ones(engine):
    """The length and the hits of each request but the handshake's."""
    return [(length, hits) for length, hits in engine.cache.log if length > 40]


def misses(engine):
    return sum(2 * hits < length for length, hits in long_ones(engine))


@pytest.mark.parametrize(
    ("dialect", "cache", "sent"),
    [
        ("vllm", {"block": 16}, {"cache_salt": "fresh for each prefix"}),
        ("sglang", {}, {"cache_salt": "fresh for each prefix"}),
        ("llamacpp", {"slots": 1, "field": "timings"}, {"cache_prompt": "on for shared prefixes"}),
        ("other", {"after": 2, "field": "prompt_cache_hit_tokens"}, {}),
    ],
)
def test_each_prefix_is_computed_once(model, local, dialect, cache, sent):
    engine = Engine(model, dialect, cache=Cache(**cache))
    result = measure(engine, price=PRICE)
    assert result.rows.correct.tolist() == local.rows.correct.tolist()
    assert misses(engine) == PHASES * cache.get("after", 1)
    summary = result.to_dict()
    counted = [*map(sum, zip(*long_ones(engine), strict=True))]
    assert [summary["prompt_tokens"], summary["cached_tokens"]] == counted
    assert f"{counted[1]:,}" in str(result)
    assert summary["cache_check"]["prompts"] == len(long_ones(engine)) - PROMPTS > 0
    assert not summary["cache_check"]["changed"]
    environment = result.manifest.environment
    assert {name: x for name, x in environment.items() if name.startswith("cache_")} == sent


@pytest.mark.parametrize("options", [{"api": "chat"}, {"average": 2}])
def test_the_chat_route_and_shifted_copies_share_too(model, options):
    engine = Engine(model, cache=Cache())
    result = measure(engine, price=PRICE, **options)
    assert PHASES <= misses(engine) <= PHASES * options.get("average", 1)
    assert result.rows.prompt_tokens.sum() == sum(length for length, _ in long_ones(engine))


def test_each_run_has_its_own_salts_and_unknown_hits_are_not_zero(model):
    engine = Engine(model, cache=Cache(field=None))
    for _ in range(2):
        summary = measure(engine, price=PRICE).to_dict()
    assert misses(engine) == 2 * PHASES
    assert summary["cached_tokens"] is None
    assert summary["cache_check"]["prompts"] == PHASES


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
@pytest.mark.parametrize("options", [{"questions": 1}, {"examples": 1}, {"prefix_cache": "off"}])
def test_caching_stays_off_where_nothing_may_be_shared(model, dialect, options):
    engine = Engine(model, dialect, cache=Cache())
    result = measure(engine, **{"examples": 2, "price": PRICE} | options)
    assert result.to_dict()["cached_tokens"] == 0
    assert len(long_ones(engine)) == len(result.rows)


def test_the_manifest_says_what_the_users_fields_did(model):
    engine = Engine(model, cache=Cache())
    result = measure(engine, examples=2, extra_body={"cache_salt": "my-own-salt"})
    assert {request["cache_salt"] for request in engine.requests} == {"my-own-salt"}
    assert result.manifest.environment["cache_salt"] == "set by extra_body"
    engine = Engine(model, "llamacpp", cache=Cache())
    result = measure(engine, examples=2, price=PRICE, extra_body={"cache_prompt": False})
    assert result.manifest.environment["cache_prompt"] == "off by extra_body"
    assert result.to_dict()["cached_tokens"] == 0


@pytest.mark.parametrize(("dialect", "spent"), [("vllm", 3), ("other", 4)])
def test_a_paid_run_without_hits_stops_and_can_go_on(model, local, tmp_path, dialect, spent):
    engine = Engine(model, dialect, cache=Cache(slots=0))
    with pytest.raises(interp.InterpError, match="prefix_cache") as stop:
        measure(engine, price=PRICE, out=tmp_path)
    assert len(long_ones(engine)) == spent
    result = measure(engine, price=PRICE, out=tmp_path, prefix_cache="try")
    assert len(long_ones(engine)) == PROMPTS
    assert f"${result.rows.prompt_tokens.sum() * PRICE[0] / 1e6:.2f}" in str(stop.value)
    assert result.rows.correct.tolist() == local.rows.correct.tolist()


def test_a_key_makes_a_run_paid(model, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-0123456789")
    engine = Engine(model, cache=Cache(slots=0))
    assert measure(engine, examples=2).to_dict()["cached_tokens"] == 0
    with pytest.raises(interp.InterpError, match="no hits"):
        measure(engine, examples=2, key_env="MY_KEY")


def test_a_cache_that_changes_answers_is_found_and_survives_resuming(model, tmp_path):
    def spoil(ids, reply):
        """Right when it computes a prompt whole, and wrong after a hit."""
        hits = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        said = ids[-1] if hits else [*ids, ids[-1]][ids.index(ids[-1]) + 1]
        reply["choices"][0] |= {"text": model.to_string([said]), "logprobs": None}
        if len(engine.requests) == 30:
            raise Refusal(402, "Out of credit")

    engine = Engine(model, cache=Cache(), edit=spoil)
    how = {"examples": 32, "questions": 4, "concurrency": 1, "out": tmp_path / "run"}
    with pytest.raises(interp.InterpError, match="credit"):
        measure(engine, **how)
    result = measure(engine, **how)
    check = result.to_dict()["cache_check"]
    assert check["differs"]
    assert (check["prompts"], check["accuracy_cached"]) == (16, 0)
    assert (check["changed"], check["accuracy_uncached"]) == (16, 1)
    assert "changes its answers" in str(interp.load_result(tmp_path / "run"))
    # Only the request that failed was sent twice, and the saved replies alone give it all again.
    assert len(long_ones(engine)) == 32 * PHASES + 16 + 1
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "run/replies.jsonl", tmp_path / "copy")
    sent = len(engine.requests)
    assert measure(engine, **how | {"out": tmp_path / "copy"}).to_dict() == result.to_dict()
    assert len(engine.requests) == sent


@pytest.mark.parametrize(
    ("lost", "won", "moved", "differs"),
    [(3, 2, 0, False), (8, 0, 0, True), (8, 8, 0, True), (0, 0, 20, True), (0, 0, 3, False)],
)
def test_changes_are_noise_if_they_are_few_and_have_no_direction(lost, won, moved, differs):
    pairs = [(1, 0, 0)] * lost + [(0, 1, 0)] * won + [(1, 1, -1)] * moved
    pairs += [(1, 1, -0.01)] * (64 - len(pairs))
    rows = pd.DataFrame(pairs, columns=["correct", "correct_again", "logprob_again"])
    check = usage(rows.assign(logprob=0, prompt_tokens=9, cached_tokens=8))["cache_check"]
    assert (check["changed"], check["differs"]) == (lost + won + moved, differs)


def test_a_dry_run_gives_what_the_server_then_counts(model, command):
    engine = Engine(model, cache=Cache())
    flags = ["--tokenizer", "reference", "--examples", 40, "--questions", 20, "--modulus", 2]
    with serving(engine) as url:
        flags += ["--length", 400, "--records", 64, "--model", url, "--price", "3000,60"]
        cost = json.loads(command("measure", *flags, "--dry-run", "--json").out)
        text = command("measure", *flags, "--dry-run").out
        assert not engine.requests
        result = interp.measure_phases(
            url, **ASK | {"examples": 40, "questions": 20, "modulus": 2, "length": 400}
        )
    rows, asked = result.rows, long_ones(engine)[: cost["requests"]]
    assert cost["prompt_tokens"] == rows.prompt_tokens.sum()
    assert cost["long_passes"] == Counter(hits for _, hits in asked)[0] == 4
    paid = (3000 * (rows.prompt_tokens - rows.cached_tokens) + 60 * rows.cached_tokens).sum() / 1e6
    assert paid <= cost["dollars"] < 1.5 * paid
    assert cost["dollars_without_hits"] == pytest.approx(80 * asked[0][0] * 3000 / 1e6)
    assert f"${cost['dollars']:.2f}" in text
    assert f"${cost['dollars_without_hits']:.2f}" in text


@pytest.mark.parametrize("price", ["0.3", "a,b", "0.006,0.3", "1,-1", "inf,1", "nan,nan", 3])
def test_a_price_is_two_amounts(price):
    with pytest.raises(interp.InterpError, match="NEW,CACHED"):
        interp.dry_run(interp.measure_phases, "http://127.0.0.1:1/v1", price=price)


def test_a_local_model_has_no_price(model):
    with pytest.raises(interp.InterpError, match=r"price.*server"):
        interp.dry_run(interp.measure_phases, model, price=PRICE)


def test_a_users_questions_of_one_document_share_it(model, tmp_path):
    words = [model.to_string([token]).strip() for token in range(20, 90)]
    items = [
        {"document": " ".join(words), "question": words[n], "answer": words[n + 1]}
        for n in range(8)
    ]
    (path := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    engine = Engine(model, cache=Cache())
    with serving(engine) as url:
        how = {"tokenizer": "reference", "modulus": 2, "max_tokens": 2, "progress": False}
        summary = interp.audit_documents(url, path, price=PRICE, **how).to_dict()
    assert misses(engine) == summary["cache_check"]["prompts"] == 2
    assert summary["cached_tokens"] == sum(hits for _, hits in long_ones(engine))


def test_a_comparison_keeps_each_servers_counts(model):
    engine = Engine(model, cache=Cache())
    with serving(engine) as url:
        both = interp.compare_models([model, url], **ASK | {"examples": 2, "price": PRICE})
    ours, theirs = both.to_dict()["models"].values()
    assert "cached_tokens" not in ours
    assert theirs["cached_tokens"] == sum(hits for _, hits in long_ones(engine)) > 0
    assert "both ways" in str(both)
