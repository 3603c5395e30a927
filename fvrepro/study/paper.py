"""The values that Chen et al. (2018) printed. Accuracies are in percent."""

# Table 1: accuracy on folds 1 to 10, for each selection ratio.
TABLE_1 = {
    1.0: (67.94, 68.03, 66.78, 67.39, 66.86, 67.06, 67.09, 65.56, 67.79, 67.41),
    0.9: (67.94, 68.19, 66.65, 67.55, 66.65, 66.94, 66.94, 65.78, 67.88, 67.30),
    0.8: (67.85, 68.08, 66.59, 67.44, 66.65, 66.98, 66.73, 65.73, 67.63, 67.35),
    0.7: (67.76, 67.88, 66.43, 67.39, 66.56, 67.14, 66.49, 65.50, 67.71, 67.23),
    0.6: (67.56, 67.43, 65.99, 67.35, 66.59, 66.89, 66.38, 65.59, 67.54, 67.00),
}
# Its last column: mean and standard deviation.
TABLE_1_MEANS = {
    1.0: (67.19, 0.72),
    0.9: (67.18, 0.74),
    0.8: (67.10, 0.71),
    0.7: (67.01, 0.75),
    0.6: (66.83, 0.68),
}
# Table 2, without the paper's own row. Names and digits are as printed.
TABLE_2 = {
    "Convolutional K-means Network (2011)": "60.1 ± 1.0",
    "SCDAE 2 layer (2017)": "60.5 ± 0.9",
    "Slowness on videos (2012)": "61.0",
    "Sparse feature learning (2014)": "61.10 ± 0.58",
    "View-Invariant K-means (2013)": "63.7",
    "HMP (2013)": "64.5 ± 1",
    "Stacked what-where AE (2016)": "74.33",
    "Examplar CNN (2014)": "75.4 ± 0.3",
}
TABLE_2_MEANS = {name: float(printed.split()[0]) for name, printed in TABLE_2.items()}
BEST_OF_SIX = sorted(TABLE_2_MEANS.values())[5]  # the best of those that the paper beats
# Table 3: mean and standard deviation, by highest level.
TABLE_3 = {0: (60.69, 0.7), 1: (66.53, 0.5), 2: (67.01, 0.75)}
SELECTION_RATIO = 0.7
DIMENSIONS = 241_125
LEVEL_NAMES = {0: "Level 0", 1: "Levels 0–1", 2: "Levels 0–2", 3: "Levels 0–3"}
# Rows of the claims tables that are our hypotheses, not the paper's.
OUR_CLAIMS = (
    "mi_over_random",
    "mi_over_random_low",
    "coin_over_mi",
    "ignore_over_mi",
    "ignore_over_random",
    "mi_sign_over_pq",
    "key_points_lose",
    "soft_over_words",
    "vlad_over_words",
    "fisher_over_vlad",
)


def format_printed(mean_and_sd: tuple[float, float]) -> str:
    """Format a mean and a standard deviation with the digits that the paper prints."""
    return "{:.2f} ± {:g}".format(*mean_and_sd)
