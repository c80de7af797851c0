"""Read JSON whose shape isn't guaranteed."""

from typing import Any

Row = dict[str, Any]
