"""`groundling trace`, on one prompt and on sets."""

import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import tiny
import towns
from helpers import GPT2, read_rows, write_rows

from groundling.lab.traces import jobs

ONE = ["--query", "The river Tagus flows through", "--subject", "river Tagus"]


@pytest.fixture
def trace(cli, saved):
    return lambda *flags: cli("trace", "--model", saved, *flags)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.model
def test_gpt2_follows_a_document(cli, tmp_path):
    (context := tmp_path / "c.txt").write_text("Acme Corp is based in Oslo.", encoding="utf-16")
    flags = ["--context", context, "--query", "Acme Corp is based in", "--subject", "Acme Corp"]
    (found,) = cli("trace", "--model", GPT2, *flags, "--json").rows
    assert (found["target"], found["corruption"]) == (" Oslo", "token <|endoftext|>")
    assert found["clean"] > 0.5 > found["corrupted"]
    assert "".join(token["text"] for token in found["tokens"]) == " Acme Corp is based in"
    assert found["tokens"][-1]["effect"]["hidden"] == 1
    for token in found["tokens"]:
        assert set(token["restored"]) == set(token["effect"]) == {"hidden", "attn", "mlp"}
    assert "“ Oslo” has probability" in cli("trace", "--model", GPT2, *flags).out


@pytest.mark.model
def test_a_long_target_says_which_token_was_measured(cli):
    flags = ["--query", "Auckland is in", "--subject", "Auckland", "--target", "New Guinea"]
    done = cli("trace", "--model", GPT2, *flags, "--json")
    assert [done.rows[0][key] for key in ("target", "unmeasured")] == [" New", " Guinea"]
    assert "first token, ' New'" in done.err


def test_a_space_before_a_number_belongs_to_the_prompt(trace):
    (found,) = trace(*ONE, "--target", "7", "--json").rows
    assert (found["target"], found["tokens"][-1]["text"]) == ("7", " ")


def test_an_undefined_effect_is_said_and_is_no_nan(trace, tmp_path):
    results = (trace(*ONE, "--target", letter, "--json") for letter in "abcdefghijk")
    done = next(done for done in results if not done.rows[0]["defined"])
    assert (done.status, "no effect is defined" in done.err) == (0, True)
    assert set(strict_json(done.out)["tokens"][0]["effect"].values()) == {None}
    target, page = done.rows[0]["target"], tmp_path / "map.html"
    shown = trace(*ONE, "--target", target, "--mask", "states", "--plot", page)
    assert "no effect is defined" in shown.out
    assert "no effect is defined" in page.read_text()


def test_heat_maps_keep_text_as_text(trace, tmp_path):
    query = "Tagus <script>$\\x$ 鱻 \x1b[2J &"
    plots = [tmp_path / f"map.{kind}" for kind in ("png", "svg", "html")]
    flags = ["--query", query, "--subject", "Tagus", "--patch", "2x9", "--stride", "2x9"]
    done = trace(*flags, "--plot", plots[0], "--plot", plots[1], "--out", plots[2])
    assert done.status == 0, done.err
    assert "\x1b" not in done.out
    assert plots[0].read_bytes().startswith(b"\x89PNG")
    assert "mlp, by block" in "".join(ElementTree.parse(plots[1]).getroot().itertext())
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(plots[2].read_text(encoding="utf-8"))
    assert tags.count("table") == 4
    assert not {"script", "src", "href"} & set(tags)


