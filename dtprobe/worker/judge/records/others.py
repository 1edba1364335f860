"""RNNs, and the operations that make, fill or only look at a tensor."""

from __future__ import annotations

from typing import Any

from ..definitions import PlainCall, Rewrite
from ..record import DEFAULT, MOVES, SUMMED, Accuracy, Arithmetic, Products, Record


def _biased(values: Any, bias: Any) -> Any:
    return values if bias is None else values + bias


def lstm_cell(from_input: Any, from_hidden: Any, cell: Any, *biases: Any) -> tuple[Any, Any]:
    gates = _biased(from_input, biases[0]) + _biased(from_hidden, biases[1])
    write, forget, candidate, read = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return read.sigmoid() * cell.tanh(), cell


def gru_cell(from_input: Any, from_hidden: Any, hidden: Any, *biases: Any) -> Any:
    input_reset, input_update, input_new = _biased(from_input, biases[0]).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(from_hidden, biases[1]).chunk(3, 1)
    candidate = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return candidate + (input_update + hidden_update).sigmoid() * (hidden - candidate)


def _cell(definition: Any, state: str, outputs: int) -> Rewrite:
    def rewrite(call: Any, result: Any) -> PlainCall:
        args = (call.input_gates, call.hidden_gates, getattr(call, state))
        biases = (call.input_bias, call.hidden_bias)
        return PlainCall("", definition, (*args, *biases), {}, result[:outputs])

    return rewrite


_RNN = Record(products=Products.RNN)
_FUSED_RNN = _RNN.but(no_reference="there is no float64 form of a fused RNN", has_dropout=True)
_FUSED_RNN_BACKWARDS = """
    cudnn_rnn_backward miopen_rnn_backward mkldnn_rnn_layer_backward thnn_fused_gru_cell_backward
    thnn_fused_lstm_cell_backward_impl
"""
# These draw random numbers, depend on the layout or the exact type, or break ties in any way.
_UNREPEATABLE = Record(no_reference="two sound runs of it need not agree")
_UNIFORM = _UNREPEATABLE.but(arithmetic=Arithmetic.DRAWS_NOISE)
_OTHERS_UNREPEATABLE = """
    randn randint randperm poisson rrelu dropout dropout2d dropout3d alpha_dropout
    feature_alpha_dropout multi_head_attention_forward fractional_max_pool2d fractional_max_pool3d
    as_strided as_strided_copy as_strided_scatter nextafter argsort convert_weight_to_int4pack
"""
_ALLOCATIONS = """
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided empty_quantized
    empty_affine_quantized empty_per_channel_affine_quantized
"""
_WITHOUT_ARITHMETIC = """
    unsafe_view unsafe_split unsafe_split_with_sizes unsafe_chunk set record_stream is_pinned
    is_same_size is_set_to fused_sdp_choice use_cudnn_ctc_loss cudnn_rnn_flatten_weight
    efficientzerotensor has_same_storage_numel new_zeros_with_same_feature_meta sym_size sym_numel
    sym_stride sym_storage_offset sym_is_contiguous sym_constrain_range sym_constrain_range_for_size
"""
_FILLS = MOVES.but(accuracy=Accuracy.SUMMED)
RECORDS = (
    _RNN.named("thnn_fused_lstm_cell", plain=_cell(lstm_cell, "cx", 2)),
    _RNN.named("thnn_fused_gru_cell", plain=_cell(gru_cell, "hx", 1)),
    _RNN.named(
        "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell lstm_mps"
    ),
    _FUSED_RNN.named("cudnn_rnn miopen_rnn mkldnn_rnn_layer", has_scratch_outputs=True),
    _FUSED_RNN.named(_FUSED_RNN_BACKWARDS, accuracy=Accuracy.GRADIENT),
    _UNREPEATABLE.named(_OTHERS_UNREPEATABLE),
    _UNREPEATABLE.named(
        "normal bernoulli exponential random cauchy geometric log_normal", overwrites=True
    ),
    _UNREPEATABLE.named("randn_like randint_like", unread_first=True),
    _UNIFORM.named("rand"),
    _UNIFORM.named("uniform", overwrites=True),
    _UNIFORM.named("rand_like", unread_first=True),
    _UNREPEATABLE.named("multinomial", asserts_on_nan=True),
    _UNREPEATABLE.named(_ALLOCATIONS, allocates=True),
    _UNREPEATABLE.named("resize resize_as", computes_nothing=True),
    DEFAULT.named(_WITHOUT_ARITHMETIC, computes_nothing=True),
    _FILLS.named("full scalar_tensor"),
    _FILLS.named("full_like new_full", unread_first=True),
    _FILLS.named("fill", overwrites=True, judges_floats=False),
    _FILLS.named("pin_memory", judges_floats=False),
    _FILLS.named("lift_fresh", brings_data=True, judges_floats=False),
    _FILLS.named("lift_fresh_copy", brings_data=True),
    SUMMED.named("zero", overwrites=True, judges_floats=False),
    SUMMED.named("zeros_like ones_like new_zeros new_ones", unread_first=True),
    DEFAULT.named("local_scalar_dense", copied_argument=0),
    DEFAULT.named("assert_async", asserts_on_nan=True),
)
