import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context, neighbors
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import load_wine, make_blobs
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from threadpoolctl import threadpool_limits

import knndist
from knndist import (
    InputError,
    KNeighborsClassifier,
    KNeighborsTransformer,
    estimators,
)
from knndist.estimators import index
from tests import oracle

ESTIMATORS = [getattr(knndist, name) for name in estimators.__all__]
WIDTH = 6

random = np.random.default_rng(0)
TRAIN, TEST = np.split(random.normal(size=(190, WIDTH)) @ random.normal(size=(WIDTH, WIDTH)), [150])
LABELS = random.choice(["b", "c", "a", "d"], len(TRAIN))
TARGETS = random.normal(size=len(TRAIN))
COVARIANCE = np.cov(TRAIN.T)

METRICS = [
    *({"metric": name} for name in ("euclidean", "l2", "manhattan", "l1", "cityblock")),
    *({"metric": name} for name in ("chebyshev", "infinity", "cosine", "correlation")),
    *({"p": p} for p in (1, 1.5, 2, 3, np.inf)),
    {"metric": "sqeuclidean"},
    {"metric": "p", "p": None, "metric_params": {"p": 3}},
    {"p": 3, "metric_params": {"w": np.arange(WIDTH) / 2}},
    {"metric": "seuclidean", "metric_params": {"V": TRAIN.var(axis=0)}},
    {"metric": "mahalanobis", "metric_params": {"VI": np.linalg.inv(COVARIANCE)}},
    {"metric": "mahalanobis", "metric_params": {"V": COVARIANCE}, "algorithm": "ball_tree"},
    {"algorithm": "kd_tree", "leaf_size": 3, "n_jobs": -2},
    {"n_jobs": 1},
    {"metric": "canberra"},
    {"p": 0.5},
]

close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)
equal = np.testing.assert_array_equal


def falling(distances):
    return np.exp(-distances)


def both(name, X, y=None, **parameters):  # noqa: N803
    """Ours and scikit-learn's, fitted."""
    return [getattr(module, name)(**parameters).fit(X, y) for module in (knndist, neighbors)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "metric"),
    [
        *((each, "minkowski") for each in ESTIMATORS),
        *((each, "precomputed") for each in ESTIMATORS[:3]),
    ],
)
def test_passes_scikit_learns_checks(estimator, metric):
    outcomes = [check["status"] for check in check_estimator(estimator(metric=metric))]
    assert outcomes.count("passed") >= 40


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_takes_every_parameter_of_its_namesake_with_the_same_default(estimator):
    theirs = getattr(neighbors, estimator.__name__)().get_params()
    assert issubclass(estimator, getattr(neighbors, estimator.__name__))
    assert theirs.items() <= estimator().get_params().items()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_checks_the_names_of_columns(estimator):
    check_dataframe_column_names_consistency(estimator.__name__, estimator())
    frame = pd.DataFrame(TRAIN, columns=list("uvwxyz"))
    equal(estimator().fit(frame, TARGETS > 0).feature_names_in_, list("uvwxyz"))


@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.filterwarnings("ignore:Mind that for 0 < p")
@pytest.mark.filterwarnings("ignore:Parameter p is found")  # scikit-learn puts it there itself
def test_answers_as_scikit_learn_does(metric, weights):
    ours, theirs = both("KNeighborsClassifier", TRAIN, LABELS, weights=weights, **metric)
    ours = pickle.loads(pickle.dumps(ours))
    for rows in (TEST, None):
        (distances, indices), expected = ours.kneighbors(rows), theirs.kneighbors(rows)
        close(distances, expected[0])
        equal(indices, expected[1])
        close(ours.predict_proba(rows), theirs.predict_proba(rows))
        equal(ours.predict(rows), theirs.predict(rows))
    ours, theirs = both("KNeighborsRegressor", TRAIN, TARGETS, weights=weights, **metric)
    close(ours.predict(TEST), theirs.predict(TEST))


