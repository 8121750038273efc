// Mmad: where its operands lie, what it ignores, and which of its sums are defined.
//
// Whatever the last fractals hold beyond m, n and k is ignored. The sums beyond m and n are undefined.
#include <cfloat>
#include <cstring>

#include "ascsim/cube.h"
#include "core.h"
#include "lanes.h"
#include "matmul.h"

namespace ascsim {
namespace {

// After an Mmad with fewer whole fractals of sums, the next one may read them too early.
constexpr uint32_t SELF_ORDERING_FRACTALS = 10;

uint32_t fractals_for(uint32_t count, uint32_t in_one = FRACTAL_ROWS) { return (count + in_one - 1) / in_one; }

// Both operands are lines along k, one block at a time: the rows of A, and the columns of B.
struct Operand {
    CubeMemory &memory;
    uint32_t start;
    // Bytes from one fractal to the next: of the same lines, and of the next 16.
    uint32_t along, across;

    uint32_t block(uint32_t line, uint32_t index) const {
        return start + line / FRACTAL_ROWS * across + line % FRACTAL_ROWS * BLOCK + index * along;
    }
};

float to_hf32(float value) {
    const uint32_t dropped = device.is_3510() ? 13 : 12, bits = bits_of(value);
    if (value != value) return value;
    const uint32_t tie_goes_up = core->settings.hf32_ties_to_even && (bits >> dropped & 1);
    return float_of((bits + (1 << (dropped - 1)) - 1 + tie_goes_up) >> dropped << dropped);
}

void widen(float *to, const uint8_t *from, Type type, uint32_t count) {
    if (type != F32) return convert(F32, type, RoundMode::CAST_NONE, false, count, to, from);
    memcpy(to, from, count * sizeof(float));
    for (uint32_t i = 0; core->settings.uses_hf32 && i < count; i++) to[i] = to_hf32(to[i]);
}

void widen(int32_t *to, const uint8_t *from, Type, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) to[i] = int8_t(from[i]);
}

// Widens one line, and returns the origin of its first undefined element.
template <class T> Origin read_line(T *to, const Operand &operand, uint32_t line, const Product &product) {
    static uint8_t values[4096 * sizeof(float)];
    static Origin origins[sizeof values];
    const uint32_t bytes = product.k * size_of(product.operand_type);
    for (uint32_t index = 0; index * BLOCK < bytes; index++) {
        const uint32_t block = operand.block(line, index);
        memcpy(values + index * BLOCK, &operand.memory.data[block], BLOCK);
        memcpy(origins + index * BLOCK, &operand.memory.poison[block], BLOCK);
    }
    widen(to, values, product.operand_type, product.k);
    return first_poison(origins, bytes);
}

void add_row(float *__restrict to, const float *__restrict from) {
    for (uint32_t i = 0; i < FRACTAL_ROWS; i++) to[i] += from[i];
    if (core->settings.control & CoreSettings::FLOATS_OVERFLOW) return;
    for (uint32_t i = 0; i < FRACTAL_ROWS; i++) to[i] = to[i] != to[i] ? 0 : larger(-FLT_MAX, smaller(to[i], FLT_MAX));
}

void add_row(int32_t *to, const int32_t *from) {
    for (uint32_t i = 0; i < FRACTAL_ROWS; i++) {
        to[i] = larger<int64_t>(INT32_MIN, smaller<int64_t>(int64_t{to[i]} + from[i], INT32_MAX));
    }
}

// Sets the sums to what the product is added to.
void start_sums(uint32_t start, int64_t bias, const Product &product) {
    CubeMemory &l0c = cube_memory(Hardware::L0C), &table = cube_memory(Hardware::BIAS);
    const uint32_t rows = round_up(product.m, FRACTAL_ROWS), panels = fractals_for(product.n);
    if (product.from_zero) {
        memset(&l0c.data[start], 0, panels * rows * SUM_ROW);
        memset(&l0c.poison[start], DEFINED, panels * rows * SUM_ROW);
    } else if (bias >= 0) {
        table.track_read(bias, panels * SUM_ROW);
        for (uint32_t row = 0; row < panels * rows; row++) {
            memcpy(&l0c.data[start + row * SUM_ROW], &table.data[bias + row / rows * SUM_ROW], SUM_ROW);
            memcpy(&l0c.poison[start + row * SUM_ROW], &table.poison[bias + row / rows * SUM_ROW], SUM_ROW);
        }
    }
}

template <class T> void add_product(uint32_t start, const Operand &a, const Operand &b, const Product &product) {
    CubeMemory &l0c = cube_memory(Hardware::L0C);
    const uint32_t m = product.m, k = product.k, rows = round_up(m, FRACTAL_ROWS);
    const bool is_ragged = m % FRACTAL_ROWS || product.n % FRACTAL_ROWS;
    const Origin beyond = is_ragged ? origin_here("it lies beyond the m or n of an Mmad") : DEFINED;
    static std::vector<T> left, right, line, sums;
    left.assign(rows * k, 0), right.resize(k * FRACTAL_ROWS), line.resize(k), sums.resize(rows * FRACTAL_ROWS);
    std::vector<Origin> row_origins(rows, beyond);
    for (uint32_t row = 0; row < m; row++) row_origins[row] = read_line(&left[row * k], a, row, product);

    for (uint32_t first = 0; first < product.n; first += FRACTAL_ROWS, start += rows * SUM_ROW) {
        Origin column_origins[SUM_ROW];
        for (uint32_t i = 0; i < FRACTAL_ROWS; i++) {
            const Origin origin = first + i < product.n ? read_line(line.data(), b, first + i, product) : beyond;
            memset(column_origins + i * sizeof(T), origin, sizeof(T));
            for (uint32_t at = 0; at < k; at++) right[at * FRACTAL_ROWS + i] = line[at];
        }
        multiply_panel(sums.data(), left.data(), right.data(), round_up(m, 8), k);
        const bool columns_are_defined = !first_poison(column_origins, SUM_ROW);
        for (uint32_t row = 0; row < rows; row++) {
            if (row < m) add_row((T *)&l0c.data[start + row * SUM_ROW], &sums[row * FRACTAL_ROWS]);
            if (columns_are_defined && !row_origins[row]) continue;
            Origin *origins = &l0c.poison[start + row * SUM_ROW];
            for (uint32_t i = 0; i < SUM_ROW; i++) {
                if (!origins[i]) origins[i] = row_origins[row] ? row_origins[row] : column_origins[i];
            }
        }
    }
}

// A is Zz on dav-2201 and Nz on dav-3510, or for GEMV one flat row.
Operand left_operand(const LocalView &view, const Product &product, uint32_t blocks) {
    CubeMemory &l0a = cube_memory(Hardware::L0A);
    Operand a = {l0a, l0a.start_of(view, FRACTAL, "A of Mmad"), FRACTAL, FRACTAL};
    if (product.is_gemv) a.along = BLOCK;
    else if (device.is_3510()) a.along *= fractals_for(product.m);
    else a.across *= product.aligns_k && product.operand_type == F32 ? round_up(blocks, 2) : blocks;
    return a;
}

void read_operand(const Operand &operand, const LocalView &view, uint32_t lines, uint32_t blocks, const char *what) {
    const uint32_t last = operand.block(lines - 1, blocks - 1);
    operand.memory.require_within(view, operand.start, last + BLOCK - operand.start, what);
    for (uint32_t line = 0; cube_moves_data() && line < lines; line += FRACTAL_ROWS) {
        for (uint32_t index = 0; index < blocks; index++) operand.memory.track_read(operand.block(line, index), BLOCK);
    }
}

float mmad_cycles(const Product &product, uint32_t blocks) {
    const bool is_full_f32 = product.operand_type == F32 && !core->settings.uses_hf32;
    const float per_fractal = is_full_f32 ? BLOCK / sizeof(float) / costs.mmad_f32_depth : 1;
    return costs.mmad_issue + per_fractal * fractals_for(product.m) * fractals_for(product.n) * blocks;
}

}  // namespace

