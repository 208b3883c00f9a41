"""The Numba kernels. Importing this module loads Numba, so the other modules import it late.

In each kernel `factor` (rows, atoms) is the factor being updated, `other` (columns, atoms) is the
other factor, and V is oriented as (rows, columns). All arrays are C-contiguous.
"""

from typing import Any

import numpy as np

from ..jit import compile_kernel
from .problem import TINY
from .simd import VECTOR_BYTES, broadcast, fill, load, log, maximum, store

_COLUMN_GROUP_SIZE = 6  # six vectors of sums fill 12 of AVX2's 16 registers
_REORDERING = {"reassoc", "contract", "nsz"}  # lets LLVM vectorize sums


def pack_panels(V: np.ndarray) -> np.ndarray:
    """Return `V` as zero-padded panels of shape (panels, columns, lanes).

    A panel holds as many consecutive rows of `V` as a SIMD vector has lanes.
    """
    lane_count = VECTOR_BYTES // V.itemsize
    row_count, column_count = V.shape
    full_count, remainder = divmod(row_count, lane_count)
    padded_column_count = column_count + -column_count % _COLUMN_GROUP_SIZE
    panels = np.zeros((full_count + bool(remainder), padded_column_count, lane_count), V.dtype)
    full_rows = V[: row_count - remainder].reshape(full_count, lane_count, column_count)
    panels[:full_count, :column_count] = full_rows.transpose(0, 2, 1)
    panels[full_count:, :column_count, :remainder] = V[row_count - remainder :].T
    return panels


