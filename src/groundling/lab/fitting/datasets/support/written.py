"""The model-written documents and answers of `written.txt`."""

import re
from collections.abc import Iterator
from pathlib import Path

from groundling.answer import CONTRADICTED, NOT_STATED, SUPPORTED
from groundling.files.cases import Case
from groundling.lab.fitting.datasets.support.made import SyntheticAnswer

_VERDICTS = {"+": SUPPORTED, "-": CONTRADICTED, "~": NOT_STATED}


def written() -> Iterator[SyntheticAnswer]:
    for entry in Path(__file__).with_suffix(".txt").read_text("utf-8").split("\n=== ")[1:]:
        name, _, rest = entry.partition("\n")
        (context, lines), question = rest.split("\n---\n"), ""
        for line in lines.splitlines():
            if line[0] == "?":
                question = line[2:]
                continue
            case = Case(question, re.sub("[{}]", "", line[2:]), context)
            yield SyntheticAnswer(
                case, _VERDICTS[line[0]], " ".join(re.findall("{(.*?)}", line)), name
            )
