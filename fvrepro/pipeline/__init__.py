"""ImageClassifier, which joins an encoder to a classifier, and the recipes."""

RECIPES = (
    "paper",
    "fast",
    "best",
    "texture",
    "auto",
)  # here, so that the command line needs no slow import
