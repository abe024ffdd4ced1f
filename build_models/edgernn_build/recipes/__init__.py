"""The recipes. Each module has an `Options` class, the defaults of its `VARIANTS`, and a `plan(options)` function.

A module's `SAMPLE_OPTIONS` override the defaults of each variant with --sample. The key is "" if it has no variants.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Recipe:
    module: str
    variants: tuple[str, ...] = ()
    """Those that --variant may name. The first is the default."""
    options: dict[str, object] = field(default_factory=dict)
    """Where it differs from its variant's defaults."""
    public: dict[str, object] | None = None
    """Further options for its public data, if it has any."""


_WORD_VARIANTS = ("default", "frozen", "scratch", "pooled", "word-score")
RECIPES = {
    "text": Recipe("text", ("general", *_WORD_VARIANTS, "characters")),
    "sequence": Recipe("sequence", ("general", "textbook")),
    "quotes": Recipe("text", ("characters",), {"uses_quotes": True}, public={"epochs": 30}),
    "sarcasm": Recipe("text", (*_WORD_VARIANTS, "general"), public={"epochs": 10}),
    "mnist": Recipe("sequence", ("textbook",), public={"epochs": 24}),
    "mnist-gru": Recipe("sequence", ("textbook",), {"cell": "gru", "units": 72, "learning_rate": 8e-3}, {"epochs": 24}),
    "forecast": Recipe("forecast", ("general", "textbook"), public={"epochs": 30, "variant": "textbook"}),
    "speech": Recipe("speech", public={"epochs": 36}),
}
WITH_PUBLIC_DATA = [name for name, recipe in RECIPES.items() if recipe.public]
