"""The paper's 128K prompt, and DeepSeek's chat format, with DeepSeek-V4's own tokenizer."""

import json
import re
from collections import Counter

import pytest

import interp
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import HubTokenizer
from interp.tasks.wording import Wording
from tests.helpers.models import lab_network, randomised
from tests.helpers.servers import Engine, serving

TURNS = [("system", "S"), ("user", "U"), ("assistant", "A"), ("user", "V")]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
CHAT = (
    "<｜begin▁of▁sentence｜>S<｜User｜>U<｜Assistant｜></think>A<｜end▁of▁sentence｜>"
    "<｜User｜>V<｜Assistant｜></think>"
)


def suite_of(tokenizer, wording=None, **options):
    return build_suite(HubTokenizer(tokenizer), len(tokenizer), {}, wording, task="128k", **options)


def reading(tokenizer):
    """A random model with this tokenizer."""
    network = lab_network()
    network = type(network)(network.config.model_copy(update={"vocab_size": len(tokenizer)}))
    return interp.wrap(randomised(network).requires_grad_(False), tokenizer)


@pytest.fixture(scope="module")
def model(v4_tokenizer):
    return reading(v4_tokenizer)


@pytest.fixture
def items(tmp_path):
    item = {"document": "The door code is 4711.", "question": "The code?", "answer": "4711"}
    (tmp_path / "items.jsonl").write_text(json.dumps(item))
    return tmp_path / "items.jsonl"


def assert_whole(tokenizer, prompts):
    """Each prompt's text, with its answer, tokenises to its ids; the last 16 name the key."""
    for row, at, gold in zip(prompts.tokens, prompts.position, prompts.gold, strict=True):
        ids = [*row.tolist(), gold]
        assert tokenizer.encode(tokenizer.decode(ids), add_special_tokens=False) == ids
        assert (row[at + 2], row[at] in row[-16:]) == (gold, True)


@pytest.mark.slow
def test_the_prompt_has_the_papers_layout(v4_tokenizer):
    prompts = suite_of(v4_tokenizer, questions=1).prompts([3])
    assert prompts.tokens.shape == (8, 128_000)
    assert (prompts.position % 8).tolist() == list(range(8))
    assert all(63_976 + 8 <= at <= 63_976 + 40 for at in prompts.position)
    assert_whole(v4_tokenizer, prompts[::5])
    row, at = prompts.tokens[5], prompts.position[5]
    records = row[at - 4 * 248 : at + 4 * (16_000 - 248)].reshape(-1, 4)
    assert re.fullmatch(r"([^\W\d_]+:[^\W\d_]+。)+", v4_tokenizer.decode(records.flatten()))
    words = records[:, ::2].flatten()
    assert (len(set(words)), words.min() >= 10_000) == (32_000, True)
    before, key = v4_tokenizer.decode(row[: at - 4 * 248]), v4_tokenizer.decode(row[at])
    assert before.count(":") == 3  # The instruction's samples.
    question = v4_tokenizer.decode(row[-64:]).rpartition("\n\n")[2]
    assert question.count(f'"{key}"') == 2
    sentences = Counter(before.split(". "))
    assert len(sentences) > 0.95 * sentences.total() > 2000


@pytest.mark.parametrize(("records", "target"), [(499, 249), (500, 248), (40, 20)])
def test_the_target_is_record_248_or_among_few_the_middle_one(v4_tokenizer, records, target):
    prompts = suite_of(v4_tokenizer, length=4200, records=records, questions=1).prompts([0])
    after = v4_tokenizer.decode(prompts.tokens[0, prompts.position[0] :])
    assert after.count("。") == records - target


@pytest.mark.hub
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2"])
@pytest.mark.parametrize("padding", ["prefix", "in-sequence"])
@pytest.mark.slow
def test_other_tokenizers_keep_the_prompt_whole(hub_tokenizer, name, padding):
    suite = suite_of(hub_tokenizer(name), length=8000, padding=padding)
    prompts = suite.prompts(range(2))
    assert (suite.records, suite.lexicon.record_length) == (1000, 4)
    assert all(3976 + 8 - 4 * 16 <= at <= 3976 + 40 + 4 * 15 for at in prompts.position)
    assert_whole(hub_tokenizer(name), prompts)


def test_the_tokens_read_grow_linearly_with_the_length(v4_tokenizer, monkeypatch):
    read, encode = Counter(), HubTokenizer.encode

    def counted(self, text, special=True):
        read[length] += len(text)
        return encode(self, text, special)

    monkeypatch.setattr(HubTokenizer, "encode", counted)
    for length in (4000, 32_000):
        suite_of(v4_tokenizer, length=length).prompts([0])
    assert read[32_000] < 8.5 * read[4000]


