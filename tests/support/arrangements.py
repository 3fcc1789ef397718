"""Calls of the functions that make, move and pick elements. Each takes a matrix and some indices.

The matrix has at least 4 rows and an even number of columns, at least 6. There is an index for each
row, from -4 to 3.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def changed(x, change):
    y = x.copy()
    change(y)
    return y


def cube(x):
    return x.reshape(x.shape[0], 2, -1)


def clipped(i):
    return np.maximum(i, 0)


CREATION = [
    lambda x, i: np.zeros(x.shape, x.dtype, like=x),
    lambda x, i: (np.ones((2, x.shape[0]), like=x), np.empty(3, int, like=x).shape),
    lambda x, i: (np.full(x.shape, x[0], like=x), np.full(2, 7, like=x)),
    lambda x, i: (np.zeros_like(x, bool), np.ones_like(x, shape=3), np.empty_like(x).shape),
    lambda x, i: (np.full_like(x, x[1, 2]), np.full_like(x, 2.5)),
    lambda x, i: (np.array(x, like=x), np.array(x[0], ndmin=3, like=x)),
    lambda x, i: np.array([[x[0, 0], x[1, 1]], [x[2, 0], 1]], like=x),
    lambda x, i: (np.asarray(x, like=x), np.asanyarray(x, complex, like=x), np.copy(x)),
    lambda x, i: (np.ascontiguousarray(x, like=x), np.ascontiguousarray(x[0, 0], like=x)),
    lambda x, i: (np.arange(x.shape[0], like=x), np.arange(x.shape[1], 1, -2, like=x)),
    lambda x, i: (np.arange(0.1, 1, 0.3, like=x), np.arange(2, 9, dtype="i1", like=x)),
    lambda x, i: (np.arange(i[0], i[0] + 3, like=x), np.arange(5, 2, like=x)),
    lambda x, i: np.arange(0.5, x.shape[0], 0.3, dtype="f4", like=x),
    lambda x, i: np.linspace(x[0, 0], x[1, 1], x.shape[0]),
    lambda x, i: np.linspace(x[0], 2, 3, endpoint=False, retstep=True, axis=1),
    lambda x, i: (np.linspace(i[0], 9, 5, dtype=int), np.linspace(x[0, 0], 3, 1)),
    lambda x, i: np.logspace(i[0], 1, 4, base=2),
    lambda x, i: (np.eye(x.shape[0], like=x), np.eye(*x.shape, i[0], x.dtype, like=x)),
    lambda x, i: (np.identity(3, x.dtype, like=x), np.tri(4, 3, -1, like=x)),
    lambda x, i: np.meshgrid(x[0], x[:, 1], [1, 2]),
    lambda x, i: np.meshgrid(x[0], x[:, 1], indexing="ij", sparse=True),
]
SHAPES = [
    lambda x, i: (np.shape(x), np.ndim(x), np.size(x), np.size(x, -1), x.nbytes),
    lambda x, i: (np.reshape(x, (-1, 2)), x.reshape(2, -1, order="F"), x.reshape(x.shape[::-1])),
    lambda x, i: (np.ravel(x), x.ravel("F"), x.flatten(), x.flat[1::5], x[0].ravel("K")),
    lambda x, i: (np.transpose(cube(x), (1, -1, 0)), x.T, cube(x).mT, x.transpose(1, 0)),
    lambda x, i: (np.swapaxes(cube(x), 0, -1), np.matrix_transpose(x)),
    lambda x, i: np.linalg.matrix_transpose(cube(x)),
    lambda x, i: (np.moveaxis(cube(x), (0, 1), (-1, 0)), np.rollaxis(cube(x), 0, 3)),
    lambda x, i: (np.expand_dims(x, (0, -1)), np.squeeze(x[None, :, :1], (0, 2))),
    lambda x, i: x[None, :, None].squeeze(),
    lambda x, i: (np.atleast_1d(x[0, 0], x), np.atleast_2d(x[0]), np.atleast_3d(x[0], x, x[0, 0])),
    lambda x, i: np.broadcast_to(x[:, :1], (2, *x.shape)),
    lambda x, i: [y.copy() for y in np.broadcast_arrays(x[:, :1], x[0], 2)],
    lambda x, i: (np.flip(x), np.flip(x, -1), np.fliplr(x), np.flipud(x)),
    lambda x, i: [np.rot90(cube(x), k, (2, 0)) for k in range(-1, 3)],
    lambda x, i: (sliding_window_view(x, (2, 3)), sliding_window_view(x.ravel(), 11, 0)),
    lambda x, i: np.apply_along_axis(lambda row: row[:2, None] * row[-1], 0, cube(x)),
    lambda x, i: (np.real(x), np.imag(x)),
]
JOINS = [
    lambda x, i: (np.concatenate([x, x[1:]]), np.concatenate([x, i[:, None]], -1)),
    lambda x, i: np.concatenate((x, [1, 2], x[0, 0]), None, dtype=complex),
    lambda x, i: (np.stack([x, x[::-1]], -1), np.stack([x[0, 0], 1])),
    lambda x, i: (np.hstack([x, x]), np.hstack([x[0], 1]), np.vstack([x, x[0]])),
    lambda x, i: (np.dstack([x, x]), np.column_stack([x, i, x[:, 0]])),
    lambda x, i: (np.block([[x, x[:, :1]], [x[0], x[0, 0]]]), np.block([x[0], 3])),
    lambda x, i: (np.append(x, 1.5), np.append(x, x[:1], 0)),
    lambda x, i: (np.split(x, 2, 1), np.split(x, [1, 3]), np.array_split(x, 3)),
    lambda x, i: (np.hsplit(x, 2), np.vsplit(x, [-1]), np.dsplit(cube(x), [1])),
    lambda x, i: np.unstack(cube(x), axis=1),
    lambda x, i: (np.tile(x, 2), np.tile(x[0], (x.shape[0], 1, 2)), np.tile(x, (1, 0))),
    lambda x, i: (np.repeat(x, 2), x.repeat(3, 0), np.repeat(x[:3], [2, 0, 1], 0)),
    lambda x, i: np.resize(x, (5, 11)),
    lambda x, i: (np.roll(x, 1), np.roll(x, (-1, 2), (0, 1)), np.roll(x, 0, 0)),
    lambda x, i: (np.roll(x, i[0], 0), np.roll(x, x.shape[1], 0)),
    lambda x, i: (np.delete(x, 1, 0), np.delete(x, i[0], 1), np.delete(x, -1)),
    lambda x, i: (np.insert(x, 1, x[0], 0), np.insert(x, [3, -1, 0], x[:, :3], 1)),
    lambda x, i: (np.insert(x[0], i[0], [1, 0]), np.insert(x, [1], x[:, :2], 1)),
]
BORDERS = [
    lambda x, i: (np.pad(x, 1), np.pad(x, 0), np.pad(x, ((0, 2), (1, 0)), constant_values=1)),
    lambda x, i: np.pad(x, (1, 2), constant_values=((1, 0), (x[0, 0], 3))),
    lambda x, i: np.pad(x, np.array([[1], [2]]), constant_values=x[1, 1]),
    lambda x, i: np.pad(x[0, :2], (0, x.shape[0] - 2)) != x[:, 0],
    lambda x, i: [np.pad(x, (1, 3), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    lambda x, i: [np.pad(x[:3, :1], (8, 7), mode) for mode in ("wrap", "reflect", "symmetric")],
    lambda x, i: np.pad(x[0], (2, 3), "linear_ramp", end_values=(1, 0)),
    lambda x, i: [np.pad(x, 1, mode, stat_length=2) for mode in ("maximum", "minimum", "mean")],
    lambda x, i: np.pad(x[0], 2, "median"),
]
DIAGONALS = [
    lambda x, i: (np.diagonal(x, 1), cube(x).diagonal(-1, 2, 0), np.linalg.diagonal(cube(x))),
    lambda x, i: (np.trace(x, -1), cube(x).trace(), np.linalg.trace(cube(x), offset=1)),
    lambda x, i: (np.diag(x), np.diag(x[0], 2), np.diag(x[:, 0], -1), np.diagflat(x[:2])),
    lambda x, i: (np.tril(x), np.triu(cube(x), 1), np.tril(x[0], -1), np.triu(x, i[0])),
    lambda x, i: changed(x, lambda y: np.fill_diagonal(y, x[1, 0])),
    lambda x, i: changed(x[:, :2], lambda y: np.fill_diagonal(y, x[0, :3], wrap=True)),
    lambda x, i: changed(cube(x)[:2, :, :2], lambda y: np.fill_diagonal(y, x[3, :2])),
    lambda x, i: x[np.diag_indices_from(x[:, :1] == x[:, 0])[0]],
]
GATHERS = [
    lambda x, i: (np.take(x, i), x.take([[0, -1]], 1), np.take(x, 2, 0), np.take(x, [], 0)),
    lambda x, i: (np.take(x, 3 * i, 0, mode="wrap"), np.take(x, 3 * i, 1, mode="clip")),
    lambda x, i: (np.take_along_axis(x, i[:, None], 1), np.take_along_axis(x, i, None)),
    lambda x, i: np.take_along_axis(x[:1], np.stack([i, i[::-1]], 1), 1),
    lambda x, i: changed(x, lambda y: np.put(y, i, x[0, :3])),
    lambda x, i: changed(x, lambda y: y.T.put(9 * i, x[1, 1], mode="wrap")),
    lambda x, i: changed(x, lambda y: np.put_along_axis(y, i[:, None], x[:, :1], 1)),
    lambda x, i: changed(x, lambda y: np.putmask(y, x.real > 0, x[0, :5])),
    lambda x, i: changed(x, lambda y: np.copyto(y, x[::-1, :1], where=x.real > 0)),
    lambda x, i: changed(x, lambda y: np.copyto(y, 1.5)),
    lambda x, i: np.choose(clipped(i), [x[:, 0], x[0, 0], 1, x[:, 1]]),
    lambda x, i: (np.choose(i, [x.T, 1], mode="wrap"), i.choose([x.T, 1], mode="clip")),
    lambda x, i: (np.compress([True, False, True], x, 1), x[np.ix_(i, [1, 0])]),
    lambda x, i: (np.unravel_index(i + 4, x.shape), np.unravel_index(i[0] + 9, (2, 3, 4), "F")),
    lambda x, i: np.ravel_multi_index((i + 4, i), (9, 2), ("raise", "wrap"), "F"),
]
SORTING = [
    lambda x, i: (np.sort(x), np.sort(x, 0), np.sort(x, None), changed(x, lambda y: y.sort(0))),
    lambda x, i: (np.argsort(x, stable=True), x.argsort(0, "stable"), np.lexsort((x[:, 0], i))),
    lambda x, i: (np.partition(x, 2)[:, 2], x[0, np.argpartition(x[0], -2)[-2]]),
    lambda x, i: [np.searchsorted(np.sort(x[:, 0]), x, side) for side in ("left", "right")],
    lambda x, i: np.searchsorted(x[0], i + 0.5, sorter=np.argsort(x[0])),
    lambda x, i: (np.digitize(x, [-1, 0, 1]), np.digitize(x, np.sort(i)[::-1], right=True)),
    lambda x, i: np.interp(x[1].real, np.linspace(i[0] / 9 - 2, 2, x.shape[0]), x[:, 0], right=5),
    lambda x, i: np.interp(x[1].real * 3, [0.5, 3, -2], x[0, :3], period=4),
    lambda x, i: (np.isin(x, x[0]), np.isin(i, [1, -2], invert=True)),
    lambda x, i: (np.histogram(x.real, 3), np.histogram(i, 4, (-2, 2), weights=x[:, 0].real * 1.0)),
    lambda x, i: np.histogram(x.real, [-2, 0, 0.5, 2], density=True),
    lambda x, i: (np.median(x), np.median(x, 0), np.median(cube(x), (0, 2), keepdims=True)),
    lambda x, i: (np.quantile(x, 0.3), np.quantile(x, [0, 0.8, 1], 0, keepdims=True)),
    lambda x, i: (np.percentile(x, 40, 1), np.percentile(x, i * 10 + 50, 1)),
    lambda x, i: [np.quantile(x, 0.3, 1, method=way) for way in ("lower", "higher", "nearest")],
    lambda x, i: np.quantile(x, np.float32(0.25), 1, method="midpoint"),
]
GENERAL = [*CREATION, *SHAPES, *JOINS, *BORDERS, *DIAGONALS, *GATHERS, *SORTING]

FIXED = [
    lambda x, i: (x[np.tril_indices_from(x, 1)], x[np.triu_indices_from(x)]),
    lambda x, i: (np.asfortranarray(x, like=x), np.ascontiguousarray(x.T, like=x), x.T.ravel()),
    lambda x, i: (x.T.reshape(-1), x[:, ::2].reshape(-1), x[:, :4].reshape(-1), x[:, 0].ravel()),
    lambda x, i: (np.delete(x, [0, -1, 0], 1), np.delete(x, np.s_[1::2], 0)),
    lambda x, i: (np.roll(x, -17, 0), np.diagonal(x, 9), np.pad(x[:0], 1)),
]
"""These need sizes that are fixed, or compile again for others."""
COUNTED = [
    lambda x, i: (np.nonzero(x), np.flatnonzero(x), np.argwhere(x), np.where(x.real > 0)),
    lambda x, i: (np.argwhere(x[0, 0]), np.extract(x.real > 0, x), x.compress(i > 0, 0)),
    lambda x, i: (np.bincount(i + 4), np.bincount(clipped(i), x[:, 0].real, minlength=6)),
    lambda x, i: (np.unique(x, True, True, True), np.sort(np.unique_values(x))),
    lambda x, i: (np.union1d(x, i), np.intersect1d(i, [2.0, 5, -4]), np.setdiff1d(x, x[0])),
    lambda x, i: (np.unique_all(i), np.unique_counts(i), np.unique_inverse(i)),
    lambda x, i: (np.repeat(x, clipped(i), 0), np.repeat(x, i[0] + 4, 1), np.delete(x, i, 1)),
    lambda x, i: changed(x, lambda y: np.place(y, np.broadcast_to(i > 0, x.T.shape), x[0, :2])),
    lambda x, i: (np.arange(i[0], i[1] + 5, like=x), np.ones(i[0] + 4, x.dtype, like=x)),
    lambda x, i: np.pad(y := x[i > 0, 0], (0, x.shape[0] - y.shape[0])) == x[:, 0],
    lambda x, i: (np.pad(x, i[0] + 4, "reflect"), np.split(x, [i[0]])),
]
"""These have sizes that come from data, which vmap cannot map."""
