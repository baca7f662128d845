"""The names that the first release took. Any other may be a user's already, so these lists never grow."""

_TYPES = """
    abs adam add all any arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort avg_pool2d
    batch_norm bitwise_and bitwise_or bitwise_xor broadcast_to cast ceil check_extra_columns check_full_rank
    check_singular_gradient check_spectral_gradient cholesky clip cofactors complex concat conj conv2d conv2d_transpose
    copysign cos cosh cumprod cumsum depend det diag_embed diagonal dim_value discarded_part divide divide_by_gaps
    divided_differences dot eig eig_grad eigh eigh_generalized eigh_grad eigvals eigvalsh einsum elu equal erf exp
    expand_dims expm expm1 eye fill_diagonal_tensor finite_slopes floor floor_divide fold2d full full_like funmh
    funmh_grad gelu greater greater_equal hard_sigmoid hard_swish hermitian hermitian_grad hypot imag inv invert
    invert_eigenvectors isfinite isinf isnan kron layer_norm leaky_relu left_shift less less_equal linear_recurrence log
    log10 log1p log2 log_softmax logaddexp logical_and logical_not logical_or logical_xor logsumexp lstsq match_shape
    matmul max max_pool2d maximum mean min minimum momentum multiply negative nextafter norm not_equal pad pinv polar
    polar_sylvester pow prelu prod qr qr_scale real reciprocal relu remainder reshape resize2d resize2d_grad right_shift
    round scatter_add sgd sigmoid sign signbit silu sin sinh slice slice_grad slogdet softmax softplus solve solve_stein
    solve_triangular sort split sqrt square squeeze stack stop_gradient store_parameter subtract sum sum_to svd svd_grad
    svdvals take take_along_axis tan tanh trace transpose tril triu trunc unfold2d vector_norm where zero_gradient
"""
_FUNCTIONS = "diag einsum expmh funmh logmh ones ones_like powmh qr sqrtmh svd zeros zeros_like"

RESERVED_TYPES = frozenset(_TYPES.split())
RESERVED_FUNCTIONS = frozenset(_FUNCTIONS.split())
"""The plain functions of `opdef.ops`."""
