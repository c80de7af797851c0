"""Turn the manifest of a run folder of version 1 into today's."""

from groundling.json_values import Row

UNKNOWN = object()  # a setting that wasn't recorded; it agrees with any value

_RECIPES = {"default": "entities", "mixed": "default"}
_CHECK_DEFAULTS = {"columns": {}, "encoding": None, "requests": None, "heads": UNKNOWN}


def migrate(manifest: Row) -> Row:
    """Return the manifest with the settings that today's job would have recorded."""
    if manifest["version"] > 1:
        return manifest
    settings = dict(manifest["settings"])
    if manifest["job"] == "check":
        settings = _CHECK_DEFAULTS | settings
    if manifest["job"] == "fit" and settings.get("recipe") in _RECIPES:
        settings["recipe"] = _RECIPES[settings["recipe"]]
    return manifest | {"settings": settings}
