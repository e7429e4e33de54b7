"""The scikit-learn interface, over the same graph and the same votes as a job."""

from knndist.estimators.transformer import KNeighborsTransformer
from knndist.estimators.voters import KNeighborsClassifier, KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsTransformer"]
