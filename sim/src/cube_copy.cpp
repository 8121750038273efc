// Copies to and from L1, and on to the tables of biases and scales.
#include "ascsim/cube.h"
#include "lanes.h"
#include "transfer.h"

namespace ascsim {
namespace {

void check_matrices(const Matrices &matrices) {
    require_range("ndNum", matrices.count, 0, 4095);
    require_range("nValue", matrices.rows, 0, 16384);
    if (matrices.is_column_major) require_3510("Dn2NzParams");
    require_range("dValue", matrices.columns, 0, matrices.is_column_major ? (1 << 21) - 1 : UINT16_MAX);
    // dav-3510's instruction takes these pitches as 40-bit counts of bytes.
    const int64_t most_pitch = device.is_3510() ? ((int64_t{1} << 40) - 1) / matrices.element_bytes : UINT16_MAX;
    require_range("srcNdMatrixStride", matrices.source_matrix_pitch, 0, most_pitch);
    require_range("srcDValue", matrices.source_pitch, 1, most_pitch);
    require_range("dstNzC0Stride", matrices.target_column_pitch, 1, 16384);
    require_range("dstNzNStride", matrices.target_row_pitch, 1, 16384);
    if (matrices.count == 1) return;
    require_range("dstNzMatrixStride", matrices.target_matrix_pitch, 0, UINT16_MAX);
    if (matrices.target_matrix_pitch * matrices.element_bytes % BLOCK) {
        fail(Fault::Misaligned, "dstNzMatrixStride is %ld elements, which is no whole number of blocks",
             matrices.target_matrix_pitch);
    }
}

// Reads a matrix into rows of `pitch` bytes.
void read_matrix(Bytes &to, uint32_t pitch, const uint8_t *from, const Matrices &matrices, Transfer &transfer) {
    const uint32_t size = matrices.element_bytes;
    const int64_t lines = matrices.is_column_major ? matrices.columns : matrices.rows;
    const int64_t length = matrices.is_column_major ? matrices.rows : matrices.columns;
    static Bytes column;
    column.resize(length * size);
    for (int64_t line = 0; line < lines; line++) {
        const GmRange source =
            gm_locate(from + line * matrices.source_pitch * size, length * size, "the source of a copy");
        transfer.add(source);
        if (!cube_moves_data()) continue;
        gm_track(source, GmUse::Read);
        if (!matrices.is_column_major) {
            load_bytes(&to.data[line * pitch], &to.poison[line * pitch], source);
            continue;
        }
        load_bytes(column.data.data(), column.poison.data(), source);
        copy_lanes(&to.data[line * size], pitch, column.data.data(), size, size, length);
        copy_lanes(&to.poison[line * size], pitch, column.poison.data(), size, size, length);
    }
}

// L1 to the bias table, which holds 32-bit values, or to Fixpipe's buffer.
void copy_to_table(const LocalView &to, const LocalView &from, const LocalRows &rows) {
    require_cube_core("a copy from L1");
    const bool is_bias = to.memory == Hardware::BIAS;
    const bool widens = rows.to_type != rows.from_type;
    if (is_bias) {
        require_type("the bias table", rows.to_type, types(I32, F32));
        const TypeSet narrow = rows.to_type != F32 ? 0 : device.is_3510() ? types(F16, BF16) : types(F16);
        require_type("a copy to this bias table", rows.from_type, types(rows.to_type) | narrow);
        if (device.is_3510() && rows.length % 2) {
            fail(Fault::BadParameter, "blockLen is %ld; a copy to the bias table needs an even one", rows.length);
        }
    } else {
        require_type("a copy to Fixpipe's buffer", rows.to_type, types(U64));
    }
    CubeMemory &l1 = cube_memory(Hardware::L1), &table = cube_memory(to.memory);
    const uint32_t unit = copy_unit(to.memory);
    const uint64_t bytes = rows.length * unit, target_bytes = widens ? 2 * bytes : bytes;
    const uint64_t source_pitch = bytes + rows.from_gap * BLOCK, target_pitch = target_bytes + rows.to_gap * unit;
    const uint32_t source = l1.locate(from, BLOCK, (rows.count - 1) * source_pitch + bytes, "the source of a copy");
    const uint32_t target =
        table.locate(to, is_bias ? 64 : 128, (rows.count - 1) * target_pitch + target_bytes, "the target of a copy");
    const pipe_t pipe = is_bias ? PIPE_MTE1 : PIPE_FIX;
    core->now = core->pipes.issue(pipe);
    for (int64_t row = 0; cube_moves_data() && row < rows.count; row++) {
        const uint32_t read = source + row * source_pitch, written = target + row * target_pitch;
        l1.track_read(read, bytes);
        if (!widens) {
            table.write(written, &l1.data[read], &l1.poison[read], bytes);
            continue;
        }
        table.track_write(written, target_bytes);
        convert(F32, rows.from_type, RoundMode::CAST_NONE, false, bytes / 2, &table.data[written], &l1.data[read]);
        for (uint32_t i = 0; i < target_bytes; i++) table.poison[written + i] = l1.poison[read + i / 2];
    }
    const float busy = larger<float>(costs.l0_issue, rows.count * bytes / costs.table_bytes_per_cycle);
    core->pipes.retire({Instruction::Work, pipe, 0, is_bias ? "load bias" : "load scales", 0, busy, costs.l0_latency});
}

void copy_ub_to_l1(const LocalView &to, const LocalView &from, const LocalRows &rows) {
    require_3510("direct copy from UB to L1");
    if (launch.kind.vector_cores != 2) fail(Fault::WrongContext, "a direct copy from UB to L1 needs __mix__(1, 2)");
    Ub &ub = core->ub;
    CubeMemory &l1 = cube_memory(Hardware::L1);
    const uint64_t bytes = rows.length * BLOCK;
    const uint64_t source_pitch = bytes + rows.from_gap * BLOCK, target_pitch = bytes + rows.to_gap * BLOCK;
    ub.require_aligned(from.address, BLOCK, "the source of a copy");
    const uint32_t source =
        ub.locate(from.address, (rows.count - 1) * source_pitch + bytes, from.end, "the source of a copy");
    const uint32_t target = l1.locate(to, BLOCK, (rows.count - 1) * target_pitch + bytes, "the target of a copy");
    core->now = core->pipes.issue(PIPE_MTE3);
    for (int64_t row = 0; cube_moves_data() && row < rows.count; row++) {
        const uint32_t read = source + row * source_pitch;
        ub.track(read, bytes, false);
        l1.write(target + row * target_pitch, ub.data + read, &ub.poison[read], bytes);
    }
    const float busy =
        larger<float>(costs.dma_issue, rows.count * larger<float>(1, bytes / costs.store_bytes_per_cycle));
    core->pipes.retire({Instruction::Work, PIPE_MTE3, 0, "copy to L1", 0, busy, costs.l0_latency});
}

}  // namespace

uint32_t copy_unit(Hardware target) {
    if (target == Hardware::FIXBUF) return 4 * BLOCK;
    return target == Hardware::BIAS && !device.is_3510() ? 2 * BLOCK : BLOCK;
}

void copy_to_fractals(const LocalView &to, const GmView &from, const Matrices &matrices) {
    require_cube_core("a copy with Nd2NzParams");
    if (!matrices.count || !matrices.rows || !matrices.columns) return;
    check_matrices(matrices);
    const uint32_t size = matrices.element_bytes;
    const uint32_t bytes = matrices.columns * size, padded = round_up(bytes, BLOCK);
    const uint64_t matrix_pitch = matrices.target_matrix_pitch * size;
    const uint64_t row_pitch = matrices.target_row_pitch * BLOCK, column_pitch = matrices.target_column_pitch * BLOCK;
    const uint64_t span = (matrices.count - 1) * matrix_pitch + (matrices.rows - 1) * row_pitch +
                          (padded / BLOCK - 1) * column_pitch + BLOCK;
    CubeMemory &l1 = cube_memory(Hardware::L1);
    const uint32_t start = l1.locate(to, BLOCK, span, "the target of a copy");

    Transfer transfer(PIPE_MTE2, from.reads_bypass_l2);
    // A row's last block is filled with zeros. The rows that complete a fractal keep what they held.
    Bytes rows;
    if (cube_moves_data()) rows.resize(matrices.rows * padded);
    for (int64_t matrix = 0; matrix < matrices.count; matrix++) {
        read_matrix(rows, padded, from.address + matrix * matrices.source_matrix_pitch * size, matrices, transfer);
        for (uint32_t at = 0; cube_moves_data() && at < padded; at += BLOCK) {
            uint32_t target = start + matrix * matrix_pitch + at / BLOCK * column_pitch;
            for (int64_t row = 0; row < matrices.rows; row++, target += row_pitch) {
                l1.track_write(target, BLOCK);
                memcpy(&l1.data[target], &rows.data[row * padded + at], BLOCK);
                memcpy(&l1.poison[target], &rows.poison[row * padded + at], BLOCK);
            }
        }
    }
    transfer.finish("copy to fractals");
}

void copy_rows_to_l1(const LocalView &to, const GmView &from, const Rows &rows, const Padding &padding) {
    require_cube_core("a copy to L1");
    if (rows.compact) fail(Fault::Unsupported, "the simulator has no PaddingMode::Compact for L1");
    const uint32_t size = rows.element_bytes, left = padding.left * size;
    const uint64_t span = round_up(left + rows.bytes + padding.right * size, BLOCK), pitch = span + rows.ub_gap * BLOCK;
    const bool pads = span != uint64_t(rows.bytes);
    if (pads) require_3510("DataCopyPad to L1");
    CubeMemory &l1 = cube_memory(Hardware::L1);
    const uint32_t start = l1.locate(to, BLOCK, (rows.count - 1) * pitch + span, "the target of a copy");
    Transfer transfer(PIPE_MTE2, from.reads_bypass_l2);
    const Origin filler = pads && !padding.value ? origin_here("it is the filler that a copy adds to a row") : DEFINED;
    for (int64_t row = 0; row < rows.count; row++) {
        const GmRange source =
            gm_locate(from.address + row * (rows.bytes + rows.gm_gap), rows.bytes, "the source of a copy");
        transfer.add(source);
        if (!cube_moves_data()) continue;
        const uint32_t target = start + row * pitch;
        gm_track(source, GmUse::Read);
        l1.track_write(target, span);
        memset(&l1.poison[target], filler, span);
        if (pads && padding.value) copy_lanes(&l1.data[target], size, padding.value, 0, size, span / size);
        load_bytes(&l1.data[target + left], &l1.poison[target + left], source);
    }
    transfer.finish("copy in");
}

void copy_rows_from_l1(const GmView &to, const LocalView &from, const Rows &rows) {
    require_cube_core("a copy from L1");
    if (device.is_3510() || rows.bytes % BLOCK) {
        fail(Fault::Unsupported, "only dav-2201 copies from L1 to global memory, and only whole blocks");
    }
    CubeMemory &l1 = cube_memory(Hardware::L1);
    const uint64_t pitch = rows.bytes + rows.ub_gap * BLOCK;
    const uint32_t start = l1.locate(from, BLOCK, (rows.count - 1) * pitch + rows.bytes, "the source of a copy");
    Transfer transfer(PIPE_MTE3, to.writes_bypass_l2);
    for (int64_t row = 0; row < rows.count; row++) {
        const GmRange target =
            gm_locate(to.address + row * (rows.bytes + rows.gm_gap), rows.bytes, "the target of a copy");
        transfer.add(target);
        if (!cube_moves_data()) continue;
        const uint32_t source = start + row * pitch;
        l1.track_read(source, rows.bytes);
        store_bytes(target, &l1.data[source], &l1.poison[source]);
    }
    transfer.finish("copy out");
}

void copy_cube_rows(const LocalView &to, const LocalView &from, const LocalRows &rows) {
    if (!rows.count || !rows.length) return;
    if (to.memory >= Hardware::BIAS) return copy_to_table(to, from, rows);
    if (from.memory == Hardware::UB) return copy_ub_to_l1(to, from, rows);
    fail(Fault::Unsupported,
         "the simulator's DataCopy takes L1 only to the bias table or Fixpipe's buffer; see LoadData and Fixpipe");
}

void fill_cube_memory(const LocalView &to, int64_t repeats, int64_t blocks, int64_t gap, Type type, const void *value) {
    require_cube_core("Fill");
    require_type("Fill", type, types(I16, U16, F16, BF16, I32, U32, F32));
    require_range("repeatTimes", repeats, 0, INT16_MAX);
    require_range("blockNum", blocks, 0, INT16_MAX);
    require_range("dstGap", gap, 0, INT16_MAX);
    if (!repeats || !blocks) return;
    const bool in_l0 = (to.memory == Hardware::L0A || to.memory == Hardware::L0B) && !device.is_3510();
    CubeMemory &memory = cube_memory(in_l0 ? to.memory : Hardware::L1);
    const uint32_t unit = in_l0 ? FRACTAL : BLOCK;
    const uint64_t bytes = blocks * unit, pitch = bytes + gap * unit;
    const uint32_t start = memory.locate(to, unit, (repeats - 1) * pitch + bytes, "the target of Fill");
    const pipe_t pipe = in_l0 ? PIPE_MTE1 : PIPE_MTE2;
    core->now = core->pipes.issue(pipe);
    for (int64_t repeat = 0; cube_moves_data() && repeat < repeats; repeat++) {
        const uint32_t target = start + repeat * pitch;
        memory.track_write(target, bytes);
        copy_lanes(&memory.data[target], size_of(type), value, 0, size_of(type), bytes / size_of(type));
        memset(&memory.poison[target], DEFINED, bytes);
    }
    const float busy = larger<float>(costs.l0_issue, repeats * bytes / costs.l0a_bytes_per_cycle);
    core->pipes.retire({Instruction::Work, pipe, 0, "Fill", 0, busy, costs.l0_latency});
}

}  // namespace ascsim
