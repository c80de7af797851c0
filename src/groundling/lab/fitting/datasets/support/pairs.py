"""The labelled sentences that support is learned from. No benchmark's test split is among them."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from groundling.answer import CONTRADICTED, NOT_STATED, SUPPORTED
from groundling.files.cases import Case
from groundling.files.runs import digest
from groundling.lab.data.catalogue import fetch, fetch_lines
from groundling.lab.data.ragtruth import SUMMARISE, TASKS, load_ragtruth
from groundling.lab.data.splits import split_of
from groundling.lab.data.summedits import DOMAINS, load_summedits
from groundling.lab.fitting.datasets.support.edited import edited
from groundling.lab.fitting.datasets.support.made import SyntheticAnswer, made
from groundling.lab.fitting.datasets.support.written import written
from groundling.text.sentences import sentence_spans
from groundling.text.words import fold

WRONG = "wrong"  # in one way or the other


@dataclass(frozen=True)
class Pair:
    """A sentence of an answer, and its context."""

    case: Case
    span: tuple[int, int]
    verdict: str
    blamed: str  # words of it; empty if they aren't known
    group: str  # held out together
    part: str

    @property
    def key(self) -> int:
        return pair_key(self.case.conversation().documents, self.case.text[: self.span[1]])


def pair_key(documents: list[str], answer_so_far: str) -> int:
    return int(digest([documents, answer_so_far])[:15], 16)


def from_ragtruth() -> Iterator[Pair]:
    for task in TASKS:
        for key, case, errors in load_ragtruth(task):
            for start, end in sentence_spans(case.text) if split_of(key) == "dev" else ():
                found = [e for e in errors if e.span[0] < end and start < e.span[1]]
                kinds = {CONTRADICTED if error.conflicts else NOT_STATED for error in found}
                verdict = WRONG if len(kinds) > 1 else next(iter(kinds), SUPPORTED)
                blamed = " ".join(case.text[slice(*error.span)] for error in found)
                yield Pair(case, (start, end), verdict, blamed, key, f"ragtruth {task}")


def from_summedits() -> Iterator[Pair]:
    """Yield each correct sentence once, and the one edited sentence of each wrong summary."""
    found = {}
    for row in (row for domain in DOMAINS["dev"] for row in load_summedits(domain)):
        text, original, group = row["summary"], row["original_summary"], digest([row["doc"]])[:8]
        spans = [s for s in sentence_spans(text) if row["label"] or text[slice(*s)] not in original]
        for span in spans if row["label"] or len(spans) == 1 else ():
            new = [w for w in fold(text[slice(*span)]).split() if f" {w} " not in fold(original)]
            verdict, blamed = (SUPPORTED, "") if row["label"] else (WRONG, " ".join(new))
            case = Case(SUMMARISE, text, row["doc"])
            found[group, text[slice(*span)]] = Pair(case, span, verdict, blamed, group, "summedits")
    return iter(found.values())


def _own(answers: Iterator[SyntheticAnswer], part: str) -> Iterator[Pair]:
    for each in answers:
        span = sentence_spans(each.case.text)[-1]
        yield Pair(each.case, span, each.verdict, each.blamed, each.group, part)


def from_factcg() -> Iterator[Pair]:
    """Yield each claim with its evidence, without it, and with one of its words changed."""
    rows, draw = fetch_lines("factcg", "CG2C_doc.json"), Random(0)
    claims = sorted({row["text_b"][0] for row in rows})
    kept = set(draw.sample(claims, 800))
    for row in (row for row in rows if row["text_b"][0] in kept):
        (claim,), context = row["text_b"], row["text_a"]
        found = [(claim, SUPPORTED if row["orig_label"] else NOT_STATED, "", "factcg")]
        if row["orig_label"] and (change := edited(claim, context, draw)):
            found.append((change.text, WRONG, change.words, "edited by rule"))
        for text, verdict, blamed, part in found:
            yield Pair(Case(SUMMARISE, text, context), (0, len(text)), verdict, blamed, claim, part)


def from_fm2() -> Iterator[Pair]:
    for row in fetch_lines("fm2", "dev.jsonl"):
        page, claim = row["wikipedia_page"], row["text"]
        found = [*row["gold_evidence"], *row["retrieved_evidence"][:2]]
        context = "\n".join([f"# {page}", *sorted({each["text"] for each in found})])
        verdict = SUPPORTED if row["label"] == "SUPPORTS" else CONTRADICTED
        yield Pair(
            Case(f"Tell me about {page}.", claim, context),
            (0, len(claim)),
            verdict,
            "",
            page,
            "fm2",
        )


def from_infotabs() -> Iterator[Pair]:
    with fetch("infotabs", "dev.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            claim, verdict = (
                row["hypothesis"],
                (CONTRADICTED, NOT_STATED, SUPPORTED)[int(row["label"])],
            )
            case = Case(SUMMARISE, claim, row["premise"])
            yield Pair(case, (0, len(claim)), verdict, "", row["table_id"], "infotabs")


def from_defacto() -> Iterator[Pair]:
    """Yield each summary in which people found an error, and their correction of it."""
    for row in fetch_lines("defacto", "train.jsonl"):
        wrong, right, group = row["candidate"], row["feedback"]["summary"], str(row["doc_id"])
        if row["has_error"] and right:
            new = " ".join(word for word in fold(wrong).split() if f" {word} " not in fold(right))
            for text, verdict, blamed in (wrong, WRONG, new), (right, SUPPORTED, ""):
                case = Case(SUMMARISE, text, row["article"])
                yield Pair(case, (0, len(text)), verdict, blamed, group, "defacto")


def from_begin() -> Iterator[Pair]:
    """Leave out replies about the speaker: the set counts them as wrong, and they claim nothing."""
    with fetch("begin", "begin_test_wow.tsv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            reply, known = row["response"], row["knowledge"]
            is_personal = {"i", "my", "me", "you"} & {*fold(reply).split()} or "?" in reply
            if row["model_name"] in ("doha", "t5") and not is_personal:
                verdict = SUPPORTED if row["begin_label"] == "Fully attributable" else WRONG
                case = Case(row["message"] or SUMMARISE, reply, known)
                yield Pair(case, (0, len(reply)), verdict, "", fold(known), "begin")


SETS: dict[str, Callable[[], Iterator[Pair]]] = {
    "written": lambda: _own(written(), "model-written"),
    "made": lambda: _own(made(2000), "made by rule"),
    "ragtruth": from_ragtruth,
    "summedits": from_summedits,
    "factcg": from_factcg,
    "fm2": from_fm2,
    "infotabs": from_infotabs,
    "defacto": from_defacto,
    "begin": from_begin,
}
