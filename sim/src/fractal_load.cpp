#include "fractal_load.h"

#include <cstring>

#include "lanes.h"

namespace ascsim {
namespace {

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

}  // namespace

FractalLoad::FractalLoad(const LocalView &to, const LocalView &from, Type type)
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

FractalLoad::Values FractalLoad::read(int64_t offset, uint32_t bytes) {
    offset += source_;
    l1_.require_within(from_, offset, bytes, "the source of LoadData");
    if (cube_moves_data()) l1_.track_read(offset, bytes);
    return {&l1_.data[offset], &l1_.poison[offset]};
}

uint32_t FractalLoad::write(int64_t fractal) {
    const int64_t offset = target_ + fractal * FRACTAL;
    l0_.require_within(to_, offset, FRACTAL, "the target of LoadData");
    if (cube_moves_data()) l0_.track_write(offset, FRACTAL);
    fractals_++;
    return offset;
}

void FractalLoad::place(int64_t to, Values values) {
    const uint32_t target = write(to);
    if (!cube_moves_data()) return;
    memcpy(&l0_.data[target], values.data, FRACTAL);
    memcpy(&l0_.poison[target], values.poison, FRACTAL);
}

void FractalLoad::place_transposed(Square to, Values first, Values second) {
    const uint32_t target = write(to.first);
    const uint32_t second_target = size_ == 2 ? target : write(to.second);
    if (!cube_moves_data()) return;
    const auto move = size_ == 1   ? transpose_square<uint8_t>
                      : size_ == 2 ? transpose_square<uint16_t>
                                   : transpose_square<uint32_t>;
    move({&l0_.data[target], &l0_.data[second_target]}, {first.data, second.data});
    if (first_poison(first.poison, FRACTAL) || first_poison(second.poison, FRACTAL)) {
        return move({&l0_.poison[target], &l0_.poison[second_target]}, {first.poison, second.poison});
    }
    memset(&l0_.poison[target], DEFINED, FRACTAL);
    memset(&l0_.poison[second_target], DEFINED, FRACTAL);
}

void FractalLoad::transpose(Square to, Square from) {
    const Values first = read(from.first * FRACTAL);
    place_transposed(to, first, size_ == 2 ? first : read(from.second * FRACTAL));
}

void FractalLoad::finish(float further_cycles) {
    const float rate = is_left() ? costs.l0a_bytes_per_cycle : costs.l0b_bytes_per_cycle;
    const float busy = larger(costs.l0_issue, fractals_ * (FRACTAL / rate + further_cycles));
    core->pipes.retire({Instruction::Work, PIPE_MTE1, 0, is_left() ? "load A" : "load B", 0, busy, costs.l0_latency});
}

}  // namespace ascsim
