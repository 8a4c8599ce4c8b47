"""Codebooks that find a word without measuring the distance to every one."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils._param_validation import Interval

from weebill.methods.blocks import row_blocks
from weebill.methods.centres import learn_centres
from weebill.methods.checks import COUNT, Array, Constraints, Estimator, Matrix, opencv
from weebill.methods.compiled import in_threads, kernel

_KMEANS_PASSES = 30
_SEVERAL = Interval(Integral, 2, None, closed="left")


class VocabularyTree(ClusterMixin, Estimator):
    """Hierarchical k-means (Nister and Stewenius, 2006), with up to `branching ** depth` words."""

    _parameter_constraints: ClassVar[Constraints] = {
        "branching": [_SEVERAL],
        "depth": [COUNT],
        "n_threads": [COUNT, None],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        branching: int = 10,
        depth: int = 3,
        *,
        n_threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.branching = branching
        self.depth = depth
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any = None) -> "VocabularyTree":
        X = self._training_matrix(X)
        # Breadth first, so node i's children are the nodes from bounds[i] up to bounds[i + 1].
        centres, bounds = [X.mean(axis=0)], [1]
        nodes = [(np.arange(len(X)), 0)]
        for members, depth in nodes:
            if depth < self.depth and len(members) > 1:
                children = learn_centres(
                    X[members], self.branching, self.random_state, _KMEANS_PASSES
                )
                labels = pairwise_distances_argmin(X[members], children)
                for child in np.unique(labels):
                    centres.append(children[child])
                    nodes.append((members[labels == child], depth + 1))
            bounds.append(len(nodes))
        self.centres_, self.bounds_ = np.array(centres, X.dtype), np.array(bounds)
        is_leaf = np.diff(self.bounds_) == 0
        self.words_, self.n_words_ = np.cumsum(is_leaf) - 1, int(is_leaf.sum())
        self.labels_ = self._assign(X)
        return self

    def predict(self, X: Matrix) -> Array:
        return self._assign(self._query_matrix(X))

    def _assign(self, X: Array) -> Array:
        X, leaves = np.ascontiguousarray(X, self.centres_.dtype), np.empty(len(X), np.intp)
        in_threads(
            lambda block: _descend(X[block], self.centres_, self.bounds_, leaves[block]),
            row_blocks(*X.shape, cells=1 << 19),
            self.n_threads,
        )
        return np.asarray(self.words_[leaves])


@kernel
def _descend(X: Array, centres: Array, bounds: Array, leaves: Array) -> None:
    for sample in range(len(X)):
        node = 0
        while bounds[node] < bounds[node + 1]:
            children, least = range(bounds[node], bounds[node + 1]), np.inf
            node = children.start
            for child in children:
                x, centre = X[sample], centres[child]
                distance = X.dtype.type(0)
                for j in range(len(x)):
                    distance += (x[j] - centre[j]) * (x[j] - centre[j])
                if distance < least:
                    node, least = child, distance
        leaves[sample] = node


class RandomizedKDTrees(ClusterMixin, Estimator):
    """A k-means codebook, searched with FLANN's randomised kd-trees (Muja and Lowe, 2009).

    A search looks at `checks` words. It needs OpenCV.
    """

    _parameter_constraints: ClassVar[Constraints] = {
        "n_clusters": [COUNT],
        "n_trees": [COUNT],
        "checks": [COUNT],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_clusters: int = 1000,
        *,
        n_trees: int = 4,
        checks: int = 32,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_trees = n_trees
        self.checks = checks
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any = None) -> "RandomizedKDTrees":
        X = self._training_matrix(X)
        self.cluster_centers_ = learn_centres(X, self.n_clusters, self.random_state, _KMEANS_PASSES)
        self.n_words_ = len(self.cluster_centers_)
        self.labels_ = self._assign(X)
        return self

    def predict(self, X: Matrix) -> Array:
        return self._assign(self._query_matrix(X))

    def _assign(self, X: Array) -> Array:
        cv2 = opencv()
        # FLANN's index can't be pickled. It is quick to build, and one seed builds the same trees.
        cv2.setRNGSeed(1)
        centres = np.ascontiguousarray(self.cluster_centers_, np.float32)
        index = cv2.flann.Index(centres, {"algorithm": 1, "trees": self.n_trees})
        words, _ = index.knnSearch(
            np.ascontiguousarray(X, np.float32), 1, params={"checks": self.checks}
        )
        return np.asarray(words[:, 0], np.intp)


class RandomClusteringForest(Estimator):
    """Extremely randomised clustering trees (Moosmann, Triggs and Jurie, 2007).

    The trees learn from labels, and their leaves are the words: a sample gets one from each tree.
    """

    _needs_labels = True
    _parameter_constraints: ClassVar[Constraints] = {
        "n_trees": [COUNT],
        "n_leaves": [_SEVERAL],
        "random_state": ["random_state"],
    }

    def __init__(self, n_trees: int = 5, n_leaves: int = 200, *, random_state: Any = None) -> None:
        self.n_trees = n_trees
        self.n_leaves = n_leaves
        self.random_state = random_state

    def fit(self, X: Matrix, y: Any) -> "RandomClusteringForest":
        X, labels = self._labelled_matrix(X, y)
        self.forest_ = ExtraTreesClassifier(
            self.n_trees,
            criterion="entropy",
            max_leaf_nodes=self.n_leaves,
            random_state=self.random_state,
        ).fit(X, labels)
        are_leaves = [tree.tree_.children_left < 0 for tree in self.forest_.estimators_]
        self.first_nodes_ = np.cumsum([0, *map(len, are_leaves)])[:-1]
        self.words_ = np.cumsum(np.concatenate(are_leaves)) - 1
        self.n_words_ = int(self.words_[-1]) + 1
        return self

    def predict(self, X: Matrix) -> Array:
        """Samples x trees."""
        X = self._query_matrix(X)
        return np.asarray(self.words_[self.forest_.apply(X) + self.first_nodes_])
