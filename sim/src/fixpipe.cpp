// Fixpipe: reads a matrix of sums from L0C, and lays it out in global memory, L1 or UB.
#include "ascsim/fixpipe.h"

#include "lanes.h"
#include "quantise.h"
#include "transfer.h"

namespace ascsim {
namespace {

using AscendC::CO2Layout;

constexpr uint32_t SPLITS_ROWS = 1;

// The part of a matrix that goes to one target.
struct Window {
    int64_t first_row, rows, first_column, columns;
};

// The columns of each fractal of an Nz result.
int64_t nz_width(const Results &results) {
    return results.splits_channels ? 8 : size_of(results.to_type) == 1 ? 32 : 16;
}

void check_results(const Results &results, Hardware target) {
    const CO2Layout layout = results.config.format;
    if (results.needs_3510) require_3510("FixpipeParamsArch3510");
    check_quantisation(results);
    require_range("nSize", results.columns, 0, 4095);
    if (layout == CO2Layout::ROW_MAJOR && !device.is_3510()) require_range("mSize", results.rows, 0, 8192);
    if (results.count > 1 && !device.is_3510()) require_range("srcNdStride", results.source_matrix_pitch / 16, 0, 512);
    require_range("dstStride", results.target_pitch, 1, INT64_MAX);
    require_range("srcNzC0Stride", results.source_row_pitch, 1, results.unit_flag ? 1 : UINT16_MAX);
    if (results.splits_channels &&
        (target != Hardware::GM || layout != CO2Layout::NZ || results.to_type != F32 || results.unit_flag)) {
        fail(Fault::BadParameter, "isChannelSplit is only for Nz floats in global memory, without unitFlag");
    }
    // The pages ask for whole fractals in every layout, but the vendor's own kernels store rows of any length.
    const int64_t width = smaller<int64_t>(nz_width(results), FRACTAL_ROWS);
    if (layout == CO2Layout::NZ && results.columns % width) {
        fail(Fault::BadParameter, "nSize is %ld; an Nz result needs a multiple of %ld", results.columns, width);
    }
    if (layout == CO2Layout::NZ) return;
    const int64_t line = layout == CO2Layout::ROW_MAJOR ? results.columns : results.rows;
    const uint32_t size = size_of(results.to_type);
    if (target == Hardware::GM) return;
    require_3510("Fixpipe to L1 in any layout but Nz");
    if (line * size % BLOCK || results.target_pitch * size % BLOCK) {
        fail(Fault::Misaligned,
             "lines of %ld bytes at a pitch of %ld are no whole blocks, as Fixpipe needs in L1 and UB", line * size,
             results.target_pitch * size);
    }
}

// One instruction.
class ResultMove {
public:
    // `core->now` is its stamp.
    ResultMove(const LocalView &from, const LocalView *scales, const Results &results)
        : results_(results), size_(size_of(results.to_type)), l0c_(cube_memory(Hardware::L0C)) {
        const int64_t last_row = (results.count - 1) * results.source_matrix_pitch +
                                 (panels() - 1) * results.source_pitch + (results.rows - 1) * results.source_row_pitch;
        start_ = l0c_.locate(from, SUM_ROW, (last_row + 1) * SUM_ROW, "the source of Fixpipe");
        read_scales(scales);
        for (int64_t matrix = 0; matrix < results.count; matrix++) {
            for (int64_t panel = 0; panel < panels(); panel++) {
                const uint32_t whole_fractals = round_up(results.rows, FRACTAL_ROWS) * SUM_ROW;
                core->group.cube->units.await(source(matrix, 0, panel), whole_fractals, results.unit_flag);
            }
        }
    }

    // Fills `tile_` with a matrix, row-major, in the target's type.
    void read(int64_t matrix) {
        tile_.resize(results_.rows * results_.columns * size_);
        // An estimate's results are defined zeros, which is what `tile_` starts as.
        if (!cube_moves_data()) return;
        Bytes sums;
        sums.resize(panels() * SUM_ROW);
        for (int64_t row = 0; row < results_.rows; row++) {
            for (int64_t panel = 0; panel < panels(); panel++) {
                const uint32_t at = source(matrix, row, panel);
                l0c_.track_read(at, SUM_ROW);
                memcpy(&sums.data[panel * SUM_ROW], &l0c_.data[at], SUM_ROW);
                memcpy(&sums.poison[panel * SUM_ROW], &l0c_.poison[at], SUM_ROW);
            }
            const size_t first = row * results_.columns * size_;
            quantise(&tile_.data[first], sums.data.data(), scales_.data(), results_);
            memset(&tile_.poison[first], DEFINED, results_.columns * size_);
            if (!first_poison(sums.poison.data(), results_.columns * 4) && !has_undefined_scale_) continue;
            for (int64_t i = 0; i < results_.columns; i++) {
                const Origin origin = sums.poison[4 * i] ? sums.poison[4 * i] : scale_origins_[i];
                memset(&tile_.poison[first + i * size_], origin, size_);
            }
        }
    }

