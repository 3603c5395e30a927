"""The experiments' machinery: evaluation, statistics, settings and the recorded results.

`evaluation.evaluate` schedules and caches folds, `scoring.score_fold` fits and scores one, and
`comparison.compare` turns the predictions into a paired difference with a confidence interval.
"""
