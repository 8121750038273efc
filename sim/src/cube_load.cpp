// The forms of LoadData that take a matrix which is already in fractals.
#include "ascsim/cube.h"
#include "fractal_load.h"
#include "lanes.h"

namespace ascsim {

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
    // On dav-3510 this call reaches half the path's bandwidth.
    load.finish(device.is_3510() ? FRACTAL / costs.l0b_bytes_per_cycle : 0);
}

}  // namespace ascsim