    // Calls `write(offset in the target, data, poison, bytes)` for each stretch that is contiguous there.
    template <class Write> void lay_out(int64_t matrix, const Window &window, Write write) {
        const CO2Layout layout = results_.config.format;
        const int64_t height = layout == CO2Layout::ROW_MAJOR ? 1 : window.rows;
        const int64_t width = layout == CO2Layout::ROW_MAJOR ? window.columns
                              : layout == CO2Layout::NZ      ? nz_width(results_)
                                                             : 1;
        const bool is_one_stretch = height == window.rows && width >= window.columns;
        if (!is_one_stretch && results_.target_pitch < height * width) {
            fail(Fault::Overlap, "Fixpipe writes stretches of %ld elements that start only %ld apart", height * width,
                 results_.target_pitch);
        }
        int64_t target = matrix * results_.target_matrix_pitch;
        for (int64_t row = 0; row < window.rows; row += height) {
            for (int64_t column = 0; column < window.columns; column += width, target += results_.target_pitch) {
                const size_t first =
                    ((window.first_row + row) * results_.columns + window.first_column + column) * size_;
                const size_t bytes = smaller(width, window.columns - column) * size_;
                stretch_.resize(height * bytes);
                for (int64_t i = 0; cube_moves_data() && i < height; i++) {
                    memcpy(&stretch_.data[i * bytes], &tile_.data[first + i * results_.columns * size_], bytes);
                    memcpy(&stretch_.poison[i * bytes], &tile_.poison[first + i * results_.columns * size_], bytes);
                }
                write(target * size_, stretch_.data.data(), stretch_.poison.data(), height * bytes);
            }
        }
    }

    // At the vendor's rates: 64 sums in a cycle, or 32 that stay 32 bits wide, and a quarter of that from scattered
    // rows.
    float least_cycles() const {
        const float per_cycle = (size_ == 4 ? 32 : 64) / (results_.source_row_pitch > 1 ? 4 : 1);
        return results_.count * results_.rows * panels() * FRACTAL_ROWS / per_cycle;
    }

private:
    int64_t panels() const { return round_up(results_.columns, FRACTAL_ROWS) / FRACTAL_ROWS; }
    uint32_t source(int64_t matrix, int64_t row, int64_t panel) const {
        return start_ + SUM_ROW * (matrix * results_.source_matrix_pitch + panel * results_.source_pitch +
                                   row * results_.source_row_pitch);
    }

    void read_scales(const LocalView *view) {
        scales_.assign(results_.columns, results_.scale);
        scale_origins_.assign(results_.columns, DEFINED);
        if (scales_each_column(results_.mode) != (view != nullptr)) {
            fail(Fault::BadParameter, "Fixpipe takes a tensor of scales if quantPre starts with V, and only then");
        }
        if (!view) return results_.mode >= DEQF16 ? check_scale(results_.scale) : void();
        CubeMemory &memory = cube_memory(results_.scales_memory);
        const uint32_t bytes = results_.columns * sizeof(uint64_t);
        const uint32_t start = memory.locate(*view, BLOCK, bytes, "the scales of Fixpipe");
        if (!cube_moves_data()) return;
        memory.track_read(start, bytes);
        memcpy(scales_.data(), &memory.data[start], bytes);
        for (int64_t i = 0; i < results_.columns; i++) {
            scale_origins_[i] = first_poison(&memory.poison[start + i * sizeof(uint64_t)], sizeof(uint64_t));
            if (scale_origins_[i]) has_undefined_scale_ = true;
            else check_scale(scales_[i]);
        }
    }

