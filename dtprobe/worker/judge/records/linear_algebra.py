"""Factorisations, and the other operations that call LAPACK."""

from __future__ import annotations

from typing import Any

from ..other_paths import OtherPath, in_gradient, under_autocast
from ..record import Record
from ..reference import tensors_in


def _is_given_no_number(call: Any) -> bool:
    """PyTorch's 'Numerical accuracy' note lets LAPACK do anything with a NaN, and even crash."""
    given = [getattr(call, matrix, None) for matrix in ("self", "A", "input", "input2")]
    return not all(each.isfinite().all() for each in tensors_in(given))


# Their answers differ in sign or order from one sound kernel to the next.
_FACTORISES = Record(no_reference="more than one result is right")
_FACTORISATIONS = """
    svd linalg_svd svd_lowrank pca_lowrank eig eigh symeig geqrf linalg_qr linalg_lstsq linalg_lu
    linalg_lu_factor_ex linalg_lu_solve lu_unpack linalg_ldl_factor_ex linalg_ldl_solve
"""
_LAPACK = Record(
    is_ambiguous=_is_given_no_number,
    stable_form="If the matrix is nearly singular, add a small multiple of the identity.",
)
_OTHERS = """
    cholesky cholesky_inverse cholesky_solve linalg_cholesky_ex linalg_inv_ex linalg_matrix_exp
    linalg_slogdet linalg_solve_ex linalg_solve_triangular triangular_solve
"""
# Under a mode, these leave `out` unwritten.
_RANK_INTO_BUFFER = """
    linalg_matrix_rank.out linalg_matrix_rank.out_tol_tensor
    linalg_matrix_rank.atol_rtol_float_out linalg_matrix_rank.atol_rtol_tensor_out
"""
_PSEUDOINVERSE = "linalg_pinv.atol_rtol_tensor linalg_pinv.atol_rtol_tensor_out"
RECORDS = (
    _FACTORISES.named(_FACTORISATIONS),
    _FACTORISES.named("linalg_eig", other_path=in_gradient()),
    _FACTORISES.named("linalg_eigh", other_path=in_gradient("_linalg_eigh")),
    # Under a mode, these three compute the vectors too, by another algorithm.
    _FACTORISES.named("linalg_eigvals", other_path=OtherPath()),
    _LAPACK.named("linalg_eigvalsh linalg_svdvals", other_path=OtherPath()),
    # Under a mode, this writes its NaN with `where`, as a program would write one on purpose.
    _LAPACK.named("logdet", other_path=OtherPath()),
    _LAPACK.named("linalg_det", other_path=in_gradient("_linalg_det")),
    _LAPACK.named("linalg_matrix_rank", other_path=OtherPath(_RANK_INTO_BUFFER)),
    _LAPACK.named("linalg_pinv", other_path=under_autocast(_PSEUDOINVERSE)),
    _LAPACK.named("linalg_householder_product ormqr", other_path=in_gradient()),
    _LAPACK.named(_OTHERS),
)
