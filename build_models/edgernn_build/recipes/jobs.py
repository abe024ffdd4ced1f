"""From the recipes and options that a user names to jobs for the pipeline. All that can be refused early is, here."""

import importlib
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from edgernn.errors import EdgeRNNError
from edgernn_build.compression.budget import Compression
from edgernn_build.publishing.folder import check_target
from edgernn_build.recipes import RECIPES
from edgernn_build.training.earlier_build import EarlierBuild
from edgernn_build.training.pipeline import Job
from edgernn_build.training.plan import COLUMN_OPTIONS, SCHEDULE_OPTIONS, Options


@dataclass(frozen=True)
class Request:
    """The options of `edgernn build` that are not a recipe's."""

    out: Path
    name: str | None = None
    compression: Compression | None = None
    weights: Path | None = None
    force: bool = False


def jobs(recipes: list[str], given: dict[str, Any], request: Request) -> list[Job]:
    data = given.get("data")
    if len(recipes) > 1 and (request.weights or request.name or (data and not data.is_dir())):
        raise EdgeRNNError("your own --data, --name or --weights goes with one recipe; use edgernn build RECIPE ...")
    if data and given.get("sample"):
        raise EdgeRNNError("--sample and --data both say what to train on; pass one of them")
    if request.compression and "forecast" in recipes:
        raise EdgeRNNError("the budget of --compress is in points of accuracy, which forecast has not; leave it out")
    if request.name is not None and not re.fullmatch(r"\w([\w .+-]{0,80}\w)?", request.name):
        raise EdgeRNNError(f"--name {request.name!r} cannot name a folder; use letters, digits, - and _")
    planned = [_job(recipe, given, request) for recipe in recipes]
    for job in planned:
        check_target(job.folder, job.options.sample, force=job.force)
    return planned


def _job(recipe: str, given: dict[str, Any], request: Request) -> Job:
    module = importlib.import_module(f"edgernn_build.recipes.{RECIPES[recipe].module}")
    if "variant" in given and given["variant"] not in (variants := RECIPES[recipe].variants):
        choice = f"choose from {', '.join(variants)}" if len(variants) > 1 else "leave it out"
        raise EdgeRNNError(f"{recipe} cannot take --variant {given['variant']}; {choice}")
    earlier = EarlierBuild.read(request.weights, recipe) if request.weights else None
    recorded = earlier.options if earlier else {}
    options = _with_defaults(recipe, module.Options, module.VARIANTS, module.SAMPLE_OPTIONS, recorded | given)
    if unused := set(given) - options.used():
        raise _refusal(recipe, options, given, unused)
    if not (RECIPES[recipe].public or options.sample or options.is_on_own_data):
        raise EdgeRNNError(f"{recipe} trains on your own data; pass --data a file, or try it with --sample")
    if earlier:
        trains_on = request.compression and request.compression.method != "int8"
        free = {"data", *(SCHEDULE_OPTIONS if trains_on else ())}
        earlier.refuse_other_options({name: given[name] for name in given.keys() - free})
    name = request.name or recipe
    return Job(name, recipe, module.plan, options, request.out / name, request.compression, earlier, request.force)


def _with_defaults(
    name: str,
    kind: type[Options],
    variants: dict[str, dict[str, Any]],
    sample_options: dict[str, dict[str, object]],
    chosen: dict[str, Any],
) -> Options:
    recipe = RECIPES[name]
    known = {option.name for option in fields(kind)}
    chosen = {option: value for option, value in chosen.items() if option in known}
    defaults: dict[str, Any] = ({"variant": recipe.variants[0]} if recipe.variants else {}) | recipe.options
    if not kind(**chosen).is_on_own_data:
        defaults |= recipe.public or {}
    variant = (defaults | chosen).get("variant", "")
    if chosen.get("sample") and name != "quotes":  # its sample is the whole of its data
        defaults |= sample_options[variant]
    return kind(**variants.get(variant, {}) | defaults | chosen)


def _refusal(recipe: str, options: Options, given: dict[str, Any], unused: set[str]) -> EdgeRNNError:
    flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(unused))
    variant = f" --variant {given['variant']}" if "variant" in given else ""
    data = " without --data of your own" if unused <= COLUMN_OPTIONS and not options.is_on_own_data else ""
    return EdgeRNNError(f"{recipe}{variant} cannot take {flags}{data}; see docs/training.md for each recipe's options")