@pytest.mark.filterwarnings("ignore:Data was converted")
@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_bits_are_as_far_apart_as_in_scikit_learn(metric):
    bits = np.random.default_rng(1).random((80, 40)) < 0.3
    ours, theirs = both("KNeighborsTransformer", bits[:60], metric=metric)
    close(ours.kneighbors(bits[60:])[0], theirs.kneighbors(bits[60:])[0])


@pytest.mark.filterwarnings("ignore:Parameter p is found")
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("metric", [METRICS[i] for i in (0, 2, 7, 16, 17, 18)])
def test_sparse_rows_answer_as_dense_ones(metric, kind):
    train, test = (rows * (np.abs(rows) > 0.5) for rows in (TRAIN, TEST))
    expected = KNeighborsTransformer(**metric).fit(train).kneighbors(test)
    for pair in ((kind(train), kind(test)), (kind(train), test), (train, kind(test))):
        distances, indices = KNeighborsTransformer(**metric).fit(pair[0]).kneighbors(pair[1])
        close(distances, expected[0])
        equal(indices, expected[1])


@pytest.mark.parametrize("key", ["V", "VI"])
def test_mahalanobis_is_the_same_in_any_units_and_at_any_offset(key):
    def search(units, offset):
        matrix = COVARIANCE if key == "V" else np.linalg.inv(COVARIANCE)
        matrix = matrix * np.outer(units, units) ** (1 if key == "V" else -1)
        model = KNeighborsTransformer(metric="mahalanobis", metric_params={key: matrix})
        return model.fit((TRAIN + offset) * units).kneighbors((TEST + offset) * units)

    expected, found = search(np.ones(WIDTH), 0), search(np.logspace(-9, 9, WIDTH), 1e8)
    close(found[0], expected[0], rtol=1e-5)
    equal(found[1], expected[1])


def test_a_tied_vote_goes_to_the_lowest_class():
    model = KNeighborsClassifier(3).fit([[1], [2], [3]], ["c", "a", "b"])
    assert model.predict([[0]]).tolist() == ["a"]


def test_neighbors_at_distance_zero_share_the_vote():
    model = KNeighborsClassifier(3, weights="distance").fit([[0], [0], [1]], [0, 1, 2])
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5, 0]]


def test_a_sorted_file_does_not_bias_the_vote():
    rows, labels = np.ones((1000, 2)), np.repeat(["a", "b"], 500)
    assert 0.35 < KNeighborsClassifier(101).fit(rows, labels).predict_proba(rows[:1])[0, 0] < 0.65
    first = KNeighborsClassifier(101, ties="first").fit(rows, labels)
    equal(first.kneighbors(rows[:1], return_distance=False), [np.arange(101)])


def test_the_largest_inner_product_is_nearest():
    model = KNeighborsClassifier(metric="inner_product").fit(TRAIN, LABELS)
    equal(model.kneighbors(TEST), oracle.neighbors(TRAIN, TEST, 5, "inner_product"))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_several_outputs(weights):
    labels = np.stack([LABELS, np.where(TARGETS > 0, "up", "down")], axis=1)
    ours, theirs = both("KNeighborsClassifier", TRAIN, labels, weights=weights)
    equal(ours.predict(TEST), theirs.predict(TEST))
    for pair in zip(ours.predict_proba(TEST), theirs.predict_proba(TEST), strict=True):
        close(*pair)
    for outputs in (1, 3):
        ours, theirs = both("KNeighborsRegressor", TRAIN, TRAIN[:, :outputs], weights=weights)
        close(ours.predict(TEST), theirs.predict(TEST), strict=True)


