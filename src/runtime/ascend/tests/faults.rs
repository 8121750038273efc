//! Each fault that the simulator promises to catch, planted in a kernel that passes without it.

use super::{Executable, source};
use crate::target::ascend::Arch;

/// A change to a good program, the fault that it must cause, and a piece of the line that must be blamed.
pub(super) struct Plant {
    pub good: &'static str,
    pub bad: &'static str,
    pub fault: &'static str,
    pub words: &'static str,
    pub line: &'static str,
}

pub(super) fn plant(file: &str, arch: Arch, plant: &Plant) {
    let mut kernel = source(file);
    assert!(kernel.text.contains(plant.good), "{file} lacks `{}`", plant.good);
    kernel.text = kernel.text.replace(plant.good, plant.bad);
    let outcome = Executable::build(&kernel, arch).run(&[], &[("ASCFUSE_SIM_LEAKS", "1")]);
    let report = &outcome.stderr;
    assert!(!outcome.succeeded, "the fault went unseen");
    assert!(
        report.starts_with(&format!("simulator fault [{}]", plant.fault)) && report.contains(plant.words),
        "{report}"
    );
    if !plant.line.is_empty() {
        let line = 1 + kernel.text.lines().position(|line| line.contains(plant.line)).unwrap();
        assert!(report.contains(&format!(" at {file}:{line}\n")), "line {line} is not blamed in:\n{report}");
    }
}

macro_rules! planted {
    ($file:literal on $arch:ident; $($name:ident: $good:literal => $bad:literal, $fault:literal, $words:literal, $line:literal;)*) => {$(
        #[test]
        fn $name() {
            plant($file, Arch::$arch, &Plant { good: $good, bad: $bad, fault: $fault, words: $words, line: $line });
        }
    )*};
}
pub(super) use planted;

