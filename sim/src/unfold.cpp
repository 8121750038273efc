// The image is in NC1HWC0: for each block of channels, rows of pixels of one block each. A row of the matrix holds, for
// each block of channels, the pixels under the filter.
#include "ascsim/unfold.h"

#include <cstring>

#include "fractal_load.h"
#include "lanes.h"

namespace ascsim {
namespace {

// The filter's way along one axis of the image.
struct Slide {
    int64_t pixels, before, after, taps, stride, dilation;

    int64_t places() const { return (before + pixels + after - (taps - 1) * dilation - 1) / stride + 1; }
    // Negative in the padding.
    int64_t pixel(int64_t place, int64_t tap) const {
        const int64_t at = place * stride + tap * dilation - before;
        return at < pixels ? at : -1;
    }
};

// The rows, or the blocks, of the matrix that a call takes: one run of them for each repeat.
struct Runs {
    int64_t first, length, padded_length, repeats, pitch;

    int64_t count() const { return padded_length * repeats; }
    // Negative for one that only completes a fractal.
    int64_t nth(int64_t i) const {
        return i < count() && i % padded_length < length ? first + i / padded_length * pitch + i % padded_length : -1;
    }
};

class UnfoldedImage {
public:
    const Slide down, across;
    Runs rows, blocks;

    UnfoldedImage(FractalLoad &load, Type type, const Unfolding &p, const void *pad_value)
        : down{p.l1H, p.padList[2], p.padList[3], p.filterH + 256 * p.filterSizeH, p.strideH, p.dilationFilterH},
          across{p.l1W, p.padList[0], p.padList[1], p.filterW + 256 * p.filterSizeW, p.strideW, p.dilationFilterW},
          load_(load),
          all_blocks_(p.channelSize * size_of(type) / BLOCK * down.taps * across.taps) {
        const UnfoldRepeats &repeats = core->settings.unfold_repeats;
        const uint32_t size = size_of(type);
        const int64_t taken_blocks = round_up(p.kExtension * size, BLOCK) / BLOCK;
        rows = {p.mStartPt, p.mExtension, int64_t(round_up(p.mExtension, FRACTAL_ROWS)), 1,
                repeats.repeatStride * FRACTAL_ROWS};
        blocks = {p.kStartPt * size / BLOCK, taken_blocks, taken_blocks, 1, repeats.repeatStride};
        (repeats.repeatMode ? blocks : rows).repeats = repeats.repeatTime;
        copy_lanes(padding_, size, pad_value, 0, size, BLOCK / size);
    }

    // Gathers a fractal of what the call takes. It lasts until the next but one.
    FractalLoad::Values fractal(int64_t fractal_row, int64_t index) {
        Staged &staged = staged_[turn_++ % 2];
        const int64_t block = blocks.nth(index);
        for (uint32_t i = 0; cube_moves_data() && i < FRACTAL_ROWS; i++) {
            const int64_t row = rows.nth(fractal_row * FRACTAL_ROWS + i);
            if (block >= 0 && block < all_blocks_ && row >= 0 && row < down.places() * across.places()) {
                gather(staged.data + i * BLOCK, staged.poison + i * BLOCK, row, block);
                continue;
            }
            if (!beyond_) beyond_ = origin_here("it lies beyond the matrix that LoadData unfolds");
            memset(staged.poison + i * BLOCK, beyond_, BLOCK);
        }
        return {staged.data, staged.poison};
    }

private:
    struct Staged {
        alignas(4) uint8_t data[FRACTAL];
        alignas(4) Origin poison[FRACTAL];
    };

    void gather(uint8_t *data, Origin *poison, int64_t row, int64_t block) {
        static constexpr Origin ALL_DEFINED[BLOCK] = {};
        const int64_t y = down.pixel(row / across.places(), block / across.taps % down.taps);
        const int64_t x = across.pixel(row % across.places(), block % across.taps);
        const int64_t pixel = (block / (down.taps * across.taps) * down.pixels + y) * across.pixels + x;
        const auto values =
            y < 0 || x < 0 ? FractalLoad::Values{padding_, ALL_DEFINED} : load_.read(pixel * BLOCK, BLOCK);
        memcpy(data, values.data, BLOCK);
        memcpy(poison, values.poison, BLOCK);
    }

