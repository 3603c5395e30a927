"""Write tests/data/vlfeat.npz. Needs libvlfeat1: python -m tests.oracles.freeze_vlfeat"""

from pathlib import Path

import numpy as np

from tests.oracles.vlfeat import VLFeat

random = np.random.default_rng(0)
k, d, n = 24, 19, 300
weights = random.dirichlet(np.full(k, 3.0))
weights[5] = 1e-7  # below VLFeat's minimum prior
means, variances = random.normal(0, 0.6, (k, d)), random.uniform(0.3, 1.5, (k, d))
means[-3:] += 4  # far from every descriptor, so their blocks are exact zeros
components = random.integers(k - 3, size=n)
descriptors = random.normal(means[components], np.sqrt(variances[components]))
inputs = [a.astype(np.float32) for a in (descriptors, weights / weights.sum(), means, variances)]
grey = np.random.default_rng(1).integers(0, 256, (17, 22), np.uint8)

vlfeat = VLFeat.load_library()
np.savez_compressed(
    Path(__file__).parents[1] / "data" / "vlfeat.npz",
    **dict(zip(("descriptors", "weights", "means", "variances"), inputs, strict=True)),
    plain=vlfeat.compute_fisher_vector(*inputs, improved=False),
    improved=vlfeat.compute_fisher_vector(*inputs),
    grey=grey,
    **{f"sift_{cell}": vlfeat.compute_dense_sift(grey, 2, cell) for cell in (2, 3, 4)},
)
