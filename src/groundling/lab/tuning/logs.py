"""Read the logs whose answers the user has labelled."""

from dataclasses import dataclass
from pathlib import Path

from groundling.conversation import Conversation
from groundling.files.cases import COLUMNS, Case, read_case
from groundling.files.records import read_records, requests_beside
from groundling.files.rows import BadRows, Complain
from groundling.files.runs import digest
from groundling.support.evidence import find_evidence
from groundling.support.inlined import Instructs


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
        return digest(self.conversation.documents)[:12]


Log = dict[int, Logged]  # by row number, from 1


def read_log(path: Path, instructs: Instructs, complain: Complain) -> Log:
    bad, found = BadRows(), {}
    for number, record in enumerate(read_records(path, COLUMNS, requests_beside(path)), 1):
        with bad.noting(path, record):
            found[number] = Logged.of(read_case(record), instructs)
    bad.report(found, complain, f"{path} holds no answer.")
    return found