    FractalLoad &load_;
    int64_t all_blocks_;
    uint8_t padding_[BLOCK];
    Staged staged_[2] = {};
    uint32_t turn_ = 0;
    Origin beyond_ = DEFINED;
};

void check_unfolding(Type type, const Unfolding &p, bool transposes) {
    require_range("l1H", p.l1H, 0, INT16_MAX);
    require_range("l1W", p.l1W, 0, INT16_MAX);
    require_range("mStartPt", p.mStartPt, 0, INT16_MAX);
    require_range("strideH", p.strideH, 1, 63);
    require_range("strideW", p.strideW, 1, 63);
    require_range("fMatrixCtrl", p.fMatrixCtrl, 0, 0);
    const uint32_t width = BLOCK / size_of(type);
    if (p.channelSize % width)
        fail(Fault::Unsupported, "the simulator unfolds only whole blocks of %u channels", width);
    if (p.kStartPt % width) fail(Fault::BadParameter, "kStartPt is %u; it must be a multiple of %u", p.kStartPt, width);
    if (transposes && size_of(type) == 1) require_3510("LoadData3DParamsV2 that transposes bytes");
    if (device.is_3510() && core->settings.unfold_repeats.dstStride == 0) {
        fail(Fault::Uninitialised, "on dav-3510 this LoadData needs a dstStride from SetLoadDataRepeat");
    }
}

// What the vendor's table adds to each fractal: for a stride, and for each row of the image that its 16 rows come from.
float further_unfold_cycles(const Slide &across) {
    constexpr int64_t MOST = 14;
    if (across.stride > 8 || (across.stride & (across.stride - 1))) return MOST;
    const int64_t image_rows = round_up(FRACTAL_ROWS, across.places()) / across.places();
    return smaller(MOST, 2 * (across.stride - 1) + (image_rows > 1 ? image_rows : 0));
}

}  // namespace

void unfold(const LocalView &to, const LocalView &from, Type type, const Unfolding &p, const void *pad_value) {
    require_cube_core("LoadData");
    const UnfoldRepeats &repeats = core->settings.unfold_repeats;
    const bool has_filter = (p.filterH || p.filterSizeH) && (p.filterW || p.filterSizeW);
    if (!p.l1H || !p.l1W || !p.channelSize || !p.kExtension || !p.mExtension || !has_filter || !repeats.repeatTime)
        return;
    const bool transposes = p.enTranspose || to.memory == Hardware::L0B;
    check_unfolding(type, p, transposes);
    FractalLoad load(to, from, type);
    UnfoldedImage image(load, type, p, pad_value);
    require_range("the filter's places down the image", image.down.places(), 1, INT32_MAX);
    require_range("the filter's places across the image", image.across.places(), 1, INT32_MAX);

    // The fractals of one square, down and across, and how many squares there are each way.
    const int64_t down = transposes && size_of(type) == 1 ? 2 : 1, across = transposes && size_of(type) == 4 ? 2 : 1;
    const int64_t rows = round_up(image.rows.count() / FRACTAL_ROWS, down) / down;
    const int64_t columns = round_up(image.blocks.count(), across) / across;
    // In the target, the fractals from one to the next along k, and to the next 16 rows of A or columns of B.
    const bool is_zz = load.is_left() && !device.is_3510();
    const int64_t along_k = device.is_3510() ? repeats.dstStride : is_zz ? 1 : columns * down;
    const int64_t along_lines = !is_zz ? 1 : transposes ? rows * across : columns;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const FractalLoad::Values first = image.fractal(row * down, column * across);
            if (!transposes) {
                load.place(row * along_lines + column * along_k, first);
                continue;
            }
            const auto second =
                down == across ? first : image.fractal(row * down + down - 1, column * across + across - 1);
            const int64_t target = column * down * along_lines + row * across * along_k;
            load.place_transposed({target, target + (down == 2 ? along_lines : along_k)}, first, second);
        }
    }
    load.finish(further_unfold_cycles(image.across));
}

void set_unfold_repeats(const UnfoldRepeats &repeats) {
    require_scalar("SetLoadDataRepeat");
    require_range("repeatMode", repeats.repeatMode, 0, 1);
    core->settings.unfold_repeats = repeats;
}

}  // namespace ascsim
