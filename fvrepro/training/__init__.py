"""The train and predict commands: validation, the verdict and the report."""

OUTPUT_FILES = ("model.fvr", "predictions.csv", "summary.json", "report.html")