@pytest.mark.parametrize(("name", "y"), [("Classifier", LABELS), ("Regressor", TARGETS)])
def test_scores_by_leave_one_out_and_with_row_weights(name, y):
    ours, theirs = both(f"KNeighbors{name}", TRAIN, y)
    for arguments in ((None, y), (TRAIN, y), (TRAIN, y, np.abs(TARGETS))):
        close(ours.score(*arguments), theirs.score(*arguments))


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs_equal_scikit_learns(mode, interface):
    models = both("KNeighborsTransformer", TRAIN, mode=mode)
    equal(*(model.get_feature_names_out() for model in models))
    with config_context(sparse_interface=interface):
        calls = [("transform", TRAIN), ("transform", TEST), ("kneighbors_graph", None, 3, mode)]
        for method, *arguments in calls:
            ours, theirs = (getattr(model, method)(*arguments) for model in models)
            assert (type(ours), ours.shape) == (type(theirs), theirs.shape)
            equal(ours.indices, theirs.indices)
            close(ours.data, theirs.data)


def test_a_grid_search_over_a_pipeline_scores_as_with_scikit_learn():
    grid = {
        "kneighborsclassifier__n_neighbors": np.arange(1, 8, 3),
        "kneighborsclassifier__p": [1, 2],
    }
    searches = (
        GridSearchCV(make_pipeline(StandardScaler(), module.KNeighborsClassifier()), grid, cv=3)
        for module in (knndist, neighbors)
    )
    wine = load_wine(return_X_y=True, as_frame=True)
    equal(*(search.fit(*wine).cv_results_["mean_test_score"] for search in searches))


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
@pytest.mark.parametrize(
    ("consumer", "method"),
    [
        (Isomap(n_neighbors=35, metric="precomputed", eigen_solver="dense"), "fit_transform"),
        (DBSCAN(eps=0.9, metric="precomputed"), "fit_predict"),
        (
            SpectralClustering(3, affinity="precomputed_nearest_neighbors", random_state=0),
            "fit_predict",
        ),
    ],
)
def test_the_graph_feeds_estimators_that_take_it_precomputed(consumer, method):
    rows, _ = make_blobs(90, random_state=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Precomputed sparse input was not sorted")
        ours, theirs = (
            getattr(make_pipeline(module.KNeighborsTransformer(n_neighbors=40), consumer), method)(
                rows
            )
            for module in (knndist, neighbors)
        )
    close(ours, theirs, atol=1e-6)


def test_the_graph_feeds_tsne():
    rows, blobs = make_blobs(60, random_state=1)
    tsne = TSNE(metric="precomputed", init="random", perplexity=8, max_iter=300, random_state=0)
    with threadpool_limits(1):
        drawn = make_pipeline(KNeighborsTransformer(n_neighbors=30), tsne).fit_transform(rows)
    assert KNeighborsClassifier(3).fit(drawn, blobs).score(None, blobs) > 0.9


@pytest.mark.parametrize("module", [knndist, neighbors])
def test_a_classifier_on_the_graph_answers_as_one_on_the_rows(module):
    voter = module.KNeighborsClassifier(4, weights="distance", metric="precomputed")
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=8), voter).fit(TRAIN, LABELS)
    direct = KNeighborsClassifier(4, weights="distance").fit(TRAIN, LABELS)
    close(pipeline.predict_proba(TEST), direct.predict_proba(TEST))
    close(voter.predict_proba(None), direct.predict_proba(None))


def test_a_table_of_distances_is_split_both_ways_in_cross_validation():
    table = cross_val_score(
        KNeighborsClassifier(metric="precomputed"), pairwise_distances(TRAIN), LABELS
    )
    equal(table, cross_val_score(KNeighborsClassifier(), TRAIN, LABELS))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"weights": "distance", "metric": "inner_product"}, "weights = 'distance'"),
        ({"metric_params": {"w": [1, 2]}}, r"needs 'w'.*\(6,\)"),
        ({"metric_params": {"w": -np.ones(WIDTH)}}, "negative weight"),
        ({"metric": "seuclidean", "metric_params": {"V": np.zeros(WIDTH)}}, "variance of 0"),
        ({"metric": "mahalanobis"}, r"needs 'VI'.*\(6, 6\)"),
    ],
)
def test_what_cannot_be_honored_is_refused_by_name(parameters, message):
    with pytest.raises(InputError, match=message):
        KNeighborsClassifier(**parameters).fit(TRAIN, LABELS)


