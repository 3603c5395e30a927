"""The spatial pyramid of Figure 2 (Section 2.3)."""

from typing import NamedTuple


class Region(NamedTuple):
    """A rectangle whose edges are in twelfths of the image's height and width."""

    name: str
    level: int
    top: int
    bottom: int
    left: int
    right: int

    def compute_bounds(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return (top, bottom, left, right) in pixels, with bottom and right exclusive."""
        return (
            self.top * height // 12,
            self.bottom * height // 12,
            self.left * width // 12,
            self.right * width // 12,
        )


REGIONS = (
    Region("whole image", 0, 0, 12, 0, 12),
    Region("top left", 1, 0, 6, 0, 6),
    Region("top right", 1, 0, 6, 6, 12),
    Region("bottom left", 1, 6, 12, 0, 6),
    Region("bottom right", 1, 6, 12, 6, 12),
    Region("centre", 1, 3, 9, 3, 9),
    Region("top stripe", 2, 0, 4, 0, 12),
    Region("middle stripe", 2, 4, 8, 0, 12),
    Region("bottom stripe", 2, 8, 12, 0, 12),
    Region("left stripe", 3, 0, 12, 0, 4),
    Region("central stripe", 3, 0, 12, 4, 8),
    Region("right stripe", 3, 0, 12, 8, 12),
)

# For each level: (patches that the paper draws from a region, positions in it at 96 x 96).
_PAPER_COUNTS = ((2025, 89 * 89), (1500, 41 * 41), (2000, 25 * 89), (2000, 25 * 89))


def get_regions(levels: int) -> tuple[Region, ...]:
    """Return the regions of levels 0 to `levels`: 1, 6, 9 (Figure 2a) or 12 (Figure 2b)."""
    return tuple(region for region in REGIONS if region.level <= levels)


def compute_patch_count(level: int, n_positions: int) -> int:
    """Return the same fraction of `n_positions` as the paper draws from a region of `level`."""
    paper_patches, paper_positions = _PAPER_COUNTS[level]
    return max(1, round(n_positions * paper_patches / paper_positions))
