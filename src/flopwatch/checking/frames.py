"""Reading the tables of pandas and polars, without importing either."""

import sys
from typing import Any, NamedTuple

import numpy as np


class Frame(NamedTuple):
    """A DataFrame or a Series, as NumPy arrays."""

    labels: dict[str, np.ndarray]
    """Those that it has of `columns`, `index`, `index.names` and `name`."""
    columns: list[tuple[str, np.ndarray]]
    """Each with the step to it, such as `['price']`. A Series has one, with no step."""


def read_frame(value: Any) -> Frame | None:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(value, pandas.DataFrame):
        labels = {"columns": _from_pandas(value.columns), **_index(value.index)}
        return Frame(labels, [(f"[{name!r}]", _from_pandas(each)) for name, each in value.items()])
    if pandas and isinstance(value, pandas.Series):
        labels = {**_index(value.index), **_name(value.name)}
        return Frame(labels, [("", _from_pandas(value))])
    if polars and isinstance(value, polars.DataFrame):
        columns = [(f"[{each.name!r}]", _from_polars(each)) for each in value.get_columns()]
        return Frame({"columns": np.array(value.columns, object)}, columns)
    if polars and isinstance(value, polars.Series):
        return Frame(_name(value.name or None), [("", _from_polars(value))])
    return None


def _index(index: Any) -> dict[str, np.ndarray]:
    named = any(name is not None for name in index.names)
    return {"index": _from_pandas(index)} | (
        {"index.names": _objects(index.names)} if named else {}
    )


def _name(name: Any) -> dict[str, np.ndarray]:
    return {} if name is None else {"name": _objects([name]).reshape(())}


def _objects(values: Any) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _from_pandas(column: Any) -> np.ndarray:
    """Convert a column. Missing values become NaN among floats, NaT among times, or else None."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return np.array(column)
    if column.dtype.kind == "f":
        return np.array(column.to_numpy(f"f{column.dtype.itemsize}", na_value=np.nan))
    values = np.array(column.astype(object).to_numpy())
    values[sys.modules["pandas"].isna(values)] = None
    return values


def _from_polars(column: Any) -> np.ndarray:
    """Convert a column, without the rounding by `to_numpy` of integers that have a null."""
    if column.dtype.is_nested() or (column.dtype.is_integer() and column.null_count()):
        return _objects(column.to_list())
    return np.array(column.to_numpy())
