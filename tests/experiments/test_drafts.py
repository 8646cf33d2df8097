"""An audit checks a short answer in one pass, and comes to the verdict of a whole reply."""

import json
import random

import pytest

import interp
from interp.tasks.matching import is_settled, verdict
from interp.tasks.queries import Reply
from tests.helpers.models import VOCAB, hf_network

WORDS = [".", *(f"w{n}" for n in range(VOCAB - 1))]


def written(folder, items):
    (path := folder / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    return path


def said_by(model, document, question, tokens):
    """An item whose answer is the model's own, so that some phases give it and others do not."""
    reply = model.generate(f"{document}\n\n{question}", tokens)[0, -tokens:]
    return {"document": document, "question": question, "answer": model.to_string(reply).strip()}


def assert_same_verdicts(model, items, folder, **options):
    path, options = written(folder, items), options | {"progress": False}
    short = interp.audit_documents(model, path, **options).rows
    whole = interp.audit_documents(model, path, max_tokens=20, **options).rows
    assert {0, 1} <= set(whole.correct)
    assert short.correct.equals(whole.correct)
    assert all(map(str.startswith, whole.reply, short.reply))
    assert short.top_logprob.to_numpy() == pytest.approx(whole.top_logprob, abs=1e-4)


def test_on_words_and_numbers_of_a_real_tokenizer(tmp_path):
    model = interp.load("code-mini")
    lines = ["x = 12\ny = 5\n", "import os\nimport sys\n", "self.size = 100\nself.name = name\n"]
    items = [
        said_by(model, document, question, tokens) | {"fact": document.split()[2]}
        for document in lines
        for question in ("z =", "import", "if self.")
        for tokens in (1, 2, 3)
    ]
    items = [item | {"fact": item["document"].splitlines()[0]} for item in items if item["answer"]]
    assert_same_verdicts(model, items, tmp_path, modulus=4)


def test_under_a_moving_grid(tmp_path):
    model, rng = interp.wrap(hf_network("llama"), WORDS), random.Random(0)
    texts = [" ".join(rng.sample(WORDS[1:], 40)) for _ in range(12)]
    scheme = interp.ChunkKV(4, 4, keep=8, cut="document")
    with model.intervene(interp.ChunkKV(4, 4, keep=8, cut=-1)):
        items = [said_by(model, x, "w1", 2) | {"fact": " ".join(x.split()[5:7])} for x in texts]
    assert_same_verdicts(model, items, tmp_path, interventions=scheme)


def test_it_takes_no_more_passes_than_measure(tmp_path, monkeypatch):
    model, calls = interp.load("reference"), []
    document = "cat Alice dog Bob fox Carl"
    items = [{"document": document + " ." * n, "question": "dog", "answer": "Bob"} for n in (9, 20)]
    compute = model.compute
    monkeypatch.setattr(model, "compute", lambda *given: calls.append(1) or compute(*given))
    interp.measure_phases(model, task=items, modulus=8, progress=False)
    measured = len(calls)
    interp.audit_documents(model, written(tmp_path, items), modulus=8, progress=False)
    assert len(calls) - measured <= measured


def test_a_settled_verdict_stays_whatever_follows():
    rng, pieces = random.Random(0), ["12", "1", "2", "500", ",", ".", " ", "Bob", "by", '"', "\n"]
    settled = 0
    for _ in range(3000):
        answer = rng.choice(["12", "12,500", "1.2", "Bob", "Bob by"])
        start, rest = ("".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(2))
        if is_settled([answer], Reply(start, "length")):
            settled += 1
            now, later = (
                verdict(Reply(x, "length"), [answer], "prefix") for x in (start, start + rest)
            )
            assert now == later, (answer, start, rest)
    assert settled > 500