def test_bad_questions_are_refused():
    model = KNeighborsClassifier(150).fit(TRAIN, LABELS)
    assert model.predict(TEST).shape == (40,)
    with pytest.raises(InputError, match="n_neighbors = 150, but a row can have only 149"):
        model.predict(None)
    with pytest.raises(InputError, match="mode = 'edges'"):
        model.kneighbors_graph(TEST, mode="edges")
    with pytest.raises(InputError, match="not 0 for all"):
        model.set_params(weights=np.zeros_like).predict(TEST)
    with pytest.raises(InputError, match="150 rows, but y has 149"):
        model.fit(TRAIN, LABELS[1:])


@pytest.mark.parametrize("parameters", [{"n_neighbors": 0}, {"ties": "last"}, {"metric": "hvdm"}])
def test_scikit_learn_checks_the_parameters(parameters):
    with pytest.raises(ValueError, match=f"The '{next(iter(parameters))}' parameter"):
        KNeighborsClassifier(**parameters).fit(TRAIN, LABELS)


def test_an_indefinite_covariance_gets_a_warning():
    with pytest.warns(UserWarning, match="negative eigenvalue"):
        knndist.NearestNeighbors(metric="mahalanobis", metric_params={"VI": -np.eye(WIDTH)}).fit(
            TRAIN
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("metric", [METRICS[i] for i in (0, 2, 7, 14, 17, 18, 22)])
def test_radius_estimators_answer_as_scikit_learn_does(metric):
    radius = np.median(knndist.NearestNeighbors(**metric).fit(TRAIN).kneighbors(TEST)[0]) * 1.001
    settings = {"radius": radius, "weights": "distance"} | metric
    ours, theirs = both("RadiusNeighborsClassifier", TRAIN, LABELS, outlier_label="a", **settings)
    for rows in (TEST, None):
        close(ours.predict_proba(rows), theirs.predict_proba(rows))
        graphs = [
            model.radius_neighbors_graph(rows, None, "distance", True) for model in (ours, theirs)
        ]
        equal(graphs[0].indices, graphs[1].indices)
        close(graphs[0].data, graphs[1].data)
    ours, theirs = both("RadiusNeighborsRegressor", TRAIN, TARGETS, **settings)
    close(ours.predict(TEST), theirs.predict(TEST))


def test_each_query_may_have_its_own_radius():
    radii = np.linspace(0, 4, len(TEST))
    found = knndist.NearestNeighbors().fit(TRAIN).radius_neighbors(TEST, radii, False)
    for rows, distances, radius in zip(found, oracle.distances(TRAIN, TEST), radii, strict=True):
        equal(rows, np.flatnonzero(distances <= radius))


def test_the_index_from_fit_gives_the_neighbors_of_a_plain_search(monkeypatch):
    rows = np.random.default_rng(0).integers(0, 4, (3000, 16)).astype(np.float32)
    rows[:50] = rows[50]
    monkeypatch.setattr(index, "MIN_INDEXED_VALUES", 0)
    model = knndist.NearestNeighbors().fit(rows)
    assert all(
        block.cell_index for prepared, _ in model._index.blocks for _, block in prepared.blocks
    )
    for fitted in (model, pickle.loads(pickle.dumps(model))):
        for queries, k in ((rows[40:60], 5), (rows[40:60] + 0.1, 2), (rows[:9], 30), (None, 5)):
            equal(fitted.kneighbors(queries, k), oracle.neighbors(rows, queries, k))
    model = knndist.RadiusNeighborsTransformer(mode="connectivity", radius=4).fit(rows)
    equal(model.transform(rows[40:60]).toarray(), oracle.distances(rows, rows[40:60]) <= 4)
