// What all forms of LoadData share: one instruction that puts fractals into L0A or L0B, transposed if asked.
#pragma once

#include "core.h"

namespace ascsim {

// The least square of whole fractals: one for 16-bit elements, two above each other for 8-bit ones, and two side by
// side for 32-bit ones. Fractals are counted from the start of their tensor.
struct Square {
    int64_t first, second;
};

class FractalLoad {
public:
    // The 512 bytes of a fractal, wherever they lie.
    struct Values {
        const uint8_t *data;
        const Origin *poison;
    };

    FractalLoad(const LocalView &to, const LocalView &from, Type type);
    bool is_left() const { return l0_.kind == Hardware::L0A; }

    // Bytes of the source tensor.
    Values read(int64_t offset, uint32_t bytes = FRACTAL);
    void place(int64_t to, Values values);
    void place_transposed(Square to, Values first, Values second);

    void copy(int64_t to, int64_t from) { place(to, read(from * FRACTAL)); }
    void transpose(Square to, Square from);

    // Some forms of the call take longer over each fractal than the path's bandwidth needs.
    void finish(float further_cycles = 0);

private:
    uint32_t write(int64_t fractal);

    const LocalView &to_, &from_;
    uint32_t size_;
    CubeMemory &l1_, &l0_;
    uint32_t source_, target_, fractals_ = 0;
};

}  // namespace ascsim
