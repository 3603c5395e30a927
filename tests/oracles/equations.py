"""A direct, unoptimised transcription of the paper's formulas."""

import numpy as np
from scipy.special import softmax
from scipy.stats import norm


def compute_reference_vector(x, gmm, cutoff=1e-6):
    """Return the plain Fisher vector of `x` (n, d) in float64, with VLFeat's cutoff."""
    pi, mu, sigma = gmm.weights_, gmm.means_, np.sqrt(gmm.covariances_)
    # Equation 3
    gamma = softmax(np.log(pi) + norm.logpdf(x[:, None], mu, sigma).sum(axis=2), axis=1)
    gamma[gamma < cutoff] = 0
    z = (x[:, None] - mu) / sigma
    # Equation 1 and Equation 2
    g_mu = np.einsum("tk,tkj->kj", gamma, z) / (len(x) * np.sqrt(pi))[:, None]
    g_sigma = np.einsum("tk,tkj->kj", gamma, z**2 - 1) / (len(x) * np.sqrt(2 * pi))[:, None]
    return np.concatenate([g_mu.ravel(), g_sigma.ravel()])
