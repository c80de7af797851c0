"""The worker in which `support.py` runs the release's verifier, which had no entry point alone."""

from functools import cache
from time import process_time
from typing import Any

from versions import work


@cache
def verification() -> Any:
    from groundling.scoring.support.verification import Verification

    return Verification(None, "cpu", int8=True)


def score(row: dict[str, Any], _: object) -> dict[str, Any]:
    """What it doesn't judge, such as code, is as likely wrong as not."""
    from groundling.text.conversation import converse

    from groundling.answer import Sentence
    from groundling.scoring.scorer import answer_verdict
    from groundling.text.sentences import sentence_spans

    verification().load()
    text, began = row["answer"], process_time()
    sentences = [Sentence(text[a:b], a, b, 0.5, False) for a, b in sentence_spans(text)]
    if judge := verification().judge(converse(row["prompt"], row["context"]), None):
        sentences = judge(sentences)
    risks = [each.risk for each in sentences]
    risk, flagged = answer_verdict(risks, verification().calibration, None, True)
    found = [(each.start, each.end, each.risk) for each in sentences]
    return {"risk": risk, "flagged": flagged, "sentences": found, "seconds": process_time() - began}


if __name__ == "__main__":
    work({"score": score})
