// LoadData: fractals from L1 to L0A and L0B, transposed if asked.
#include <cstring>

#include "ascsim/cube.h"
#include "core.h"
#include "lanes.h"

namespace ascsim {
namespace {

// The least square of whole fractals: one for 16-bit elements, two above each other for 8-bit ones, and two side by
// side for 32-bit ones. Fractals are counted from the start of their tensor.
struct Square {
    int64_t first, second;
};

template <class T> void transpose_square(uint8_t *const (&to)[2], const uint8_t *const (&from)[2]) {
    constexpr uint32_t WIDTH = BLOCK / sizeof(T), SIDE = larger(WIDTH, FRACTAL_ROWS),
                       PIECE = smaller(WIDTH, FRACTAL_ROWS);
    auto fractal = [](uint32_t row, uint32_t column) { return row / FRACTAL_ROWS + column / WIDTH; };
    auto place = [](uint32_t row, uint32_t column) { return row % FRACTAL_ROWS * WIDTH + column % WIDTH; };
    // A piece lies within one fractal on both sides.
    for (uint32_t row = 0; row < SIDE; row += PIECE) {
        for (uint32_t column = 0; column < SIDE; column += PIECE) {
            const T *__restrict source = (const T *)from[fractal(row, column)] + place(row, column);
            T *__restrict target = (T *)to[fractal(column, row)] + place(column, row);
            for (uint32_t i = 0; i < PIECE; i++) {
                for (uint32_t j = 0; j < PIECE; j++) target[i * WIDTH + j] = source[j * WIDTH + i];
            }
        }
    }
}

// One instruction.
class FractalLoad {
public:
    FractalLoad(const LocalView &to, const LocalView &from, Type type)
        : to_(to),
          from_(from),
          size_(size_of(type)),
          l1_(cube_memory(Hardware::L1)),
          l0_(cube_memory(to.memory == Hardware::L0B ? Hardware::L0B : Hardware::L0A)) {
        require_type("LoadData", type, types(I8, U8, I16, U16, F16, BF16, I32, U32, F32));
        source_ = l1_.start_of(from, BLOCK, "the source of LoadData");
        target_ = l0_.start_of(to, FRACTAL, "the target of LoadData");
        core->now = core->pipes.issue(PIPE_MTE1);
    }

    void copy(int64_t to, int64_t from) {
        const uint32_t source = read(from), target = write(to);
        if (!cube_moves_data()) return;
        memcpy(&l0_.data[target], &l1_.data[source], FRACTAL);
        memcpy(&l0_.poison[target], &l1_.poison[source], FRACTAL);
    }

    void transpose(Square to, Square from) {
        const bool is_pair = size_ != 2;
        const uint32_t source = read(from.first), second_source = is_pair ? read(from.second) : source;
        const uint32_t target = write(to.first), second_target = is_pair ? write(to.second) : target;
        if (!cube_moves_data()) return;
        const auto move = size_ == 1   ? transpose_square<uint8_t>
                          : size_ == 2 ? transpose_square<uint16_t>
                                       : transpose_square<uint32_t>;
        move({&l0_.data[target], &l0_.data[second_target]}, {&l1_.data[source], &l1_.data[second_source]});
        if (first_poison(&l1_.poison[source], FRACTAL) || first_poison(&l1_.poison[second_source], FRACTAL)) {
            return move({&l0_.poison[target], &l0_.poison[second_target]},
                        {&l1_.poison[source], &l1_.poison[second_source]});
        }
        memset(&l0_.poison[target], DEFINED, FRACTAL);
        memset(&l0_.poison[second_target], DEFINED, FRACTAL);
    }

    // `share` is the part of the path's bandwidth that this form of the call reaches.
    void finish(float share = 1) {
        const bool is_left = l0_.kind == Hardware::L0A;
        const float rate = share * (is_left ? costs.l0a_bytes_per_cycle : costs.l0b_bytes_per_cycle);
        const float busy = larger(costs.l0_issue, fractals_ * FRACTAL / rate);
        core->pipes.retire({Instruction::Work, PIPE_MTE1, 0, is_left ? "load A" : "load B", 0, busy, costs.l0_latency});
    }

private:
    uint32_t read(int64_t fractal) {
        const int64_t offset = source_ + fractal * FRACTAL;
        l1_.require_within(from_, offset, FRACTAL, "the source of LoadData");
        if (cube_moves_data()) l1_.track_read(offset, FRACTAL);
        return offset;
    }
    uint32_t write(int64_t fractal) {
        const int64_t offset = target_ + fractal * FRACTAL;
        l0_.require_within(to_, offset, FRACTAL, "the target of LoadData");
        if (cube_moves_data()) l0_.track_write(offset, FRACTAL);
        fractals_++;
        return offset;
    }