def test_a_user_can_supply_the_wording(model, v4_tokenizer, tmp_path):
    own = {"instruction": "Learn these.", "question": 'Key "{key}" has "', "prose": "red sky now"}
    prompts = suite_of(v4_tokenizer, Wording(**own), length=400).prompts([0])
    assert_whole(v4_tokenizer, prompts)
    text = v4_tokenizer.decode(prompts.tokens[0])
    assert re.fullmatch(
        r'Learn these\.( red| sky| now)+。\S+( red| sky| now)+\n\nKey "\w+" has "', text
    )

    (tmp_path / "words.json").write_text(json.dumps(own))
    options = {"task": "128k", "length": 400, "examples": 1, "out": tmp_path / "run"}
    result = interp.measure_phases(model, wording=tmp_path / "words.json", **options)
    assert result.rows.gold.tolist() == prompts.gold.tolist()
    assert "bare" not in str(result)
    with pytest.raises(interp.InterpError, match=r"another run \(task\."):
        interp.measure_phases(model, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "128k", "wording": {"question": "Which?"}}, "must name the key"),
        ({"task": "128k", "wording": {"query": "{key}"}}, "query: no such setting"),
        ({"task": "128k", "wording": {"prose": "a b"}}, "Hugging Face tokenizer"),
        ({"wording": {"prose": "a b"}}, "goes with task='128k'"),
    ],
)
def test_wording_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.measure_phases(**options)


def test_a_question_whose_key_is_out_of_a_knockouts_reach_is_noted(v4_tokenizer):
    wording = Wording(question='"{key}"' + " and so on" * 6 + ' is "')
    (note,) = suite_of(v4_tokenizer, wording, length=400).describe()["notes"]
    assert "last 16 positions" in note


def test_a_word_list_keeps_the_bare_layout_and_says_so(default, tmp_path):
    result = interp.measure_phases(default, task="128k", length=200, examples=1, out=tmp_path)
    for shown in (result, interp.load_result(tmp_path)):
        assert "bare layout" in str(shown)
        assert "bare layout" in shown.to_dict()["notes"][0]


def test_v4s_chat_format(v4_tokenizer):
    tokenizer = HubTokenizer(v4_tokenizer)
    assert tokenizer.decode(ids := tokenizer.chat(MESSAGES)) == CHAT
    assert len(ids) == 12
    prefill = [*MESSAGES, {"role": "assistant", "content": "It is"}]
    assert tokenizer.decode(tokenizer.chat(prefill)) == f"{CHAT}It is"
    with pytest.raises(interp.InterpError, match="no role 'tool'"):
        tokenizer.chat([{"role": "tool", "content": "42"}])


def test_a_local_v4_and_a_server_get_the_same_chat_ids(model, v4_tokenizer, items, tmp_path):
    options, seen = {"chat": True, "match": "prefix", "max_tokens": 1, "modulus": 2}, []
    with model.network.embed_tokens.register_forward_pre_hook(lambda _, x: seen.append(x[0])):
        local = interp.audit_documents(model, items, **options)
    v4_tokenizer.save_pretrained(tmp_path / "tokenizer")
    with serving(engine := Engine(model)) as url:
        served = interp.audit_documents(url, items, tokenizer=tmp_path / "tokenizer", **options)
    sent = sorted(request["prompt"] for request in engine.requests[-2:])
    assert sent == sorted(seen[0].tolist())
    text = v4_tokenizer.decode(sent[0])
    assert re.fullmatch(
        "<｜begin▁of▁sentence｜><｜User｜>.*<｜Assistant｜></think>", text, re.DOTALL
    )
    assert local.to_dict()["notes"] == served.to_dict()["notes"] == []


def test_without_a_template_or_a_known_format_the_text_is_said_to_go_bare(default, tmp_path):
    (tmp_path / "items.csv").write_text("document,question,answer\ncat Alice dog Bob,cat,Alice\n")
    chat = interp.audit_documents(default, tmp_path / "items.csv", chat=True, match="prefix")
    assert "sent bare" in str(chat)
    assert "sent bare" in chat.to_dict()["notes"][-1]
    assert "bare" not in str(interp.audit_documents(default, tmp_path / "items.csv"))
    assert "sent bare" in str(
        interp.sweep_filler(default, "cat Bob\ncat", ("Bob", "Ian"), chat=True)
    )
