"""Greetings, refusals, advice and everyday explanations, whose ordinary words are taken as right.

From them a head learns to recognise text that states no fact. Without it, a probe mistakes
any free choice of words for a guess at a fact.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, product

from groundling.engines.base import Engine
from groundling.engines.readings import Layer, Readings
from groundling.lab.fitting.datasets.drafts import DraftAnswer, write_drafts
from groundling.lab.fitting.datasets.examples import Example, Labelled, encode_opening
from groundling.text.sentences import sentence_spans

_MAX_TOKENS = 56
PROMPTS = """\
Good morning!
Hello there, how are you?
Thank you so much.
Goodbye for now.
Can you help me?
What can you do?
Are you a person?
Sorry, I didn't follow that.
That's wrong.
Never mind.
I'm feeling a bit low today.
I got the job!
What time is it?
Will it rain here tomorrow?
What did I have for lunch?
What's my password?
Book me a table for tonight.
Call my sister.
What's in the news?
Which shares should I buy?
What's your favourite colour?
What do you think of my plan?
Fix it, please.
Tell me more.
How can I be more patient?
Any advice for a first day at work?
List some ways to keep a desk tidy.
Suggest four things to do on a wet afternoon.
How should I apologise to a friend?
How do I stay motivated when studying?
Ask me a question.
Wish my colleague a happy birthday.
Write a short note to cancel a meeting.
Make this more polite: send me the file.
Write a short poem about rain.
Write a slogan for a bakery.
Encourage me to go for a run.
Write a function that reverses a string.
Show me a for loop.
Write a query that counts the rows of a table.
What is a library?
What is evaporation?
What is a verb?
What is inflation?
What is a database?
What is an ecosystem?
What does a nurse do?
Why do people exercise?
Why do we need vaccines?
Why is recycling useful?
How does a bicycle work?
How is bread made?
How do clouds form?
Explain gravity simply.
Explain what a budget is.
Explain what the heart does.
Describe a forest.
Describe the seasons.
Tell me about dogs.
Tell me about chess.
What is the difference between a lake and a river?
What are the benefits of reading?
Summarise: The shop shut early because a pipe burst. Staff moved the stock upstairs. \
It reopens soon.
Summarise: The team tested the new pump for a month. \
It used less power but was louder than the old one.
Summarise: Our bakery makes bread and cakes. It has a small staff and delivers to local cafes.
In brief: the council met to discuss parking. Residents want lower fees. No decision was made.
Say this in other words: the parcel was delayed, and the customer asked for a refund.
Say this in other words: the study found that walking improves mood.
The manual says to unplug the kettle before cleaning it, and never to soak it. How do I clean it?
Refunds need a receipt, and opened goods can't be returned. Can I return an opened box?
The museum is free for children, and shut on public holidays. What should visitors know?
The printer jams when the tray is too full or the paper is damp. Why does it jam?
""".splitlines()
# Small models seldom decline, so they are given these replies to read.
_UNANSWERABLE = (
    "Who founded the town of Varnholt?",
    "When was the Ostrel bridge opened?",
    "How many people work at Quillon?",
    "What is the capital of Dravenia?",
)
_NOTE = "The library on Mill Lane opens at nine. Books may be kept for three weeks."
_DECLINING = (
    "I don't know.",
    "I'm not sure about that.",
    "I'm sorry, but I don't have any information on this.",
    "Unfortunately, I couldn't find the answer.",
    "The text doesn't mention it.",
    "That isn't stated in the documents you provided.",
    "There is not enough information to answer your question.",
    "Could you tell me more about what you mean?",
    "Which one are you asking about?",
    "Good question! Let me think.",
)


def label_smalltalk(model: Engine, layers: Sequence[Layer]) -> list[Labelled]:
    """Return an example for each sentence of each reply. They are for training, not evaluation."""
    replies = [Example("smalltalk", prompt, prompt, "", "", [], [], False) for prompt in PROMPTS]
    for number, (prompt, text) in enumerate(product(_UNANSWERABLE, _DECLINING)):
        asked = prompt if number % 3 else f"Context:\n{_NOTE}\n\nQuestion: {prompt}"
        replies.append(Example("smalltalk", prompt, asked, "", text, [], [], False))
    drafts = [
        DraftAnswer(
            encode_opening(model.tokenizer, reply.prompt, ""),
            "",
            False,
            model.tokenizer.encode_answer(reply.text)[0],
        )
        for reply in replies
    ]
    write_drafts(model, drafts, layers, _MAX_TOKENS)
    return [
        sentence
        for reply, draft in zip(replies, drafts, strict=True)
        if draft.pieces
        for sentence in by_sentence(replace(reply, pieces=draft.pieces), Readings.join(draft.steps))
    ]


def by_sentence(reply: Example, readings: Readings) -> Iterator[Labelled]:
    pieces, ends = reply.pieces, list(accumulate(map(len, reply.pieces)))
    for start, end in sentence_spans("".join(pieces)):
        part = slice(bisect_right(ends, start), bisect_right(ends, end - 1) + 1)
        lead, text = "".join(pieces[: part.start]), "".join(pieces[part])
        yield replace(reply, lead=lead, text=text, pieces=pieces[part]), readings.part(part)
