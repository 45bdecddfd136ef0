"""Train and export classical models, for race.py in tools/bench: python export_classical.py OUT [NAME ...]

Each is written twice, with inputs of one row and of many. The data is synthetic, and a tenth of it is missing for the
libraries that allow that. It needs: pip install lightgbm xgboost-cpu scikit-learn skl2onnx onnxmltools
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import onnx
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, ensemble, linear_model, neighbors, pipeline, preprocessing

from model_folders import Feeds, write_folders

FEATURES, TRAINING_ROWS = 30, 4000
ROWS = {"one_row": 1, "many_rows": 1000}

# A model, and rows that it was not trained on.
Export = tuple[onnx.ModelProto, np.ndarray]


def table(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """With no classes, the target is a number."""
    rows = TRAINING_ROWS + max(ROWS.values())
    if classes == 0:
        x, y = datasets.make_friedman1(rows, FEATURES, noise=1, random_state=0)
    else:
        x, y = datasets.make_classification(rows, FEATURES, n_informative=12, n_classes=classes, random_state=0)
    return x.astype(np.float32), y


def boosted(estimator: Any, convert: Callable[..., onnx.ModelProto], classes: int = 0) -> Export:
    x, y = table(classes)
    x[np.random.default_rng(0).uniform(size=x.shape) < 0.1] = np.nan
    estimator.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
    return convert(estimator, initial_types=[("x", FloatTensorType([None, FEATURES]))]), x[TRAINING_ROWS:]


def scikit(estimator: Any, classes: int = 0) -> Export:
    x, y = table(classes)
    estimator.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
    # race.py compares arrays, and ZipMap gives dicts.
    return skl2onnx.to_onnx(estimator, x[:1], options={"zipmap": False} if classes else None), x[TRAINING_ROWS:]


from_lightgbm = partial(onnxmltools.convert_lightgbm, zipmap=False)
from_xgboost = onnxmltools.convert_xgboost
MODELS: dict[str, Callable[[], Export]] = {
    "lightgbm_regressor": lambda: boosted(lightgbm.LGBMRegressor(n_estimators=300, verbose=-1), from_lightgbm),
    "lightgbm_classifier": lambda: boosted(lightgbm.LGBMClassifier(verbose=-1), from_lightgbm, 4),
    "xgboost_regressor": lambda: boosted(xgboost.XGBRegressor(n_estimators=200), from_xgboost),
    "xgboost_classifier": lambda: boosted(xgboost.XGBClassifier(), from_xgboost, 2),
    "forest_regressor": lambda: scikit(ensemble.RandomForestRegressor(50, max_features=0.3, random_state=0)),
    "forest_classifier": lambda: scikit(ensemble.RandomForestClassifier(50, random_state=0), 4),
    "boosted_stumps": lambda: scikit(ensemble.GradientBoostingRegressor(max_features=0.3, random_state=0)),
    "ridge": lambda: scikit(linear_model.Ridge()),
    "logistic": lambda: scikit(
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()), 4
    ),
    "neighbours_regressor": lambda: scikit(neighbors.KNeighborsRegressor()),
    "neighbours_classifier": lambda: scikit(neighbors.KNeighborsClassifier(), 4),
}


@cache
def exported(name: str) -> Export:
    return MODELS[name]()


def write(name: str, rows: int, folder: Path) -> Feeds:
    model, x = exported(name)
    onnx.save(model, folder / "model.onnx")
    return {model.graph.input[0].name: x[:rows]}


if __name__ == "__main__":
    makers = {f"{name}_{size}": partial(write, name, rows) for name in MODELS for size, rows in ROWS.items()}
    write_folders(makers, __doc__)
