"""Each test reads the audits of `kernels.py`, whose kernels are the library's real ones."""


def test_the_library_has_every_kernel(kernels):
    assert [row for row in kernels if "refused" in row] == []


def test_a_sound_kernel_agrees_with_its_plain_definition_whole_and_in_parts(kernels):
    assert [row for row in kernels if not row["planted"] and row.get("wrong")] == []


def test_a_fault_in_the_far_corner_of_any_kernel_is_found_whole_and_in_parts(kernels):
    planted = [row for row in kernels if row["planted"] and "wrong" in row]
    assert len(planted) > 100
    assert [row for row in planted if row["planted"] not in row["wrong"]] == []


def test_no_fused_kernel_is_left_unjudged(kernels):
    unjudged = {name for row in kernels for name in row.get("not_judged", ())}
    assert unjudged <= {"_thnn_fused_lstm_cell_backward_impl", "_thnn_fused_gru_cell_backward"}


def test_only_a_large_call_is_judged_in_part(kernels):
    matmuls = {row["whole"]: row["in_part"] for row in kernels if row["operation"] == "mm"}
    assert "mm" not in matmuls[True]
    assert "mm" in matmuls[False]


def test_the_gradients_of_a_large_norm_s_parameters_are_judged(kernels):
    planted = [row for row in kernels if row.get("output")]
    assert len(planted) >= 5
    assert all(row["planted"] in row["in_part"] for row in planted)
    assert [row for row in planted if row["planted"] not in row["wrong"]] == []
