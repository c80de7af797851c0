"""SummEdits: summaries with small edits, of which people judged each consistent or not."""

import json
from typing import Any

from groundling.lab.data.catalogue import fetch

DOMAINS = {
    "dev": ("ectsum", "podcast", "sales_call", "samsum", "scitldr"),
    "test": ("news", "qmsumm", "sales_email"),
}


def load_summedits(domain: str) -> list[dict[str, Any]]:
    return json.loads(fetch("summedits", f"summedits_{domain}.json").read_bytes())
