"""Adapters to scikit-learn's mixtures and scikit-image's Fisher vectors."""

import numpy as np
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture


def make_sklearn_gmm(weights, means, variances, dtype=np.float64):
    gmm = GaussianMixture(len(weights), covariance_type="diag")
    gmm.weights_, gmm.means_, gmm.covariances_ = (
        np.asarray(a, dtype) for a in (weights, means, variances)
    )
    gmm.precisions_cholesky_ = gmm.covariances_**-0.5
    return gmm


def fit_sklearn_gmm(descriptors, initial_parameters, max_iter, **options):
    weights, means, variances = (np.asarray(a, descriptors.dtype) for a in initial_parameters)
    return GaussianMixture(
        len(weights),
        covariance_type="diag",
        max_iter=max_iter,
        tol=0,
        init_params="random_from_data",
        weights_init=weights / weights.sum(),
        means_init=means,
        precisions_init=1 / variances,
        **options,
    ).fit(descriptors)


def compute_skimage_vector(descriptors, gmm):
    """Return scikit-image's plain vector without its weight gradients, with VLFeat's signs."""
    g_mu, g_sigma = np.split(fisher_vector(descriptors, gmm)[len(gmm.weights_) :], 2)
    return np.concatenate([g_mu, -g_sigma])


def normalize_power_l2(vector):
    root = np.sign(vector) * np.sqrt(np.abs(vector))
    return root / np.linalg.norm(root)


def compute_cosine(first, second):
    first, second = np.ravel(first).astype(float), np.ravel(second).astype(float)
    return first @ second / np.linalg.norm(first) / np.linalg.norm(second)