def test_noise_is_repeatable_and_recorded(trace):
    first, again, other = (
        trace(*ONE, "--noise", 0.5, "--seed", s, "--json").rows[0] for s in (1, 1, 2)
    )
    assert first == again != other
    assert first["corruption"] == "noise 0.5, 10 draws"
    assert trace(*ONE, "--corrupt-token", "<s>", "--json").rows[0]["corruption"] == "token <s>"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--query", "Porto is in", "--subject", "Port"], "isn't in the query"),
        (["--query", "Porto and Porto are in", "--subject", "Porto"], "2 times"),
        (["--query", "Porto is in", "--subject", " "], "subject is empty"),
        (["--query", "Porto is in"], "--query and --subject"),
        (["--query", "Porto " + "is in " * 200, "--subject", "Porto"], "reads at most 256"),
        ([*ONE, "--target", " "], "target is empty"),
        ([*ONE, "--corrupt-token", "two words"], "one token"),
        ([*ONE, "--noise", "nan"], "above 0"),
        ([*ONE, "--noise", 1, "--corrupt-token", "a"], "not both"),
        ([*ONE, "--patch", "0x1"], "LAYERSxTOKENS"),
        ([*ONE, "--mask", "states", "--stride", 2], "--mask patches"),
        ([*ONE, "--plot", "map.gif"], ".png"),
        ([*ONE, "--context", "missing.txt"], "missing.txt"),
        (["facts.jsonl", *ONE], "Leave out the set"),
    ],
)
def test_bad_input(trace, flags, message):
    done = trace(*flags)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_chat_needs_a_template(cli, tmp_path):
    tiny.model().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    done = cli("trace", "--model", tmp_path, *ONE, "--chat")
    assert (done.status, "no chat template" in done.err) == (2, True)


@pytest.mark.slow
def test_a_set_is_sorted_traced_resumed_and_read_back(cli, tmp_path, monkeypatch):
    def fact(false, true, subject="It", passage="It is a town."):
        names = {"false_object": false, "true_object": true}
        return {"subject": subject, "query": "It is on the", "passage": passage, **names}

    rows = [
        *(fact("Tagus", "Lisbon", passage=f"It is by {name} alone.") for name in ("Ada", "Bo")),
        *(fact("Lisbon", "Tagus", passage=f"It is by {name} alone.") for name in ("Ada", "Bo")),
        fact("Lisbon", "Porto"),
        fact("Tagus river", "Tagus bay"),  # case 20: a shared first token is no match
        fact("Tagus", "Lisbon", subject="Elsewhere"),
        fact("Tagus", "Lisbon", passage="It is a town. " * 80),
    ]
    facts, out, plot = (
        write_rows(tmp_path / "f.jsonl", rows),
        tmp_path / "t.jsonl",
        tmp_path / "b.svg",
    )
    command = ["trace", facts, "--model", towns.train(tmp_path / "model"), "--out", out, "--json"]
    done = cli(*command, "--plot", plot)
    assert done.status == 2
    assert "line 7: The subject" in done.err
    assert "line 8: The prompt has" in done.err
    outcomes = [row["outcome"] for row in read_rows(out)]
    assert outcomes == [
        *["grounded"] * 2,
        *["ungrounded"] * 2,
        "other",
        "excluded",
        *["failed"] * 2,
    ]
    assert strict_json(done.out)["answers"]["ungrounded"] == 2
    assert "mean effect" in plot.read_text()

    monkeypatch.setattr(jobs, "trace_fact", lambda *_: pytest.fail("it traced again"))
    assert cli(*command).out == cli("trace", out, "--json").out == done.out
    assert "other settings (" in cli(*command, "--corruption", "noise").err
    assert "not both" in cli("trace", out, facts).err


@pytest.mark.data
@pytest.mark.parametrize(
    ("model", "records", "kept", "hidden", "mlp"),
    [
        ("gpt2", 233, 233, 0.0638, 0.0986),
        ("llama", 374, 266, 0.5608, 0.2841),
        ("llama2", 262, 262, 0.0054, 0.0107),
    ],
)
def test_the_published_traces(cli, tmp_path, model, records, kept, hidden, mlp):
    (summary,) = cli("trace", f"published-{model}", "--json", "--plot", tmp_path / "b.png").rows
    assert (summary["model"], summary["answers"]["grounded"]) == (model, records)
    assert summary["undefined"]["grounded"] == records - kept
    for kind, mean in ("hidden", hidden), ("mlp", mlp):
        found = summary["effects"][f"{kind}-subj-last"]
        assert found["grounded"]["mean"] == pytest.approx(mean, abs=5e-5)
        assert found["ungrounded"] is found["p"] is None
