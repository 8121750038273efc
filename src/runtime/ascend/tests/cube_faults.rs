//! The same as [`super::faults`], for the rules of the Cube and of kernels on both kinds of core.

use super::faults::{Plant, plant, planted};
use crate::target::ascend::Arch;

planted! { "chain.asc" on Dav2201;
    kernel_without_a_cube_core: "__cube__ void twice" => "__vector__ void twice",
        "wrong-context", "L1 needs a kernel", "x_l1(TPosition";
    tensor_beyond_l0c: "CO1, 0, 2 * TILE" => "CO1, 130048, 2 * TILE",
        "out-of-bounds", "may use only 131072", "CO1, 130048";
    misaligned_operand: "A2, 0, 2 * TILE" => "A2, 256, 2 * TILE",
        "misaligned", "no multiple of 512", "LoadData(a, x_l1";
    misaligned_sums: "CO1, 0, 2 * TILE" => "CO1, 512, 2 * TILE",
        "misaligned", "no multiple of 1024", "Mmad(sums, a, b, table";
    operand_in_the_wrong_memory: "a, b, table" => "b, a, table",
        "bad-parameter", "is in L0B; it must be in L0A", "b, a, table";
    fractals_beyond_their_tensor: "{1, 12, 10, 0, 10, 16" => "{1, 17, 10, 0, 10, 16",
        "out-of-bounds", "tensor ends at 512", "{1, 17";
    fractals_that_overlap: "{1, 12, 10, 0, 10, 16" => "{1, 3, 20, 0, 20, 2",
        "overlap", "byte 64 of L1 twice", "{1, 3, 20";
    source_pitch_of_zero: "{1, 12, 10, 0, 10, 16" => "{1, 12, 10, 0, 0, 16",
        "bad-parameter", "srcDValue is 0", "{1, 12, 10";
    load_before_the_copy_has_ended: "order<HardEvent::MTE2_MTE1>();  // all" => "//",
        "missing-sync", "MTE2_MTE1", "LoadData(a, x_l1";
    product_before_its_operands: "order<HardEvent::MTE1_M>();  // the first" => "//",
        "missing-sync", "on MTE1_M ", "a, b, table";
    small_products_without_a_barrier: "PipeBarrier<PIPE_M>();" => "",
        "missing-sync", "PipeBarrier<PIPE_M>", "{12, 16, 16, 0";
    fixpipe_before_the_product: "order<HardEvent::M_FIX>();  // the first" => "//",
        "missing-sync", "M_FIX", "Fixpipe(global(y)";
    load_before_fixpipe_has_ended: "order<HardEvent::FIX_MTE1>();" => "", "missing-sync", "FIX_MTE1", "0});  // y";
    rows_that_no_copy_filled: "{1, 12, 10, 0, 10, 16" => "{1, 11, 10, 0, 10, 16",
        "uninitialised", "nothing has written", "Fixpipe(global(y)";
    depth_that_no_load_filled: "{12, 16, 8, 0" => "{12, 16, 17, 0", "out-of-bounds", "B of Mmad", "{12, 16, 17";
    sums_beyond_the_product: "{12, 16, 8, 0" => "{12, 15, 8, 0", "uninitialised", "beyond the m or n", "a, b, table";
    sums_that_nothing_started: "a, b, table, " => "a, b, ", "uninitialised", "nothing has written", "Fixpipe(global(y)";
    product_too_long: "{12, 16, 8, 0" => "{12, 16, 4096, 0", "bad-parameter", "k is 4096", "4096, 0";
    bias_of_a_type_that_dav_2201_lacks: "DataCopy(table, bias_l1,"
        => "DataCopy(table, bias_l1.ReinterpretCast<bfloat16_t>(),",
        "unsupported", "bias table", "DataCopy(table";
    cast_that_was_not_asked_for: "F322F16" => "NoQuant", "bad-parameter", "quantPre does not lead", "CFG_NZ";
    scales_that_the_mode_ignores: "VQF322B8_PRE" => "QF322B8_PRE",
        "bad-parameter", "tensor of scales", "Fixpipe(global(z)";
    scale_that_is_infinite: "0x3d800000" => "0x7f800000", "bad-parameter", "normal number", "Fixpipe(global(z)";
    result_rows_that_overlap: "V220{16, 12, 16, 16, false}" => "V220{16, 12, 16, 8, false}",
        "overlap", "only 8 apart", "16, 8, false}";
    part_of_a_fractal_in_nz: "V220{16, 12, 16, 16, false, F" => "V220{8, 12, 16, 16, false, F",
        "bad-parameter", "multiple of 16", "CFG_NZ";
    rows_to_l1_on_dav_2201: "CFG_NZ" => "CFG_ROW_MAJOR", "unsupported", "any layout but Nz", "CFG_ROW_MAJOR";
    sums_never_handed_over: "16, 3, false, true" => "16, 2, false, true",
        "unmatched-sync", "Fixpipe would hang", "Fixpipe(global(z)";
    sums_never_handed_back: "0, 1, 0, 0, 3}" => "0, 1, 0, 0, 2}",
        "unmatched-sync", "unit flag of byte 0", "16, 3, false, true";
    floats_transposed_one_fractal_at_a_time: "l1[TILE / 2], LoadData2DParams{0, 1, 1, 0, 0, false"
        => "l1, LoadData2DParams{0, 1, 1, 0, 0, true",
        "unsupported", "only 16-bit types", "0, 0, true, 0";
    queue_that_is_not_awaited: "in_l1.EnQue(l1), in_l1.DeQue<half>();" => "",
        "missing-sync", "MTE2_MTE1", "LoadData(a, l1, window)";
    two_cube_cores_write_one_byte: "SetAtomicAdd<float>();" => "",
        "core-race", "block 1 writes", "DataCopyCO12DstParams";
    copy_from_l0c_without_its_setter: "SetFixpipeNz2ndFlag(1, 0, 0);" => "",
        "uninitialised", "SetFixpipeNz2ndFlag", "DataCopyCO12DstParams";
}

