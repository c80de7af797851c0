"""The guards, in Python and in `ask`."""

import pytest
import tiny
from helpers import assert_same, assert_tiles, traces
from storyteller import allow, storyteller

from groundling import Action, Answer, Guard, InputError, Monitor, Sentence, Token
from groundling.files.corpus import Article
from groundling.guards.search import Index

ASKED = "Tell me about the firm."
SAFE, DOUBTFUL, LAST = "It is long.", " It began in 1984.", " It is old."
NOTE = "The firm began in 1902."


def outcomes(answer):
    return [(action.guard, action.outcome, action.sentence) for action in answer.actions]


@pytest.mark.parametrize("guard", ["abstain", "stop", "best-of"])
def test_without_an_alarm_a_guard_changes_nothing(monitor, guard, tmp_path):
    calm = Monitor(
        monitor.model,
        monitor.tokenizer,
        probe=tmp_path / "p.safetensors",
        threshold=1,
        verifier="none",
    )
    options = {"max_new_tokens": 30, "temperature": 1.0, "seed": 2, "context": "It is long."}
    guarded = calm.ask("Hi", guard=guard, **options)
    assert_same(guarded, calm.ask("Hi", **options))
    assert not guarded.actions


def test_abstain_withholds_a_sentence_and_says_so(tmp_path):
    monitor = storyteller(tmp_path, SAFE + DOUBTFUL + " It ended in 1990." + LAST)
    answer = monitor.ask(ASKED, guard=Guard("abstain", notice="[Gone]"))
    assert answer.text == "It is long. [Gone] It is old."
    assert outcomes(answer) == [("abstain", "withheld", 1)] * 2
    assert (answer.actions[0].text, answer.sentences[1].text) == (DOUBTFUL.strip(), "[Gone]")
    assert answer.actions[0].risk > monitor.threshold
    assert not answer.flagged
    assert_tiles(answer)
    assert Answer.from_dict(answer.to_dict()) == answer


def test_a_withheld_number_does_not_slip_out_later(tmp_path):
    monitor = storyteller(tmp_path, "It has 7 mills. So, 7 of them." + LAST)
    answer = monitor.ask(ASKED, guard="abstain")
    assert answer.text == Guard.notice + LAST
    assert answer.actions[1].risk < monitor.threshold


def test_stop_ends_the_answer_and_streams_nothing_doubtful(tmp_path):
    stream = storyteller(tmp_path, SAFE + DOUBTFUL + LAST).stream(ASKED, guard="stop")
    events = list(stream)
    streamed = "".join(event.text for event in events if isinstance(event, Token))
    assert streamed == stream.answer.text == f"{SAFE} {Guard.notice}"
    assert [type(event) for event in events[-4:]] == [Sentence, Action, Token, Sentence]


def test_best_of_keeps_the_least_risky_and_goes_on_from_it(tmp_path):
    better = SAFE + " It began in Porto." + LAST
    monitor = storyteller(tmp_path, SAFE + DOUBTFUL + " He said so.", better)
    answer = monitor.ask(ASKED, guard=Guard("best-of", candidates=8))
    assert outcomes(answer) == [("best-of", "rewritten", 1)]
    assert (answer.actions[0].text, answer.actions[0].tries) == (DOUBTFUL.strip(), 8)
    assert_same(answer, monitor.check(ASKED, better))


@pytest.mark.parametrize("evasion", ["", " I don't know.", " It began early.", " Was it Porto?"])
def test_best_of_does_not_win_by_saying_nothing(tmp_path, evasion):
    monitor = storyteller(tmp_path, SAFE + DOUBTFUL + LAST, SAFE + evasion)
    answer = monitor.ask(ASKED, guard=Guard("best-of", candidates=8))
    assert answer.text == SAFE + DOUBTFUL + LAST
    assert outcomes(answer) == [("best-of", "kept", 1)]


def test_candidates_are_one_batch_from_the_cached_prefix(tmp_path):
    monitor, shapes = storyteller(tmp_path, SAFE + DOUBTFUL), []
    with monitor.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: shapes.append(ids[0].shape)
    ):
        monitor.ask(ASKED, guard=Guard("best-of", candidates=1))
        alone = len(shapes)
        answer = monitor.ask(ASKED, guard=Guard("best-of", candidates=5))
    assert answer.actions[0].tries == 5
    assert len(shapes) == 2 * alone
    assert {tuple(shape) for shape in shapes[alone + 1 :]} == {(1, 1)}  # alike, they share a token


@pytest.mark.parametrize("family", ["mistral", "gemma3", "gpt_neo", "bloom", "mamba"])
def test_rolling_back_gives_the_scores_of_a_fresh_run(tmp_path, family):
    """The window is 8, and Mamba's cache can't go back at all."""
    module, words = tiny.model(family), tiny.tokenizer(tiny.CHATML)
    first, second = " Zyxwv qkj zzyzx fjq xxvv.", " Kvq jjz wwxq Porto."
    assert len(words.encode(first)) >= 20
    allow(module, words, lambda prompt: [SAFE + (second if NOTE in prompt else first) + LAST])
    probe, before = tiny.probe(module, words, tmp_path / "p.safetensors"), traces(module)
    monitor, found = (
        Monitor(module, words, probe=probe, threshold=0, verifier="none"),
        iter([[], [NOTE]]),
    )
    answer = monitor.ask(ASKED, guard=Guard("retrieve", search=lambda _: next(found)))
    assert outcomes(answer) == [("retrieve", "kept", 0), ("retrieve", "rewritten", 1)]
    fresh = monitor.check(ASKED, SAFE + second + LAST, context=NOTE)
    kept = len(words.encode(f"{SAFE} "))
    for name in "risk", "grounding":
        ours, theirs = ([getattr(t, name) for t in a.tokens[kept:]] for a in (answer, fresh))
        assert ours == pytest.approx(theirs, abs=1e-3)
    assert traces(module) == before