planted! { "pipeline.asc" on Dav3510;
    tensor_beyond_ub: "4096 + id" => "252000 + id", "ub-overflow", "only 253952 bytes", "y_ub(TPosition";
    misaligned_tensor: "4096 + id" => "4100 + id", "misaligned", "byte 4100", "y_ub(TPosition";
    misaligned_register_load: "x + i * 64" => "x + i * 60", "misaligned", "byte 120", "LoadAlign";
    copy_beyond_its_buffer: "x_gm[start]" => "x_gm[start + 1]", "out-of-bounds", "20016 of a 20014-byte", "DataCopyPad(x_ub";
    copy_beyond_its_tensor: "id * 2048, TILE);\n        LocalTensor" => "id * 2048, 512);\n        LocalTensor",
        "out-of-bounds", "tensor ends at 1024", "DataCopyPad(x_ub";
    store_beyond_its_tensor: "y + i * 64" => "y + i * 64 + 16", "out-of-bounds", "a register store", "StoreAlign";
    tail_never_computed: "(count + 63) / 64" => "count / 64 - 1", "uninitialised", "nothing has written", "DataCopyPad(y_gm";
    load_beyond_the_data: "x + i * 64" => "x + i * 64 + 16", "uninitialised", "beyond the end of its tensor", "LoadAlign";
    register_never_written: "Cast<float, half, WIDEN>(wide, narrow, mask);" => "", "uninitialised", "never written", "DataCopyPad(y_gm";
    output_never_written: "y_ub, DataCopyExtParams{1, count * 2" => "y_ub, DataCopyExtParams{1, count * 2 - 2",
        "uninitialised", "the host reads byte 2046", "";
    compute_before_the_load: "SetFlag<HardEvent::MTE2_V>(id), WaitFlag<HardEvent::MTE2_V>(id);" => "",
        "missing-sync", "MTE2_V", "LoadAlign";
    store_before_the_compute: "SetFlag<HardEvent::V_MTE3>(id), WaitFlag<HardEvent::V_MTE3>(id);" => "",
        "missing-sync", "V_MTE3", "DataCopyPad(y_gm";
    buffer_reused_too_early: "VECCALC, id * 2048" => "VECCALC, 0", "missing-sync", "PIPE_MTE2 writes byte 0", "DataCopyPad(x_ub";
    scalar_read_before_the_load: "WaitFlag<HardEvent::MTE3_V>(id);\n        asc" => "x_ub.GetValue(0); asc", "missing-sync", "MTE2_S", "GetValue";
    wait_without_a_set: "SetFlag<HardEvent::MTE2_V>(id), " => "", "unmatched-sync", "would hang", "WaitFlag<HardEvent::MTE2_V>";
    set_without_a_wait: "id++) WaitFlag<HardEvent::V_MTE2>(id), " => "id++) ", "unmatched-sync", "ends with flag V_MTE2", "";
    flag_set_twice: "SetFlag<HardEvent::V_MTE3>(id), " => "SetFlag<HardEvent::V_MTE3>(id), SetFlag<HardEvent::V_MTE3>(id), ",
        "unmatched-sync", "twice", "V_MTE3";
    host_does_not_wait: "session.wait();" => "", "missing-sync", "aclrtSynchronizeStream", "";
    two_cores_write_one_byte: "y_gm[start]" => "y_gm[start - (start > 0)]", "core-race", "block 1 writes byte 2046", "DataCopyPad(y_gm";
    one_core_overwrites_the_input_of_another: "y_gm.SetGlobalBuffer(y)" => "y_gm.SetGlobalBuffer(x + (GetBlockIdx() ? -1 : 0))",
        "core-race", "block 1 writes", "DataCopyPad(y_gm";
    scalar_writes_share_a_line: "int id = 0;\n" => "y_gm.SetValue(GetBlockIdx(), 0); total = 0; int id = 0;\n", "core-race", "64-byte line", "SetValue";
    scalar_write_stays_in_the_cache: "int id = 0;\n" => "x_gm.SetValue(0, 0); PipeBarrier<PIPE_ALL>(); int id = 0;\n",
        "stale-cache", "DataCacheCleanAndInvalid", "DataCopyPad(x_ub";
    too_many_rows: "x_gm[start], DataCopyExtParams{1," => "x_gm[start], DataCopyExtParams{4096,", "bad-parameter", "blockCount is 4096", "DataCopyPad(x_ub";
    reserved_event_id: "V_MTE3>(id)" => "V_MTE3>(6)", "bad-parameter", "event id is 6", "V_MTE3";
    scalar_barrier: "InitSocState();" => "PipeBarrier<PIPE_S>();", "bad-parameter", "PIPE_S", "PipeBarrier";
    host_pointer_as_argument: "(x.device," => "(x.host,", "bad-parameter", "not device memory", "<<<";
    cast_without_its_rounding: "RoundMode::CAST_RINT" => "RoundMode::UNKNOWN", "bad-parameter", "RoundMode", "NARROW>";
    cast_that_does_nothing: "Muls(wide, wide, 2.0f, mask);" => "RegTensor<int8_t> small; Cast<int8_t, float, NARROW>(small, wide, mask);",
        "unsupported", "from float to int8_t", "small";
    type_that_an_operation_lacks: "Muls(wide, wide, 2.0f, mask);" => "RegTensor<bfloat16_t> brain; Exp(brain, brain, mask);",
        "unsupported", "Exp does not take bfloat16_t", "brain";
    block_index_in_a_vector_function: "RegTensor<half> narrow;" => "RegTensor<half> narrow; GetBlockIdx();",
        "wrong-context", "GetBlockIdx", "narrow; Get";
    stores_without_a_barrier: "Adds(wide, wide, 1.0f, mask);" => "RegTensor<half> other = narrow; StoreAlign(y, other, mask);",
        "missing-sync", "LocalMemBar<VEC_STORE, VEC_STORE>", "DIST_PACK_B32";
    load_without_a_barrier: "Adds(wide, wide, 1.0f, mask);" => "RegTensor<float> held = wide; StoreAlign((float *)x, held, mask); LoadAlign(wide, (float *)x); LocalMemBar<MemType::VEC_ALL, MemType::VEC_ALL>();",
        "missing-sync", "LocalMemBar<VEC_STORE, VEC_LOAD>", "held";
    division_by_zero: "int id = 0;\n" => "int id = total / GetBlockIdx();\n", "crash", "division by zero", "total / Get";
    buffer_never_freed: "session.wait();" => "session.wait(); new Buffer<int>(1);", "leak", "1 buffers", "";
}

planted! { "pipeline.asc" on Dav2201;
    register_api_on_dav_2201: "InitSocState();" => "InitSocState();", "unsupported", "dav-2201 has no register", "asc_vf_call";
}

