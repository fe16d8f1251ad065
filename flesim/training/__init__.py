"""One MLP trainer and one BDT trainer, with export, Hyperband and SHAP, for every classifier in flesim."""

from importlib.util import find_spec

from flesim.stream.errors import BadInput

LIBRARIES = ("torch", "xgboost", "optuna", "shap", "h5py")


def require_training() -> None:
    missing = [library for library in LIBRARIES if find_spec(library) is None]
    if missing:
        raise BadInput(f"this needs {', '.join(missing)}. Install the `train` extra: pip install 'flesim[train]'")
