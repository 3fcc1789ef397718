"""How a contraction is shared out among workgroups. None of it changes a bit."""

from __future__ import annotations

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.kir.nodes import THREADS
from trivet.ops.contractions import Product
from trivet.targets.cpu.kernels.boxes import MOST_ROWS, staged_factors
from trivet.targets.cpu.kernels.tiles import Tile
from trivet.targets.cpu.kernels.unit import VectorUnit

MOST_PANELS = 4
"""Of those that go abreast through the depth."""
_LEAST_WORK = 1 << 17
"""The multiply-adds that pay for a workgroup of their own."""
_LEAST_TILES = 4
"""A block of weights should serve this many tiles."""
_FEWEST_ROWS = 56
"""With fewer in a band, weights that do not stay in cache would arrive too slowly."""
_WANTED = dims.minimum(THREADS, 2) * THREADS
"""Enough workgroups for a thread that is done to help one that is late."""


def of_direct_rows(unit: VectorUnit, product: Product, tile: Tile) -> tuple[Dim, Dim]:
    """How many tiles make a band, and how many panels a workgroup takes."""
    batch, rows, depth = map(dims.product, (product.batch, product.rows, product.depth))
    panels = dims.ceil_div(product.columns, tile.columns)
    tiles, height = dims.ceil_div(rows, tile.rows), dims.minimum(rows, MOST_ROWS)
    bands = dims.ceil_div(tiles, MOST_ROWS // tile.rows)
    # Several panels share each block of the left operand when the whole will not stay in cache.
    footprint = height * depth * tile.dtype.size
    shared = 1 + footprint // (unit.cache // 2) * 2
    spare = dims.floor_div(batch * bands * panels, 2 * THREADS)
    work = height * depth * tile.columns
    together = dims.maximum(dims.minimum(shared, spare), dims.ceil_div(_LEAST_WORK, work))
    together = dims.maximum(dims.minimum(together, MOST_PANELS), 1)
    # With too few workgroups for the threads, bands get shorter.
    across = batch * dims.ceil_div(panels, together)
    wanted = dims.minimum(dims.ceil_div(2 * THREADS, across), work * together // _LEAST_WORK)
    bands = dims.maximum(bands, dims.minimum(wanted, tiles // _LEAST_TILES))
    return dims.maximum(dims.ceil_div(tiles, bands), 1), together


def box(unit: VectorUnit, product: Product, tile: Tile, beside: int = 0) -> Dim:
    """The most rows in a staged band: few enough to stay in cache, and to keep threads busy.

    Each row takes so many bytes `beside` its part of the window.
    """
    batch, rows, depth = map(dims.product, (product.batch, product.rows, product.depth))
    each = staged_factors(product) * tile.form.left.size + beside
    weights = depth * dims.round_up(product.columns, tile.columns) * tile.form.right.size
    stay = dims.at_most(weights, unit.cache * 5 // 8)
    room = unit.cache - weights
    fewest: Dim = 2 * tile.rows
    if not stay:
        affordable = dims.floor_div(2 * unit.cache, each)
        room, fewest = unit.cache, dims.maximum(dims.minimum(affordable, _FEWEST_ROWS), fewest)
    fits = dims.minimum(dims.maximum(dims.floor_div(room * 3 // 4, each), fewest), MOST_ROWS)
    bands = dims.ceil_div(_WANTED, batch * dims.ceil_div(product.columns, tile.columns))
    pays = dims.ceil_div(_LEAST_WORK * tile.form.pack, depth * tile.columns)
    least = dims.maximum(pays, _LEAST_TILES * tile.rows)
    return dims.minimum(fits, dims.maximum(dims.ceil_div(rows, bands), least))


def panels_of_a_box(product: Product, tile: Tile, bands: Dim) -> Dim:
    """How many panels a workgroup takes. Each further workgroup has to stage its band again."""
    batch, rows, depth = map(dims.product, (product.batch, product.rows, product.depth))
    panels = dims.ceil_div(product.columns, tile.columns)
    if panels == 1:
        return 1
    pays = dims.ceil_div(_LEAST_WORK * tile.form.pack, rows * depth * tile.columns)
    return dims.maximum(dims.ceil_div(panels, dims.ceil_div(_WANTED, batch * bands)), pays)
