"""`edgernn build --sample`: each recipe learns its sample task, and its model card describes that data."""

import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from edgernn.summary import score_text
from edgernn_build.datasets import clips, texts
from edgernn_build.datasets.labelled import Dataset, Part
from edgernn_build.datasets.public import SAMPLES
from edgernn_build.publishing import plots
from edgernn_build.recipes import RECIPES, baselines
from edgernn_build.recipes.jobs import Request, jobs
from edgernn_build.training.plan import Options, Source

# Matches statements that are true only of the full public data sets.
PUBLIC_DATA_CLAIMS = re.compile("Onion|HuffPost|Misra|1.2 points|[Ss]unspot|Herzberg|Free Spoken|Jackson|few voices")
# (recipe, variant): the minimum gain in accuracy over the trivial baseline, and the test split's size on the card.
ACCURACY_CASES = {
    ("text", "general"): (0.2, "24 test rows"),
    ("text", "pooled"): (0.2, "24 test rows"),
    ("text", "word-score"): (0.2, "24 test rows"),
    ("text", "characters"): (0.5, "60 test rows"),
    ("sarcasm", None): (0.2, "24 test rows"),
    ("sequence", None): (0.75, "299 test rows"),
    ("mnist", None): (0.75, "299 test rows"),
    ("mnist-gru", None): (0.75, "299 test rows"),
    ("speech", None): (0.8, "20 test clips"),
    ("quotes", None): (0.5, "only memorises them and is scored on them"),
}

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")


@pytest.fixture
def build_sample(build):
    """Build a sample and check its output and card. Return the score, the two baselines' scores and the card."""

    def build_sample(recipe, variant):
        manifest = build(recipe, "--sample", *(["--variant", variant] if variant else [])).manifest
        model_card = (build.folder / "README.md").read_text()
        metric, score = next(iter(manifest.scores.items()))
        baseline, trivial = (manifest.training[key] for key in ("baseline", "trivial_baseline"))
        baseline_text, trivial_text = (score_text(metric, record["score"]) for record in (baseline, trivial))
        assert metric.startswith("training" if recipe == "quotes" else "test")
        assert f"of {trivial['name']} | {trivial_text} |" in model_card
        assert re.search(rf"^{recipe} .* {baseline_text} +{trivial_text} ", build.output, re.MULTILINE)
        assert not PUBLIC_DATA_CLAIMS.search(model_card)
        return score, baseline["score"], trivial["score"], model_card

    return build_sample


def test_every_recipe_has_a_sample_case():
    assert {recipe for recipe, _ in ACCURACY_CASES} | {"forecast"} == set(RECIPES)


@pytest.mark.parametrize(("recipe", "variant"), ACCURACY_CASES)
def test_sample_accuracy_exceeds_the_trivial_baseline(recipe, variant, build_sample):
    min_gain, expected_statement = ACCURACY_CASES[recipe, variant]
    accuracy, _, trivial_accuracy, model_card = build_sample(recipe, variant)
    assert accuracy - trivial_accuracy >= min_gain
    assert expected_statement in model_card


@pytest.mark.parametrize("variant", [None, "general"])
def test_sample_forecast_error_is_below_both_baselines(variant, build_sample):
    error, ridge_error, last_value_error, model_card = build_sample("forecast", variant)
    assert error < 0.25 * last_value_error
    assert error < 0.85 * ridge_error
    assert "Mackey-Glass" in model_card


def test_majority_class_is_chosen_on_the_training_split():
    train, test = (Part(None, np.array(targets)) for targets in ([0, 1, 1], [0, 0, 0, 1]))
    dataset = Dataset(train, test, test, ["a", "b"], Source("test"))
    assert baselines.score_majority_class(dataset).score == 0.25


def test_sample_clips_are_distinct_and_the_test_split_has_every_digit():
    dataset = clips.spoken_digits(Options(sample=True))
    assert len({clip.samples.tobytes() for clip in dataset.train + dataset.validation + dataset.test}) == 160
    assert sorted(clip.text for clip in dataset.test) == sorted(clips.DIGIT_NAMES * 2)


def test_sample_identifiers_share_no_word_sequence():
    identifiers = texts.load_identifiers().all_rows.items
    assert len({re.sub("[-_]", "", identifier).lower() for identifier in identifiers}) == len(identifiers) == 600


def write_clip_table(directory: Path) -> Path:
    for index in range(12):
        soundfile.write(directory / f"{index}.wav", np.sin(np.arange(4000) * (index + 1) / 50), 8000)
    path = directory / "clips.csv"
    path.write_text("file,transcript\n" + "".join(f"{index}.wav,go\n" for index in range(12)))
    return path


@pytest.mark.parametrize(
    ("recipe", "file_name"),
    [
        ("sarcasm", "headlines.tsv"),
        ("quotes", "identifiers.csv"),
        ("mnist", "digits.npz"),
        ("forecast", "mackey-glass.csv"),
        ("speech", None),
    ],
)
def test_card_for_a_data_file_describes_no_built_in_data_set(recipe, file_name, tmp_path):
    path = SAMPLES / file_name if file_name else write_clip_table(tmp_path)
    [job] = jobs([recipe], {"data": path}, Request(tmp_path / "output"))
    plan = job.plan(job.options)
    assert (plan.source.name, plan.source.credit) == (path.name, "")
    assert not PUBLIC_DATA_CLAIMS.search(f"{plan.about} {plan.limits}")
    assert not re.search("headline|Four sentences|identifier|eSpeak|synthetic voices", plan.limits)


def test_each_series_has_one_color_across_the_plots(monkeypatch):
    figures: list[Figure] = []
    monkeypatch.setattr(plots, "_png", figures.append)
    values = np.arange(6.0).reshape(2, 3)
    plots.loss_curve([{"loss": 1.0}])
    plots.loss_curve([{"loss": 1.0, "validation loss": 2.0}])
    plots.forecast_lines(values, values, values, values - 1, values + 1, "value")
    pairs = {(line.get_label(), to_hex(line.get_color())) for figure in figures for line in figure.axes[0].lines}
    assert sorted(label for label, _ in pairs) == ["forecast", "training", "truth", "validation"]
    assert len({color for _, color in pairs}) == 4
