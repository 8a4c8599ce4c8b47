"""The table of recipes. A name here is a module beside this one that holds a `RECIPE`."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from weebill.errors import DataError
from weebill.fitting.job import Recipe

# Whether the search tries it unasked. It takes them in this order, so the quickest come first.
RECIPES = {
    "gradients": True,
    "pixels": True,
    "pretrained": True,
    "centrist": True,
    "finetune": True,
    "tiny": True,
    "cnn-fc": False,
}
WITH_BACKBONE = "pretrained", "finetune"


def choose(name: str | Recipe | None) -> dict[str, Callable[[], Recipe]]:
    """How to load the recipe of that name or, with none, each that the search tries."""
    if name is None:
        return {name: partial(_load, name) for name, is_tried in RECIPES.items() if is_tried}
    if isinstance(name, Recipe):
        return {"own": lambda: name}
    if name not in RECIPES:
        raise DataError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return {name: partial(_load, name)}


def _load(name: str) -> Recipe:
    recipe: Recipe = import_module(f"{__name__}.{name.replace('-', '_')}").RECIPE
    return recipe