planted! { "threads.asc" on Dav3510;
    thread_reads_beyond_its_buffer: "table[index[first + threadIdx.x]]" => "table[index[first + threadIdx.x] + 32]",
        "out-of-bounds", "block 1, thread 255", "sqrtf";
    thread_reads_what_nothing_wrote: "sqrtf(table[" => "sqrtf(sums[0] + table[", "uninitialised", "nothing has written", "sqrtf";
    threads_without_a_barrier: "staged[THREADS - 1 - threadIdx.x];" => "staged[THREADS - 1 - threadIdx.x]; staged[threadIdx.x] = 0;",
        "thread-race", "asc_syncthreads", "float value";
    threads_store_to_one_place: "staged[threadIdx.x] =" => "staged[threadIdx.x / 2] =", "thread-race", "threads 0 and 1", "sqrtf";
    barrier_that_some_threads_miss: "asc_syncthreads();" => "if (threadIdx.x == 7) return; else asc_syncthreads();",
        "unmatched-sync", "thread 7", "asc_syncthreads";
    ub_that_the_simt_cache_takes: "2, THREADS * sizeof(float)," => "2, 512,", "ub-overflow", "SIMT's cache", "sqrtf";
    too_much_ub_beside_simt: "2, THREADS * sizeof(float)," => "2, 217 << 10,", "ub-overflow", "room for 221184", "asc_vf_call";
    more_threads_than_the_bound: "__launch_bounds__(THREADS)" => "__launch_bounds__(128)", "bad-parameter", "__launch_bounds__", "__ubuf__ float *staged";
    thread_index_outside_simt: "InitSocState();" => "sums += threadIdx.x;", "wrong-context", "threadIdx", "sums +=";
    threads_of_two_cores_write_one_byte: "out[first + threadIdx.x]" => "out[threadIdx.x]", "core-race", "block 1 writes", "out[threadIdx";
}

planted! { "registers.asc" on Dav3510;
    core_state_never_set: "InitSocState();" => "", "uninitialised", "InitSocState", "in(TPosition";
    too_many_unaligned_loads: "Load(a, in + 3);" => "Load(a, in), Load(a, in), Load(a, in), Load(a, in), Load(a, in);",
        "unsupported", "4 registers for unaligned loads", "Load(a";
    gather_beyond_its_window: "Muls(i, lane, 2, all)" => "Muls(i, lane, 3, all)", "out-of-bounds", "an element of a Gather", "Gather(";
    gather_by_an_undefined_index: "Muls(i, lane, 2, all)" => "Div(i, j, lane, all)", "uninitialised", "divided by zero", "Gather(";
    scatter_with_equal_indices: "Arange<int32_t, IndexOrder::DECREASE_ORDER>(i, 0)" => "Duplicate(i, 5)", "overlap", "index 5", "Scatter(";
    unaligned_store_never_finished: "Load(a, in + 3);" => "UnalignRegForStore held; StoreUnAlign(out, a, held, 0);",
        "unmatched-sync", "StoreUnAlignPost", "asc_vf_call";
}

planted! { "copies.asc" on Dav3510;
    nddma_through_a_stale_cache: "NdDmaDci();" => "", "stale-cache", "NdDmaDci", "ub[2 * SLOT]";
    nddma_axes_that_overlap: "{{8, 1}, {1, 8}," => "{{8, 1}, {1, 7},", "overlap", "NDDMA", "ub[2 * SLOT]";
    nddma_axis_that_is_empty: "{2, 16}" => "{2, 0}", "bad-parameter", "loopSize is 0", "ub[3 * SLOT]";
    two_copies_to_one_place: "ub[3 * SLOT], x_gm" => "ub[2 * SLOT], x_gm", "missing-sync", "PipeBarrier<PIPE_MTE2>", "{2, 16}";
    exchange_without_a_barrier: "SyncAll();" => "PipeBarrier<PIPE_ALL>();", "core-race", "block 1", "DataCopy(totals_gm, row";
    barrier_that_a_block_misses: "SyncAll();" => "if (GetBlockIdx() == 1) return; else SyncAll();", "unmatched-sync", "SyncAll would hang", "";
    barrier_in_a_vector_kernel: "__mix__(0, 1)" => "__vector__", "wrong-context", "__mix__", "SyncAll";
    mutex_left_locked: "Mutex::Unlock<PIPE_MTE3>(0);" => "", "unmatched-sync", "mutex locked", "Lock<PIPE_MTE3>";
}