def test_retrieve_searches_on_an_alarm_and_writes_again(tmp_path):
    queries = []
    monitor = storyteller(
        tmp_path, lambda p: [SAFE + (" It began in 1902." if NOTE in p else DOUBTFUL)]
    )
    guard = Guard("retrieve", search=lambda query: queries.append(query) or [NOTE])
    answer = monitor.ask(ASKED, guard=guard, evidence=True)
    assert answer.text == "It is long. It began in 1902."
    assert queries == ["Tell me about the firm. It began in ."]
    assert answer.actions[0].documents == (NOTE,)
    assert not answer.sentences[1].flagged
    assert answer.sentences[1].evidence is not None


@pytest.mark.parametrize("refusal", ["I don't know.", "That is not mentioned here."])
def test_retrieve_searches_on_a_refusal_for_the_question_alone(tmp_path, refusal):
    queries = []
    monitor = storyteller(tmp_path, lambda p: ["It began in 1902." if NOTE in p else refusal])
    assert not monitor.ask(ASKED).flagged
    guard = Guard("retrieve", search=lambda query: queries.append(query) or [NOTE])
    assert (monitor.ask(ASKED, guard=guard).text, queries) == ("It began in 1902.", [ASKED])
    assert monitor.ask(ASKED, guard="best-of,abstain").text == refusal


def test_searches_are_bounded_and_guards_combine(tmp_path):
    monitor, queries = storyteller(tmp_path, "In 1984. In 1985. In 1986."), []
    guard = Guard("abstain,retrieve", search=lambda query: queries.append(query) or [], searches=2)
    answer = monitor.ask(ASKED, guard=guard)
    assert (answer.text.strip(), len(queries)) == (Guard.notice, 2)
    assert [a.guard for a in answer.actions] == ["retrieve", "abstain"] * 2 + ["abstain"]


def test_a_found_document_that_does_not_fit_is_left_out(tmp_path):
    monitor = storyteller(tmp_path, DOUBTFUL.strip())
    answer = monitor.ask(ASKED, guard=Guard("retrieve", search=lambda _: ["xyz" * 500]))
    assert outcomes(answer) == [("retrieve", "kept", 0)]


def test_retrieve_mends_a_real_mistake_from_a_folder(small, tmp_path):
    (tmp_path / "people.md").write_text(
        "# Torvald Quennelby\n\nTorvald Quennelby was born in Tromsø.\n\n"
        "# Ferries\n\nThe ferry leaves at 06:40.",
        encoding="utf-8",
    )
    guard = Guard("retrieve", search=tmp_path)
    answer = small.ask("In which city was Torvald Quennelby born?", guard=guard, max_new_tokens=22)
    assert "Tromsø" in answer.text
    assert "Tromsø" not in answer.actions[0].text
    assert len(answer.actions[0].documents) == 1


def test_ground_follows_the_context_against_memory(gpt2):
    asked = {"prompt": "Barack Obama was born in", "context": "He is from Peru."}
    assert gpt2.ask(**asked, max_new_tokens=1).text == " New"
    answer = gpt2.ask(**asked, max_new_tokens=1, guard="ground")
    assert (answer.text, outcomes(answer)) == (" Peru", [("ground", "steered", 0)])
    assert_same(answer, gpt2.check(asked["prompt"], " Peru", context=asked["context"]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": "sulk"}, "no guard 'sulk'"),
        ({"kind": "abstain,stop"}, "not both"),
        ({"kind": "retrieve"}, "needs documents"),
        ({"kind": "best-of", "candidates": 0}, "candidates"),
        ({"kind": "abstain", "notice": " "}, "notice"),
        ({"kind": "ground"}, "there is none"),
    ],
)
def test_a_bad_guard_is_refused(monitor, options, cause):
    with pytest.raises(InputError, match=cause):
        monitor.ask("Hi", guard=Guard(**options))


def test_search_finds_short_passages_and_nothing_for_strange_words():
    text = "The ferry leaves at six. " * 90 + "\n\nThe lighthouse keeper is called Maud."
    index = Index([Article("Island", text), Article("Bakery", "It opens at nine.")])
    assert index("Who keeps the lighthouse?")[0].endswith("called Maud.")
    assert index("When does the bakery open?") == ["It opens at nine."]
    assert all(len(passage) <= 1000 for passage in index("ferry"))
    assert index("zebra") == index("the") == []


def test_ask_reports_what_its_guards_did(cli, probe_alone, tmp_path):
    (tmp_path / "notes.txt").write_text("The firm \x1b[2J is in Porto.", encoding="utf-8")
    command = ["ask", ASKED, *probe_alone, "--max-new-tokens", 8, "--threshold", 0, "--evidence"]
    command += ["--guard", "retrieve", "--guard", "abstain", "--documents", tmp_path]
    command += ["--notice", "[bold]No\x1b[31m"]
    done, (answer,) = cli(*command), cli(*command, "--json").rows
    assert [action["guard"] for action in answer["actions"][:2]] == ["retrieve", "abstain"]
    assert done.status == 0
    assert "[bold]No\\x1b[31m" in done.out
    assert "abstain: withheld" in done.out
    assert "\x1b" not in done.out + done.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--guard", "retrieve"], "--documents"),
        (["--guard", "retrieve", "--documents", "no"], "no"),
    ],
)
def test_ask_refuses_a_bad_guard_before_it_loads_the_model(cli, flags, cause):
    done = cli("ask", "Hi", "--model", "nowhere/nothing", *flags)
    assert done.status == 2
    assert cause in done.err
    assert "nowhere" not in done.err