    const LocalView &to_, &from_;
    uint32_t size_;
    CubeMemory &l1_, &l0_;
    uint32_t source_, target_, fractals_ = 0;
};

}  // namespace

void load_fractals(const LocalView &to, const LocalView &from, Type type, const AscendC::LoadData2DParams &params) {
    require_cube_core("LoadData");
    if (params.repeatTimes == 0) return;
    require_range("addrMode", params.addrMode, 0, 0);
    if (params.ifTranspose && size_of(type) != 2) {
        fail(Fault::Unsupported, "LoadData2DParams transposes only 16-bit types, not %s", name_of(type));
    }
    // There the vendor's pages and its code disagree on what these do.
    if (device.is_3510() && (params.dstGap || (params.startIndex && (params.srcStride != 1 || params.ifTranspose)))) {
        fail(Fault::Unsupported, "dav-3510 does not heed this dstGap or startIndex; use LoadData2DParamsV2");
    }
    FractalLoad load(to, from, type);
    for (int64_t i = 0; i < params.repeatTimes; i++) {
        const int64_t source = params.startIndex + i * params.srcStride, target = i * (1 + params.dstGap);
        params.ifTranspose ? load.transpose({target, target}, {source, source}) : load.copy(target, source);
    }
    load.finish();
}

void load_fractals(const LocalView &to, const LocalView &from, Type type, const AscendC::LoadData2DParamsV2 &params) {
    require_cube_core("LoadData");
    require_3510("LoadData2DParamsV2");
    require_range("mStep", params.mStep, 0, 255);
    require_range("kStep", params.kStep, 0, 255);
    if (params.mStep == 0 || params.kStep == 0) return;
    // The fractals of one square, down and across.
    const int64_t down = params.ifTranspose && size_of(type) == 1 ? 2 : 1;
    const int64_t across = params.ifTranspose && size_of(type) == 4 ? 2 : 1;
    if (params.mStep % down || params.kStep % across) {
        fail(Fault::BadParameter, "transposing %s needs an even %s", name_of(type), down == 2 ? "mStep" : "kStep");
    }
    const int64_t source_pitch = params.srcStride, target_pitch = params.dstStride;
    const int64_t start = params.kStartPosition * larger(source_pitch, -source_pitch) + params.mStartPosition;
    FractalLoad load(to, from, type);
    for (int64_t column = 0; column < params.kStep / across; column++) {
        for (int64_t row = 0; row < params.mStep / down; row++) {
            const int64_t source = start + column * across * source_pitch + row * down;
            if (!params.ifTranspose) {
                load.copy(column * target_pitch + row, source);
                continue;
            }
            const int64_t target = row * across * target_pitch + column * down;
            load.transpose({target, target + (down == 2 ? 1 : target_pitch)},
                           {source, source + (down == 2 ? 1 : source_pitch)});
        }
    }
    load.finish();
}

void load_squares(const LocalView &to, const LocalView &from, Type type,
                  const AscendC::LoadData2dTransposeParams &params) {
    require_cube_core("LoadDataWithTranspose");
    require_type("LoadDataWithTranspose", type, types(I8, U8, F16, BF16, I32, U32, F32));
    if (device.is_3510() && to.memory == Hardware::L0A) {
        fail(Fault::Unsupported, "on dav-3510 LoadDataWithTranspose fills only L0B; use LoadData2DParamsV2");
    }
    if (params.repeatTimes == 0) return;
    const int64_t fractals = size_of(type) == 2 ? 1 : 2;
    const int64_t step = params.addrMode ? -params.srcStride : params.srcStride;
    FractalLoad load(to, from, type);
    for (int64_t i = 0; i < params.repeatTimes; i++) {
        const int64_t source = (params.startIndex + i * step) * fractals, target = i * (1 + params.dstGap);
        load.transpose({target, target + 1 + params.dstFracGap}, {source, source + 1});
    }
    load.finish(device.is_3510() ? 0.5 : 1);
}

}  // namespace ascsim