planted! { "chain.asc" on Dav3510;
    odd_length_of_a_bias: "? 1 : 2" => "? 1 : 1", "bad-parameter", "an even one", "DataCopy(table";
    gap_that_dav_3510_ignores: "{0, 9, 1, 0, 0" => "{0, 9, 1, 0, 1", "unsupported", "does not heed", "{0, 9, 1";
    unfolding_without_a_pitch: "SetLoadDataRepeat({0, 1, 0, 1})" => "(void)0",
        "uninitialised", "dstStride", "LoadData(a, l1, window)";
}

planted! { "products.asc" on Dav2201;
    one_row_left_in_fractals: "{1, 1, depth, 0, K, 1, 1, 0}" => "{1, 1, depth, 0, K, 16, 1, 0}",
        "uninitialised", "nothing has written", "Fixpipe(";
    l1_refilled_while_it_is_read: "order<HardEvent::MTE1_MTE2>();" => "", "missing-sync", "MTE1_MTE2", "";
    l0_refilled_while_it_is_read: "order<HardEvent::M_MTE1>();" => "", "missing-sync", "M_MTE1", "";
}

planted! { "products.asc" on Dav3510;
    half_of_a_square_transposed: "fractals() * 16 / WIDTH" => "pieces(lines, WIDTH)",
        "bad-parameter", "an even kStep", "LoadData2DParamsV2";
}