def get_csr_arrays(V: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row starts, column indices and values of sparse `V`, in the kernels' types."""
    V = V.tocsr()
    return V.indptr.astype(np.int64), V.indices.astype(np.uint32), V.data


@compile_kernel(error_model="numpy")
def compute_dense_kl_terms(
    panels: np.ndarray,
    factor: np.ndarray,
    other: np.ndarray,
    numerator: np.ndarray,
    estimate_floor: float,
    with_cost: bool,
) -> float:
    """Set `numerator` to (V / Λ) @ `other`; return Σ V·log(V / Λ) if `with_cost`, or else 0.

    Λ and the ratios of six columns of a panel stay in registers between the two products.
    """
    panel_count, padded_column_count, lane_count = panels.shape
    row_count, atom_count = factor.shape
    panel_factor = np.empty((atom_count, lane_count), factor.dtype)
    sums = np.empty((atom_count, lane_count), factor.dtype)
    zero, floor = fill(factor, 0), fill(factor, estimate_floor)
    last_offset = (len(other) - 1) * atom_count  # padded columns have V = 0, so any row serves
    cost = 0.0
    for panel in range(panel_count):
        first_row = panel * lane_count
        used_lane_count = min(lane_count, row_count - first_row)
        for atom in range(atom_count):
            store(sums, atom * lane_count, zero)
            store(panel_factor, atom * lane_count, fill(factor, 1))
        for lane in range(used_lane_count):
            for atom in range(atom_count):
                panel_factor[atom, lane] = factor[first_row + lane, atom]

        log_terms = zero
        for column in range(0, padded_column_count, _COLUMN_GROUP_SIZE):
            # For each of the six columns: its offset in `other`, and Λ, later replaced by V / Λ.
            o0 = column * atom_count
            o1 = min(o0 + atom_count, last_offset)
            o2 = min(o1 + atom_count, last_offset)
            o3 = min(o2 + atom_count, last_offset)
            o4 = min(o3 + atom_count, last_offset)
            o5 = min(o4 + atom_count, last_offset)
            r0 = r1 = r2 = r3 = r4 = r5 = zero
            for atom in range(atom_count):
                x = load(panel_factor, atom * lane_count)
                r0 = r0 + x * broadcast(other, o0 + atom)
                r1 = r1 + x * broadcast(other, o1 + atom)
                r2 = r2 + x * broadcast(other, o2 + atom)
                r3 = r3 + x * broadcast(other, o3 + atom)
                r4 = r4 + x * broadcast(other, o4 + atom)
                r5 = r5 + x * broadcast(other, o5 + atom)
            offset = (panel * padded_column_count + column) * lane_count
            r0 = load(panels, offset) / maximum(r0, floor)
            r1 = load(panels, offset + lane_count) / maximum(r1, floor)
            r2 = load(panels, offset + 2 * lane_count) / maximum(r2, floor)
            r3 = load(panels, offset + 3 * lane_count) / maximum(r3, floor)
            r4 = load(panels, offset + 4 * lane_count) / maximum(r4, floor)
            r5 = load(panels, offset + 5 * lane_count) / maximum(r5, floor)
            for atom in range(atom_count):
                x = load(sums, atom * lane_count)
                x = x + r0 * broadcast(other, o0 + atom) + r1 * broadcast(other, o1 + atom)
                x = x + r2 * broadcast(other, o2 + atom) + r3 * broadcast(other, o3 + atom)
                x = x + r4 * broadcast(other, o4 + atom) + r5 * broadcast(other, o5 + atom)
                store(sums, atom * lane_count, x)
            if with_cost:
                for ratio in (r0, r1, r2, r3, r4, r5):
                    log_terms = log_terms + load(panels, offset) * log(ratio)
                    offset += lane_count

        store(panel_factor, 0, log_terms)
        for lane in range(used_lane_count):
            cost += panel_factor[0, lane]
            for atom in range(atom_count):
                numerator[first_row + lane, atom] = sums[atom, lane]
    return cost


@compile_kernel(error_model="numpy", fastmath=_REORDERING)
def compute_sparse_kl_terms(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    factor: np.ndarray,
    other: np.ndarray,
    numerator: np.ndarray,
    estimate_floor: float,
    with_cost: bool,
) -> float:
    """Do what `compute_dense_kl_terms` does, for V in CSR form."""
    row_count, atom_count = factor.shape
    zero = factor.dtype.type(0)
    cost = 0.0
    for row in range(row_count):
        for atom in range(atom_count):
            numerator[row, atom] = zero
        for entry in range(starts[row], starts[row + 1]):
            column, estimate = columns[entry], zero
            for atom in range(atom_count):
                estimate += factor[row, atom] * other[column, atom]
            ratio = values[entry] / max(estimate, estimate_floor)
            for atom in range(atom_count):
                numerator[row, atom] += ratio * other[column, atom]
            if with_cost and ratio > 0:
                cost += values[entry] * np.log(ratio)
    return cost


@compile_kernel(error_model="numpy")
def multiply_sparse(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """Return V @ `other` for V in CSR form, on one SIMD vector of atoms at a time."""
    column_count, atom_count = other.shape
    lane_count = VECTOR_BYTES // other.itemsize
    product = np.empty((len(starts) - 1, atom_count), other.dtype)
    block, sums = (
        np.zeros((column_count, lane_count), other.dtype),
        np.empty(lane_count, other.dtype),
    )
    for first_atom in range(0, atom_count, lane_count):
        used_lane_count = min(lane_count, atom_count - first_atom)
        for column in range(column_count):
            for lane in range(used_lane_count):
                block[column, lane] = other[column, first_atom + lane]
        for row in range(len(product)):
            total = fill(other, 0)
            for entry in range(starts[row], starts[row + 1]):
                offset = columns[np.uint64(entry)] * lane_count
                total = total + broadcast(values, entry) * load(block, offset)
            store(sums, 0, total)
            for lane in range(used_lane_count):
                product[row, first_atom + lane] = sums[lane]
    return product


@compile_kernel(error_model="numpy", fastmath=True)
def take_amplified_step(
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    gains: np.ndarray,
    directions: np.ndarray,
    changes: np.ndarray,
    max_gain: float,
    momentum: float,
    exponent: float,
    relative_floor: float,
) -> None:
    """Apply one step of `adaptive.AdaptiveSolver` to `factor`, and overwrite `numerator`.

    `gains`, `directions` and `changes` hold each entry's state from the previous step.
    `denominator` has one row, or one for each row of `factor`.
    """
    real = factor.dtype.type
    row_count, atom_count = factor.shape
    one, min_gain = real(1), min(real(1), max_gain)
    gain_drift, gain_response, momentum_response = real(1.05), real(1.2), real(2.9)
    max_direction, max_decrease, max_increase = real(1.2), real(0.3), real(8)

    totals = np.empty(row_count, factor.dtype)  # Σ factor·denominator after a plain step
    for row in range(row_count):
        denominator_row = min(row, len(denominator) - 1)
        total = old_total = real(0)
        for atom in range(atom_count):
            total += factor[row, atom] * numerator[row, atom]
            old_total += factor[row, atom] * denominator[denominator_row, atom]
            numerator[row, atom] /= denominator[denominator_row, atom]
        totals[row] = total if exponent == 1 else total**exponent * old_total ** (one - exponent)

    # One flat loop, which vectorizes well for any atom count. It turns ratios into multipliers.
    ratios, flat_gains = numerator.reshape(-1), gains.reshape(-1)
    flat_directions, flat_changes = directions.reshape(-1), changes.reshape(-1)
    for index in range(len(ratios)):
        direction, last = min(ratios[index] - one, max_direction), flat_directions[index]
        agreement = direction * last / (direction * direction + last * last + real(1e-10))
        gain = flat_gains[index] * (gain_drift + gain_response * agreement)
        gain = min(max(gain, min_gain), max_gain)
        change = flat_changes[index] * momentum * (one + momentum_response * agreement)
        flat_gains[index], flat_directions[index] = gain, direction
        ratios[index] = one + min(max(direction * gain + change, -max_decrease), max_increase)

    for row in range(row_count):
        denominator_row = min(row, len(denominator) - 1)
        total = row_sum = real(0)
        for atom in range(atom_count):
            value = factor[row, atom] * numerator[row, atom]
            total += value * denominator[denominator_row, atom]
            row_sum += value
        scale = totals[row] / (total + real(TINY**3))
        floor = row_sum * scale * relative_floor / real(atom_count) + real(TINY)
        for atom in range(atom_count):
            multiplier = numerator[row, atom] * scale
            factor[row, atom] = max(factor[row, atom] * multiplier, floor)
            changes[row, atom] = multiplier - one


@compile_kernel(error_model="numpy")
def update_columns(
    factor: np.ndarray,
    gram: np.ndarray,
    targets: np.ndarray,
    step_sizes: np.ndarray,
    atoms: np.ndarray,
    floor: float,
) -> None:
    """Do what `least_squares.update_columns` does, on four SIMD vectors of rows at a time."""
    row_count, atom_count = factor.shape
    lane_count = VECTOR_BYTES // factor.itemsize
    width = 4 * lane_count
    block = np.zeros((atom_count, width), factor.dtype)
    block_targets = np.zeros((atom_count, width), factor.dtype)
    floors = fill(factor, floor)
    for first_row in range(0, row_count, width):
        used_width = min(width, row_count - first_row)
        for lane in range(used_width):
            for atom in range(atom_count):
                block[atom, lane] = factor[first_row + lane, atom]
                block_targets[atom, lane] = targets[first_row + lane, atom]
        for atom in atoms:
            s0 = s1 = s2 = s3 = fill(factor, 0)  # the four vectors of gram[atom] @ block
            for other_atom in range(atom_count):
                weight, offset = broadcast(gram, atom * atom_count + other_atom), other_atom * width
                s0 = s0 + weight * load(block, offset)
                s1 = s1 + weight * load(block, offset + lane_count)
                s2 = s2 + weight * load(block, offset + 2 * lane_count)
                s3 = s3 + weight * load(block, offset + 3 * lane_count)
            offset = atom * width
            for product in (s0, s1, s2, s3):
                change = broadcast(step_sizes, atom) * (load(block_targets, offset) - product)
                store(block, offset, maximum(load(block, offset) + change, floors))
                offset += lane_count
        for lane in range(used_width):
            for atom in range(atom_count):
                factor[first_row + lane, atom] = block[atom, lane]