planted! { "copies.asc" on Dav2201;
    packed_rows_on_dav_2201: "InitSocState();" => "InitSocState();", "unsupported", "Compact", "Compact";
}

planted! { "blocks.asc" on Dav2201;
    vector_calls_without_a_barrier: "PipeBarrier<PIPE_V>();  // before the second step" => "", "missing-sync", "PipeBarrier<PIPE_V>", "Cast(halves";
    misaligned_operand: "Muls(spare, in," => "Muls(spare, in[1],", "misaligned", "byte 4 of UB", "Muls(spare";
    operands_that_overlap_in_part: "Muls(spare, in, 0.5f, COUNT)" => "Muls(in, in[8], 0.5f, 64)", "overlap", "in part", "Muls(in";
    repeat_that_reads_an_earlier_one: "Muls(spare, in, 0.5f, COUNT)" => "Muls(in[64], in, 0.5f, 128)", "overlap", "repeat 1", "Muls(in";
    too_many_repeats: "in, in, 16, 15," => "in, in, 16, 256,", "bad-parameter", "repeatTime is 256", "Sub(";
    mask_wider_than_a_repeat: "in, in, 16, 15," => "in, in, 65, 1,", "bad-parameter", "mask is 65", "Sub(";
    comparison_of_part_of_a_repeat: "CMPMODE::GT, FULL" => "CMPMODE::GT, COUNT", "bad-parameter", "multiple of 64", "CMPMODE::GT";
    selection_by_an_undefined_bit: "in, 7.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, COUNT" => "out[8 * FULL], 7.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 251); PipeBarrier<PIPE_V>(",
        "uninitialised", "comparison of undefined values", "DataCopy(y_gm";
    gather_offsets_in_elements: "offsets, -4," => "offsets, -1,", "misaligned", "count bytes", "Gather(";
    type_that_dav_2201_lacks: "Muls(offsets, offsets, -4" => "Div(offsets, offsets, offsets", "unsupported", "Div does not take int32_t on dav-2201", "Div(";
    cast_that_dav_2201_lacks: "Cast(halves, spare" => "Cast(halves.ReinterpretCast<int8_t>(), spare", "unsupported", "does not exist", "Cast(halves";
}

planted! { "crowded.asc" on Dav3510;
    one_live_register_too_many: "HELD = 54" => "HELD = 55", "unsupported", "needs 57 registers", "asc_vf_call";
    far_too_many_live_registers: "HELD = 54" => "HELD = 60", "unsupported", "compile the model again", "asc_vf_call";
    live_registers_inside_a_call: "Mul(term," => "Div<float, &EXACT>(term,", "unsupported", "needs 69 registers", "asc_vf_call";
}

planted! { "corners.asc" on Dav2201;
    call_that_needs_a_tpipe: "TPipe pipe;" => "InitSocState();", "wrong-context", "TPipe", "CreateVecIndex";
    tpipe_that_has_ended: "TPipe pipe;" => "{ TPipe pipe; }", "wrong-context", "compile the model again", "CreateVecIndex";
}

#[test]
fn data_where_select_keeps_its_scratch() {
    let mut kernel = source("corners.asc");
    kernel.text = kernel.text.replace("VECCALC, 512,", "VECCALC, 184 << 10,");
    let outcome = Executable::build(&kernel, Arch::Dav2201).run(&[], &[("ASCFUSE_SIM_DEVICE", "ub_bytes=196608")]);
    assert!(!outcome.succeeded, "the fault went unseen");
    assert!(outcome.stderr.contains("Select used its place in UB as scratch"), "{}", outcome.stderr);
}

planted! { "queues.asc" on Dav3510;
    queue_that_is_bypassed: "inputs.EnQue(in), in = inputs.DeQue<float>();" => "", "missing-sync", "MTE2_V", "Add(out";
    buffer_never_returned: "inputs.FreeTensor(in);" => "", "unmatched-sync", "no free buffer", "AllocTensor";
}
