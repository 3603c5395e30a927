"""Related images form groups, and unrelated ones do not."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fvrepro.pipeline.grouping import find_groups
from fvrepro.pipeline.partitions import merge_partitions
from fvrepro.pipeline.similarity import link_similar_images, sketch_vectors
from tests.scenes import draw_clip, draw_scene

RANDOM = np.random.default_rng(0)
SCENES = np.array([draw_scene(RANDOM) for _ in range(12)])
LABELS = np.arange(12) // 4


def make_sketches(clusters):
    """Return vectors that are similar exactly where `clusters` are equal."""
    random = np.random.default_rng(0)
    return random.normal(size=(len(clusters), 4096)).astype("f4")[clusters]


def test_the_frames_of_a_clip_form_a_group_whatever_their_labels():
    random = np.random.default_rng(0)
    frames = np.concatenate([draw_clip(random) for _ in range(8)])
    grouping = find_groups(frames, np.arange(32) % 2, [""] * 32)
    assert_array_equal(grouping.groups, np.arange(32) // 4)
    assert_array_equal(grouping.duplicates, range(32))


def test_unrelated_images_stay_apart(demo):
    grouping = find_groups(demo.train_images[:60], demo.train_labels[:60], [""] * 60)
    assert_array_equal(grouping.groups, range(60))


def test_a_sketch_preserves_cosines():
    random = np.random.default_rng(0)
    vectors = (random.normal(size=(20, 3)) @ random.normal(size=(3, 8 * 4096)) + 1).astype("f4")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    sketches = sketch_vectors(vectors)
    assert abs(sketches @ sketches.T - vectors @ vectors.T).max() < 0.08


def test_a_chain_of_unrelated_images_is_cut_and_a_pan_is_not():
    noise = np.random.default_rng(0).normal(size=(1300, 4096)).astype("f4")
    # A few typical images have a cosine of about 0.45 with the others, which have 0.3 together.
    cluster = noise[0] + noise[1:41] * np.where(np.arange(40) < 2, 0.75, 1.5)[:, None]
    pan = sum(noise[50 + offset : 90 + offset] for offset in range(2))  # adjacent frames have 0.5
    groups = link_similar_images(np.vstack([cluster, noise[100:], pan], dtype="f4"))
    assert len(set(groups[:40])) > 30 and len(set(groups[-40:])) == 1
    assert len(set(groups[40:-40])) == 1200


def test_declared_groups_and_similarity_are_merged():
    names = ["x", "", "", "", "x", "", "", "", "", "", "", ""]
    sketches = make_sketches([0, 1, 2, 3, 4, 4, 6, 7, 8, 9, 10, 11])
    groups = find_groups(SCENES, LABELS, names, sketches=sketches).groups
    assert_array_equal(groups, [0, 1, 2, 3, 0, 0, 4, 5, 6, 7, 8, 9])


def test_a_class_that_looks_alike_is_one_group_unless_its_objects_are_declared():
    sketches = make_sketches([0, 0, 0, 0, *range(4, 12)])
    assert len(set(find_groups(SCENES, LABELS, [""] * 12, sketches=sketches).groups)) == 9
    names = [*"aabb", *[""] * 8]
    assert len(set(find_groups(SCENES, LABELS, names, sketches=sketches).groups)) == 10


def test_groups_are_split_only_when_nothing_else_could_be_scored():
    grouping = find_groups(SCENES, LABELS, [""] * 12, sketches=make_sketches(LABELS))
    assert_array_equal(grouping.related, LABELS)
    assert_array_equal(grouping.groups, range(12))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=15))
def test_merging_partitions_is_the_transitive_closure(rows):
    first, second = np.transpose(rows)
    is_linked = (first[:, None] == first) | (second[:, None] == second)
    merged = merge_partitions(first, second)
    assert_array_equal(merged[:, None] == merged, np.linalg.matrix_power(is_linked, len(rows)))
