"""The codebook of Figure 3's third step: a PCA and a GMM, learned from training patches."""

from dataclasses import dataclass, field
from typing import Any

from fvrepro._typing import Float32Array
from fvrepro.method.descriptors import PatchProjector
from fvrepro.method.gmm import DiagonalGMM
from fvrepro.method.kernels.encoding import encode_points
from fvrepro.method.kernels.statistics import Mixture, pack_mixture


@dataclass
class Codebook:
    """A projection of patches to d dimensions, and a mixture of K Gaussians in that space."""

    space: PatchProjector
    gmm: DiagonalGMM
    mixture: Mixture = field(init=False, repr=False)  # `gmm` in the kernels' memory layout

    def __post_init__(self) -> None:
        self.mixture = pack_mixture(self.gmm.weights_, self.gmm.means_, self.gmm.covariances_)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # the kernels' layout may differ from that of the pickle

    @property
    def vector_length(self) -> int:
        """The length of one Fisher vector, 2 K d."""
        return int(2 * self.gmm.means_.size)

    def encode_descriptors(
        self, descriptors: Float32Array, cutoff: float, out: Float32Array
    ) -> None:
        """Write the improved Fisher vector (Equations 1 to 3) of `descriptors` to `out` (2 K d,).

        `descriptors` come from `space.project_patches`. Posteriors below `cutoff` are ignored.
        """
        encode_points(descriptors, self.mixture, cutoff, out)