    const Results &results_;
    uint32_t size_;
    CubeMemory &l0c_;
    uint32_t start_;
    std::vector<uint64_t> scales_;
    std::vector<Origin> scale_origins_;
    bool has_undefined_scale_ = false;
    // Kept from call to call, to spare the allocations.
    static inline Bytes tile_, stretch_;
};

// False if the call moves nothing.
bool begin_fixpipe(const Results &results, Hardware target) {
    require_cube_core("Fixpipe");
    if (!results.count || !results.rows || !results.columns) return false;
    check_results(results, target);
    return true;
}

void write_l1(ResultMove &move, int64_t matrix, const LocalView &to, const Results &results) {
    if (results.to_type == F32 && !device.is_3510())
        fail(Fault::Unsupported, "dav-2201 has no Fixpipe of floats to L1");
    CubeMemory &l1 = cube_memory(Hardware::L1);
    const uint32_t start = l1.start_of(to, BLOCK, "the target of Fixpipe");
    move.lay_out(matrix, {0, results.rows, 0, results.columns},
                 [&](int64_t offset, auto *data, auto *poison, size_t bytes) {
                     l1.require_within(to, start + offset, bytes, "the target of Fixpipe");
                     if (cube_moves_data()) l1.write(start + offset, data, poison, bytes);
                 });
}

// The view is the Cube core's picture of a UB; the same addresses are written in a vector core's.
void write_ub(ResultMove &move, int64_t matrix, const LocalView &to, uint32_t sub_block, const Window &window) {
    if (sub_block >= launch.kind.vector_cores)
        fail(Fault::WrongContext, "Fixpipe writes to vector core %u, which this kernel lacks", sub_block);
    Ub &ub = core->group.cores[sub_block]->ub;
    const uint8_t *address = ub.data + (to.address - core->ub.data), *end = ub.data + (to.end - core->ub.data);
    ub.require_aligned(address, BLOCK, "the target of Fixpipe");
    move.lay_out(matrix, window, [&](int64_t offset, auto *data, auto *poison, size_t bytes) {
        const uint32_t start = ub.locate(address + offset, bytes, end, "the target of Fixpipe");
        if (cube_moves_data()) ub.track(start, bytes, true);
        memcpy(ub.data + start, data, bytes);
        memcpy(&ub.poison[start], poison, bytes);
    });
}

void write_both_ubs(ResultMove &move, int64_t matrix, const LocalView &to, const Results &results) {
    require_range("dualDstCtl", results.dual_mode, 0, 2);
    if (results.mode != NoQuant || results.relu || results.config.format == CO2Layout::COLUMN_MAJOR) {
        fail(Fault::BadParameter, "with dualDstCtl, Fixpipe cannot cast, scale, apply ReLU or transpose");
    }
    const bool by_rows = results.dual_mode == SPLITS_ROWS;
    if (by_rows ? results.rows % 2 : results.columns % 32) {
        fail(Fault::BadParameter, "this dualDstCtl needs %s",
             by_rows ? "an even mSize" : "an nSize that is a multiple of 32");
    }
    const int64_t rows = by_rows ? results.rows / 2 : results.rows,
                  columns = by_rows ? results.columns : results.columns / 2;
    write_ub(move, matrix, to, 0, {0, rows, 0, columns});
    write_ub(move, matrix, to, 1, {results.rows - rows, rows, results.columns - columns, columns});
}

}  // namespace

void move_results(const GmView &to, const LocalView &from, const LocalView *scales, const Results &results) {
    if (!begin_fixpipe(results, Hardware::GM)) return;
    if (results.config.format != CO2Layout::ROW_MAJOR && uintptr_t(to.address) % BLOCK) {
        fail(Fault::Misaligned, "in this layout the target of Fixpipe must start at a multiple of %u bytes", BLOCK);
    }
    Transfer transfer(PIPE_FIX, to.writes_bypass_l2);
    ResultMove move(from, scales, results);
    for (int64_t matrix = 0; matrix < results.count; matrix++) {
        move.read(matrix);
        move.lay_out(matrix, {0, results.rows, 0, results.columns},
                     [&](int64_t offset, auto *data, auto *poison, size_t bytes) {
                         const GmRange target = gm_locate(to.address + offset, bytes, "the target of Fixpipe");
                         if (cube_moves_data()) store_bytes(target, data, poison);
                         transfer.add(target);
                     });
    }
    transfer.finish("Fixpipe", move.least_cycles());
    core->group.cube->units.hand_over(results.unit_flag);
}

void move_results(const LocalView &to, const LocalView &from, const LocalView *scales, const Results &results) {
    const bool to_ub = to.memory == Hardware::UB;
    if (to_ub) require_3510("Fixpipe to UB");
    if (!begin_fixpipe(results, to.memory)) return;
    if (to_ub != results.config.isToUB)
        fail(Fault::BadParameter, "isToUB must tell whether the target of Fixpipe is in UB");
    core->now = core->pipes.issue(PIPE_FIX);
    ResultMove move(from, scales, results);
    const bool is_dual = to_ub && results.dual_mode;
    for (int64_t matrix = 0; matrix < results.count; matrix++) {
        move.read(matrix);
        if (is_dual) write_both_ubs(move, matrix, to, results);
        else if (to_ub) write_ub(move, matrix, to, results.sub_block, {0, results.rows, 0, results.columns});
        else write_l1(move, matrix, to, results);
    }
    const float busy = larger(costs.l0_issue, move.least_cycles() / (is_dual ? 2 : 1));
    core->pipes.retire({Instruction::Work, PIPE_FIX, 0, "Fixpipe", 0, busy, costs.l0_latency});
    core->group.cube->units.hand_over(results.unit_flag);
}

}  // namespace ascsim