planted! { "mixed.asc" on Dav2201;
    reserved_end_of_l1: "B1, 512" => "B1, 523776", "out-of-bounds", "may use only 524032", "B1, 523776";
    product_read_before_it_is_stored: "<2, PIPE_FIX>(PRODUCT_READY)" => "<2, PIPE_M>(PRODUCT_READY)",
        "core-race", "a write by PIPE_FIX of the Cube core", "DataCopy(result";
    operand_read_before_it_is_stored: "<2, PIPE_MTE3>(OPERAND_READY)" => "<2, PIPE_V>(OPERAND_READY)",
        "core-race", "a write by PIPE_MTE3 of vector core 0", "DataCopy(a_l1";
    slot_refilled_while_it_is_read: "<2, PIPE_MTE2>(PRODUCT_TAKEN)" => "<2, PIPE_V>(PRODUCT_TAKEN)",
        "core-race", "a read by PIPE_MTE2 of vector core 0", "Fixpipe(";
    flag_from_one_vector_core_only: "CrossCoreSetFlag<2, PIPE_MTE3>"
        => "if (GetSubBlockIdx()) CrossCoreSetFlag<2, PIPE_MTE3>",
        "unmatched-sync", "not every vector core", "CrossCoreWaitFlag<2, PIPE_MTE2>(OPERAND_READY)";
    cross_core_flag_left_set: "if (step < TILES) CrossCoreSetFlag" => "CrossCoreSetFlag",
        "unmatched-sync", "cross-core flag 2 set", "";
    cross_core_flag_set_too_often: "DataCopy(b_l1, weights, TILE);"
        => "for (int i = 0; i < 16; i++) CrossCoreSetFlag<2, PIPE_M>(5);",
        "unmatched-sync", "counts only to 15", "i < 16; i++) Cross";
    cross_core_flag_beyond_its_ids: "{ OPERAND_READY," => "{ OPERAND_READY = 16,", "bad-parameter", "flagId is 16", "";
    cross_core_flag_from_the_scalar_unit: "<2, PIPE_MTE3>" => "<2, PIPE_S>",
        "bad-parameter", "only mode 4", "<2, PIPE_S>";
    cross_core_flag_without_vector_cores: "__mix__(1, 2)" => "__cube__",
        "wrong-context", "__mix__(1, 2)", "PIPE_MTE2>(OPERAND_READY)";
    mode_4_on_dav_2201: "<2, PIPE_MTE3>" => "<4, PIPE_MTE3>", "unsupported", "mode 4", "<4, PIPE_MTE3>";
    cube_call_on_a_vector_core: "if ASCEND_IS_AIC" => "if ASCEND_IS_AIV",
        "wrong-context", "on a vector core", "DataCopy(b_l1";
    vector_call_on_the_cube_core: "order<HardEvent::M_MTE1>();" => "order<HardEvent::MTE2_V>();",
        "wrong-context", "has no PIPE_V", "";
}

planted! { "mixed.asc" on Dav3510;
    wait_that_holds_up_another_pipe: "<2, PIPE_MTE2>(PRODUCT_READY)" => "<2, PIPE_V>(PRODUCT_READY)",
        "core-race", "PIPE_MTE2 of vector core 0 reads", "DataCopy(result";
}

planted! { "direct.asc" on Dav3510;
    second_vector_core_not_awaited: "CrossCoreWaitFlag<4, PIPE_MTE1>(16)" => "CrossCoreWaitFlag<4, PIPE_M>(16)",
        "core-race", "byte 256 of L1", "LoadData(a, a_l1";
    ub_read_while_fixpipe_fills_it: "<4, PIPE_V>(1)" => "<4, PIPE_MTE2>(1)", "core-race", "byte 512 of UB", "Muls(own";
    odd_rows_for_two_vector_cores: "halves{16, 16" => "halves{16, 15", "bad-parameter", "even mSize", "TO_UB>(own";
    relu_for_two_vector_cores: "halves.dualDstCtl = 1" => "halves.reluEn = halves.dualDstCtl = 1",
        "bad-parameter", "cannot cast", "TO_UB>(own";
    short_rows_to_ub: "halves{16, 16" => "halves{12, 16", "misaligned", "lines of 48 bytes", "TO_UB>(own";
    barrier_that_the_cube_core_misses: "SyncAll<false>();  // on" => "//", "unmatched-sync", "some cores end", "";
}
