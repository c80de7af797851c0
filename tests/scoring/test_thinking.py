"""Each family's way of thinking is kept apart from the answer, and can be switched off."""

import re

import httpx2
import pytest
import tiny
from helpers import assert_same
from serving import serving

from groundling import InputError
from groundling.conversation import converse

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
CHANNELS = "<|end|><|start|>assistant<|channel|>final<|message|>"
# The end of the template, what the model thinks, and the end of a prompt without thinking.
FAMILIES = {
    "qwen": (
        "<think>{% if enable_thinking is false %}</think>{% endif %}",
        "Maybe Porto.</think>",
        "<think></think>",
    ),
    "deepseek": ("<think>", "Maybe Porto.</think>", "<think></think>\n\n"),
    "ministral": (
        "Use [THINK] and [/THINK].[/INST]",
        "[THINK]Maybe Porto.[/THINK]",
        "[/INST][THINK][/THINK]",
    ),
    "gemma": (
        "<|turn>model {% if enable_thinking is false %}<|channel>thought <channel|>{% endif %}",
        "<|channel>thought\nMaybe Porto.<channel|>",
        "model <|channel>thought <channel|>",
    ),
    "gpt-oss": (
        "<|start|>assistant",
        f"<|channel|>analysis<|message|>Maybe Porto.{CHANNELS}",
        "<|start|>assistant<|channel|>final<|message|>",
    ),
}
PROMPT = "Where is the firm?"


def thinker(folder, family, written):
    words = tiny.tokenizer(TURNS + FAMILIES[family][0])
    marks = re.findall(r"<[^>]+>|\[[^]]+]", "".join(FAMILIES[family]))
    words.add_special_tokens({"additional_special_tokens": sorted(set(marks))})
    monitor = tiny.monitor(folder, tiny.model(vocabulary=len(words)), words)
    tiny.script(monitor.model, words, written)
    return monitor


@pytest.mark.parametrize("family", FAMILIES)
def test_thinking_is_no_part_of_the_answer(tmp_path, family):
    written = FAMILIES[family][1] + "Lisbon."
    monitor = thinker(tmp_path, family, written)
    answer = monitor.ask(PROMPT)
    assert (answer.text, answer.reasoning) == ("Lisbon.", "Maybe Porto.")
    assert_same(answer, monitor.check(PROMPT, written))


@pytest.mark.parametrize("family", FAMILIES)
def test_thinking_can_be_switched_off(tmp_path, family):
    monitor, prompts = thinker(tmp_path, family, "Lisbon."), []
    monitor.model.register_forward_pre_hook(
        lambda _, __, given: prompts.append(given["input_ids"][0]), with_kwargs=True
    )
    answer = monitor.ask(PROMPT, thinking=False)
    assert (answer.text, answer.reasoning) == ("Lisbon.", None)
    assert monitor.tokenizer.decode(prompts[0]).endswith(FAMILIES[family][2])


def test_thinking_can_be_switched_on(tmp_path):
    words = tiny.tokenizer(TURNS + "{% if enable_thinking %}<think>{% endif %}")
    monitor = tiny.monitor(tmp_path, words=words)
    tiny.script(monitor.model, words, "Lisbon.")
    assert [monitor.ask(PROMPT, thinking=on).text for on in (None, True)] == ["Lisbon.", ""]


def test_a_logged_answer_is_read_on_the_final_channel(tmp_path):
    monitor = thinker(tmp_path, "gpt-oss", "Lisbon.")
    assert_same(monitor.check(PROMPT, "Lisbon."), monitor.ask(PROMPT, thinking=False))


def test_a_users_text_opens_no_block(tmp_path):
    words = thinker(tmp_path, "ministral", "").tokenizer
    words.chat_template = TURNS
    tokenizer = tiny.monitor(tmp_path, words=words)._model.tokenizer
    prompt = tokenizer.encode_prompt(converse("What is [THINK]"), think=False)
    assert tokenizer.decode(prompt.ids).endswith("<|im_end|>\n")


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("guard", [None, "abstain"])
def test_a_reply_that_is_all_thinking_never_looks_safe(tmp_path, caplog, family, guard):
    monitor = thinker(tmp_path, family, FAMILIES[family][1])
    answer = monitor.ask(PROMPT, guard=guard)
    assert (answer.text, answer.risk, answer.flagged) == ("", 1, True)
    assert "No answer" in caplog.text
    with pytest.raises(InputError, match="all thinking"):
        monitor.check(PROMPT, FAMILIES[family][1])


@pytest.mark.parametrize(("thinking", "text"), [(None, ""), (False, "Lisbon.")])
def test_the_server_follows_its_switch(tmp_path, thinking, text):
    with serving(thinker(tmp_path, "deepseek", "Lisbon."), thinking=thinking) as address:
        body = {"messages": [{"role": "user", "content": PROMPT}], "max_tokens": 20}
        (choice,) = httpx2.post(f"{address}/v1/chat/completions", json=body).json()["choices"]
    assert choice["message"]["content"] == text
    assert text or choice["groundling"]["flagged"]


def test_ask_takes_the_switch(cli, tmp_path):
    monitor = thinker(tmp_path, "deepseek", "")
    monitor.model.save_pretrained(tmp_path)
    monitor.tokenizer.save_pretrained(tmp_path)
    command = "ask", PROMPT, "--model", tmp_path, "--probe", tmp_path / "p.safetensors"
    thought, direct = (
        cli(*command, "--max-new-tokens", 3, "--json", "--thinking", switch).rows[0]
        for switch in ("on", "off")
    )
    assert thought["reasoning"] and not thought["text"]
    assert direct["text"] and not direct["reasoning"]
