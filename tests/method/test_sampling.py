"""The samplers and the regions of the pyramid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

from fvrepro import PatchFisherEncoder
from fvrepro.method.sampling import Sampler, compute_survey, draw_corners, make_grid

DENSE_STEPS = {690: (3, 4), 900: (3, 3), 1035: (2, 4), 1350: (3, 2), 2025: (2, 2)}


def fit_samplers(images, **parameters):
    """Return each region's sampler, and the survey of `images`."""
    encoder = PatchFisherEncoder(n_components=1, max_iter=1, **parameters).fit(images)
    return [vocabulary.sampler for vocabulary in encoder.vocabularies_], encoder.survey(images)


def make_saliency_function(saliency_map):
    return lambda images: np.broadcast_to(saliency_map, images.shape[:3])


@pytest.mark.parametrize(("count", "step"), DENSE_STEPS.items())
def test_dense_grids_have_the_five_counts_of_the_paper(demo, count, step):
    (sampler,), survey = fit_samplers(demo.train_images[:2], levels=0, sampling="dense", step=step)
    expected = {(row, column) for row in range(0, 89, step[1]) for column in range(0, 89, step[0])}
    assert len(expected) == count == sampler.n_patches
    assert set(map(tuple, sampler(survey)[0].tolist())) == expected


def test_each_of_the_twelve_regions_contains_its_patches(demo):
    bounds = [(0, 96, 0, 96), (0, 48, 0, 48), (0, 48, 48, 96), (48, 96, 0, 48), (48, 96, 48, 96)]
    bounds += [(24, 72, 24, 72), *((top, top + 32, 0, 96) for top in (0, 32, 64))]
    bounds += [(0, 96, left, left + 32) for left in (0, 32, 64)]
    samplers, survey = fit_samplers(demo.train_images[:2], levels=3, sampling="random")
    assert [sampler.n_patches for sampler in samplers] == [2025] + [1500] * 5 + [2000] * 6
    for sampler, (top, bottom, left, right) in zip(samplers, bounds, strict=True):
        corners = sampler(survey)[0]
        assert (*corners.min(axis=0), *corners.max(axis=0) + 8) == (top, left, bottom, right)


def test_membership_by_center_partitions_the_positions_into_quadrants(demo):
    samplers, _ = fit_samplers(demo.train_images[:2], levels=1, membership="centre")
    positions = np.vstack([sampler.positions for sampler in samplers[1:5]])
    assert len(positions) == len(np.unique(positions, axis=0)) == 89 * 89


@pytest.mark.parametrize("sampling", ["random", "saliency"])
def test_positions_depend_on_the_image_and_the_seed(demo, sampling):
    images = demo.train_images[[0, 1, 0]]
    (sampler,), survey = fit_samplers(images, levels=0, sampling=sampling)
    first, other_image, same_image = sampler(survey)
    assert_array_equal(first, same_image)
    (reseeded,), _ = fit_samplers(images, levels=0, sampling=sampling, random_state=1)
    for different in other_image, reseeded(survey)[0]:
        assert len(np.unique(np.vstack([first, different]), axis=0)) > 1.5 * 2025


@given(st.integers(1, 700), st.floats(0, 0.95), st.integers(0, 39))
def test_draws_are_distinct_and_salient(small, n_patches, quantile, index):
    survey = compute_survey(small.train_images[index : index + 1], "sdsp", 8)
    (corners,) = Sampler(range(5, 25), range(10, 40), n_patches, quantile, 0)(survey)
    assert len(np.unique(corners, axis=0)) == len(corners) == min(n_patches, 600)
    descending = np.sort(survey.scores[0, 5:25, 10:40], axis=None)[::-1]
    n_candidates = max(len(corners), int(np.ceil((1 - quantile) * 600)))
    assert survey.scores[0, *corners.T].min() >= descending[n_candidates - 1]


def test_draws_are_uniform():
    corners = draw_corners(make_grid(range(1), range(50)), 5, np.arange(4000, dtype=np.uint64))
    assert chisquare(np.bincount(corners[..., 1].ravel(), minlength=50)).pvalue > 0.001


def test_saliency_function_may_have_any_scale(small):
    exponential = make_saliency_function(10.0 ** np.arange(48)[:, None] - 5)
    encoder = PatchFisherEncoder(0, n_components=2, n_patches=41 * 20, saliency_quantile=0.99)
    encoder.set_params(saliency=exponential).fit(small.train_images)
    assert set(encoder.corners(small.test_images[:3])[..., 0].flat) == set(range(21, 41))


@pytest.mark.parametrize(
    ("saliency", "message"),
    [(lambda images: images, r"shape \(2, 48, 48, 3\)"), (make_saliency_function(np.nan), "NaN")],
)
def test_invalid_saliency_maps_are_rejected(small, saliency, message):
    encoder = PatchFisherEncoder(0, n_components=2, saliency=saliency, n_jobs=1)
    with pytest.raises(ValueError, match=f"saliency must give finite maps.*got {message}"):
        encoder.fit(small.train_images[:2])


@pytest.mark.parametrize("dtype", [bool, np.uint8, float])
def test_mask_restricts_the_draw_to_the_patches_that_overlap_it(small, dtype):
    mask = np.zeros((48, 48), dtype)
    mask[:20, 30:] = 1
    saliency = make_saliency_function(mask)
    (sampler,), survey = fit_samplers(small.train_images, levels=0, n_patches=60, saliency=saliency)
    drawn = set(map(tuple, sampler(survey).reshape(-1, 2).tolist()))
    assert drawn == {(row, column) for row in range(20) for column in range(23, 41)}


def test_small_mask_is_drawn_whole_and_completed_uniformly(small):
    mask = np.zeros((48, 48))
    mask[0, 0] = 1  # only the patch at (0, 0) overlaps it
    survey = compute_survey(small.train_images, make_saliency_function(mask), 8)
    sampler = Sampler(range(1), range(41), 10, 0.25, 0)
    columns = sampler(survey)[..., 1]
    counts = np.bincount(columns.ravel(), minlength=41)
    assert counts[0] == len(survey)
    assert chisquare(counts[1:]).pvalue > 0.001
    # The training patches are a prefix of the draw, which must not favour the mask.
    assert_array_equal(sampler(survey, limit=2)[..., 1], columns[:, :2])
    assert np.mean(columns[:, 0] == 0) < 0.25


@given(st.integers(1, 400), st.floats(0.01, 0.99), st.integers(1, 4), st.integers(0, 99))
def test_tied_saliency_is_drawn_above_the_quantile_first(
    small, n_patches, quantile, n_levels, seed
):
    blocks = np.random.default_rng(seed).integers(n_levels, size=(3, 3))
    saliency_map = np.kron(blocks, np.ones((8, 8)))
    survey = compute_survey(
        small.train_images[:1, :24, :24].copy(), make_saliency_function(saliency_map), 2
    )
    (corners,) = Sampler(range(23), range(23), n_patches, quantile, seed)(survey)
    assert len(np.unique(corners, axis=0)) == n_patches
    means = sliding_window_view(saliency_map, (2, 2)).mean(axis=(2, 3))
    n_excluded = min(23**2 - n_patches, 23**2 - int(np.ceil((1 - quantile) * 23**2)))
    threshold, drawn = np.sort(means, axis=None)[n_excluded - 1], means[*corners.T]
    assert drawn.min() >= threshold
    assert np.sum(drawn > threshold) == min(n_patches, np.sum(means > threshold))