void multiply(const LocalView &c, const LocalView &a, const LocalView &b, const LocalView *bias,
              const Product &product) {
    require_cube_core("Mmad");
    require_type("Mmad", product.operand_type, types(I8, F16, BF16, F32));
    require_type("the sums of this Mmad", product.sum_type, types(product.operand_type == I8 ? I32 : F32));
    require_range("m", product.m, 0, 4095);
    require_range("n", product.n, 0, 4095);
    require_range("k", product.k, 0, 4095);
    if (!product.m || !product.n || !product.k) return;
    CubeMemories &cube = *core->group.cube;
    CubeMemory &l0b = cube_memory(Hardware::L0B), &l0c = cube_memory(Hardware::L0C),
               &table = cube_memory(Hardware::BIAS);
    const uint32_t blocks = fractals_for(product.k * size_of(product.operand_type), BLOCK),
                   panels = fractals_for(product.n);
    const Operand left = left_operand(a, product, blocks);
    const Operand right = {l0b, l0b.start_of(b, FRACTAL, "B of Mmad"), panels * FRACTAL, FRACTAL};
    const uint32_t sum_bytes = panels * round_up(product.m, FRACTAL_ROWS) * SUM_ROW;
    const uint32_t sums = l0c.locate(c, FRACTAL_ROWS * SUM_ROW, sum_bytes, "C of Mmad");
    int64_t bias_start = -1;
    if (product.from_bias && !product.from_zero) {
        const LocalView view = bias ? *bias : table.declare_tensor(0, table.data.size());
        bias_start = table.locate(view, SUM_ROW, product.n * sizeof(float), "the bias of Mmad");
    }

    core->now = core->pipes.issue(PIPE_M);
    cube.units.await(sums, sum_bytes, product.unit_flag);
    read_operand(left, a, product.m, blocks, "A of Mmad");
    read_operand(right, b, product.n, blocks, "B of Mmad");
    if (cube_moves_data()) {
        l0c.track_write(sums, sum_bytes);
        start_sums(sums, bias_start, product);
        (product.sum_type == I32 ? add_product<int32_t> : add_product<float>)(sums, left, right, product);
    }
    core->pipes.retire({Instruction::Work, PIPE_M, 0, "Mmad", 0, mmad_cycles(product, blocks), costs.mmad_latency});
    cube.units.hand_over(product.unit_flag);
    if (product.m / FRACTAL_ROWS * (product.n / FRACTAL_ROWS) >= SELF_ORDERING_FRACTALS) {
        core->pipes.learn(PIPE_M, core->pipes.last_work(PIPE_M));
    }
}

void set_hf32(bool enabled) {
    require_scalar("SetHF32Mode");
    core->settings.uses_hf32 = enabled;
}

void set_hf32_ties(bool to_even) {
    require_scalar("SetHF32TransMode");
    core->settings.hf32_ties_to_even = to_even;
}

}  // namespace ascsim
