"""Read the documents and the logs that the user gives `tune`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from groundling.conversation import Conversation
from groundling.errors import InputError
from groundling.files.cases import COLUMNS, Case, read_case
from groundling.files.corpus import load_corpus
from groundling.files.records import read_records, requests_beside
from groundling.files.rows import BadRows, Complain
from groundling.files.runs import digest
from groundling.files.sources import rereadable
from groundling.support.evidence import find_evidence
from groundling.support.inlined import Instructs
from groundling.text.sentences import sentence_spans

_PART = 1200  # characters


@dataclass(frozen=True)
class Logged:
    """An answer, with all the evidence that its writer was shown."""

    conversation: Conversation
    text: str

    @classmethod
    def of(cls, case: Case, instructs: Instructs) -> "Logged":
        return cls(find_evidence(case.conversation(), instructs), case.text)

    @property
    def group(self) -> str:
        """Answers over the same documents are left out together."""
        return group_of(self.conversation.documents)


@dataclass(frozen=True)
class Material:
    documents: list[str]  # those of the logs too
    logs: list[dict[int, Logged]]  # each one's answers by row number, from 1


def group_of(documents: Sequence[str]) -> str:
    return digest(documents)[:12]


def read_material(paths: Sequence[Path], instructs: Instructs, complain: Complain) -> Material:
    """A file whose rows are answers is a log. Any other file or folder holds documents."""
    documents, logs = list[str](), []
    for given in paths:
        if given.is_dir():
            documents += _documents(given)
            continue
        with rereadable(given) as path:
            if _is_log(path):
                logs.append(log := _log(path, instructs, complain))
                documents += (text for each in log.values() for text in each.conversation.documents)
            else:
                documents += _documents(path)
    if not (documents := [*dict.fromkeys(filter(str.strip, documents))]):
        raise InputError(
            "There are no documents to tune on. Name a folder or a file of them, "
            "or a log whose rows have a context."
        )
    return Material(documents, logs)


def _documents(path: Path) -> Iterator[str]:
    """Yield a long article in parts, cut between paragraphs if it has any."""
    for article in load_corpus(path):
        text, start = article.text.strip(), 0
        for (_, end), (following, _) in pairwise([*sentence_spans(text), (len(text), 0)]):
            longest = _PART if text.count("\n", end, following) > 1 else 2 * _PART
            if end - start > longest or following == len(text):
                yield f"# {article.title}\n\n{text[start:end]}"
                start = following


def _is_log(path: Path) -> bool:
    try:
        records = read_records(path, COLUMNS, requests_beside(path))
        return any(each.fields.get("prompt") is not None for each in islice(records, 20))
    except InputError:
        return False


def _log(path: Path, instructs: Instructs, complain: Complain) -> dict[int, Logged]:
    bad, found = BadRows(), {}
    for number, record in enumerate(read_records(path, COLUMNS, requests_beside(path)), 1):
        with bad.noting(path, record):
            found[number] = Logged.of(read_case(record), instructs)
    bad.report(found, complain, f"{path} holds no answer.")
    return found
