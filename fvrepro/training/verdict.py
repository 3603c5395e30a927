"""State in sentences how good a model is, on what, and what the score does not cover."""

from collections.abc import Iterable

import pandas as pd

from fvrepro.training.intervals import Estimate
from fvrepro.training.scores import Scores

_MAX_NAMED_CLASSES = 5


def format_estimate(value: Estimate, digits: int = 0) -> str:
    return f"{value.estimate:.{digits}%} ({100 * value.low:.0f} to {100 * value.high:.0f})"


def format_count(count: int, noun: str) -> str:
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{suffix}"


def _format_classes(names: Iterable[str]) -> str:
    quoted = [f'"{name}"' for name in sorted(names)]
    if len(quoted) > _MAX_NAMED_CLASSES:
        quoted[_MAX_NAMED_CLASSES:] = [f"{len(quoted) - _MAX_NAMED_CLASSES:,} more"]
    if len(quoted) == 1:
        return f"the class {quoted[0]}"
    return f"the classes {', '.join(quoted[:-1])} and {quoted[-1]}"


def _describe_scores(scores: Scores) -> str:
    value = scores.balanced_accuracy
    numbers = (
        f"a balanced accuracy of {value.estimate:.0%} (95% interval {100 * value.low:.0f} to "
        f"{100 * value.high:.0f}), where guessing scores {scores.chance:.0%}"
    )
    if scores.beats_chance:
        return f"has {numbers}"
    if value.estimate > (1 + scores.chance) / 2:
        return f"has {numbers}, but on so few groups it may be no better than guessing"
    return f"is no better than guessing, as far as these images show: it has {numbers}"


def _describe_cross_validation(rows: pd.DataFrame, scores: Scores) -> list[str]:
    images = format_count(scores.n_images, "image")
    if scores.n_groups < scores.n_images:
        groups = format_count(scores.n_groups, "group")
        images += f" in {groups} of related images, each held out as a whole"
    sentences = [f"That is from cross-validation on {images}."]
    is_split = rows.groupby("related")["group_index"].transform("nunique") > 1
    shares = is_split[rows["split"] == "train"].groupby(rows["label"]).mean()
    if len(split_classes := shares.index[shares > 0.5]):
        sentences.append(
            f"But the images of {_format_classes(split_classes)} are one group, which had to be "
            "split. A class that is one group cannot be scored on new objects, so this score "
            "holds only for new images of the same objects."
        )
    if n_duplicates := ((rows["fold"] >= 0) & ~rows["counted"]).sum():
        sentences.append(f"Duplicates that are left out: {n_duplicates:,}.")
    if unscored := set(rows["label"]) - set(rows["label"][rows["counted"]]):
        sentences.append(
            f"The score leaves out {_format_classes(unscored)}: a class that is one image, or "
            "one group of related images, is learned, but cannot be scored on new objects."
        )
        in_their_groups = rows["group_index"].isin(
            rows["group_index"][rows["label"].isin(unscored)]
        )
        if n_others := (in_their_groups & (rows["fold"] < 0) & ~rows["label"].isin(unscored)).sum():
            sentences.append(f"Other images in the same groups, also left out: {n_others:,}.")
    return sentences


def _describe_test_split(rows: pd.DataFrame, scores: Scores, unrelated: Scores | None) -> list[str]:
    test = rows[rows["split"] == "test"]
    scored = test[test["counted"]]
    sentences = [f"That is on {format_count(scores.n_images, 'image')} of your test split."]
    if n_duplicates := len(test) - len(scored):
        sentences.append(f"Duplicates in it that are left out: {n_duplicates:,}.")
    if n_related := scored["related_to_training"].sum():
        related = f"{n_related:,} of the scored images {'is' if n_related == 1 else 'are'} related"
        outcome = (
            f"the model {_describe_scores(unrelated)}" if unrelated else "none is left to score"
        )
        sentences.append(f"{related} to training images; without them, {outcome}.")
    tested, unleaked = set(test["label"]), set(scored["label"][~scored["related_to_training"]])
    if untested := set(rows["label"]) - tested:
        sentences.append(f"The test split has no image of {_format_classes(untested)}.")
    if leaked := tested - unleaked:
        sentences.append(
            "Removing duplicates and related images leaves no test image of "
            f"{_format_classes(leaked)}, which cannot be scored on new objects."
        )
    return sentences


def has_metadata_shortcut(scores: Scores, metadata: Scores) -> bool:
    """Tell whether the metadata baseline has at least half of the model's lead over chance."""
    halfway = (scores.chance + scores.balanced_accuracy.estimate) / 2
    return metadata.beats_chance and metadata.balanced_accuracy.estimate >= halfway


def write_verdict(
    rows: pd.DataFrame, scores: Scores, unrelated: Scores | None, metadata: Scores
) -> str:
    """Describe `scores`. `unrelated` omits the test images that are related to training images."""
    sentences = [f"The model {_describe_scores(scores)}."]
    is_test = rows["split"] == "test"
    if rows["counted"][is_test].any():
        sentences += _describe_test_split(rows, scores, unrelated)
    else:
        sentences += _describe_cross_validation(rows, scores)
        if is_test.any():
            sentences.append("Your test split is not used: all of its images are duplicates.")
    shares = rows["is_overruled"].groupby(rows["label"]).mean()
    if len(similar_classes := shares.index[shares > 0.5]):
        sentences.append(
            f"The images of {_format_classes(similar_classes)} look alike across your groups; the "
            "score holds for new objects only if those groups really are different objects."
        )
    if has_metadata_shortcut(scores, metadata):
        sentences.append(
            "The labels can be read from the file format, size and aspect ratio alone, which "
            f"score {metadata.balanced_accuracy.estimate:.0%}: the model may have learned those, "
            "and may fail on files that were saved differently."
        )
    return " ".join(sentences)
