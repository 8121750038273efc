// The DataCopy from L0C, and the setters that it depends on.
#include "ascsim/fixpipe.h"
#include "core.h"
#include "lanes.h"
#include "quantise.h"

namespace ascsim {
namespace {

template <class T> const T &setting_from(const char *setter, const std::optional<T> &setting) {
    if (!setting) fail(Fault::Uninitialised, "this copy from L0C needs a call of %s first", setter);
    return *setting;
}

template <class View>
void copy_as_fixpipe(const View &to, const LocalView &from, Type to_type, Type from_type,
                     const AscendC::DataCopyCO12DstParams &p) {
    require_cube_core("a copy from L0C");
    require_range("reluPre", p.reluPre, 0, 1);
    const CoreSettings &settings = core->settings;
    Results results = {p.nz2ndEn ? AscendC::CFG_ROW_MAJOR : AscendC::CFG_NZ,
                       to_type,
                       from_type,
                       p.mSize,
                       p.nSize,
                       p.srcStride,
                       p.dstStride,
                       p.quantPre,
                       0,
                       p.reluPre == 1,
                       p.channelSplit,
                       p.unitFlag};
    results.scales_memory = Hardware::FIXBUF;
    if (p.nz2ndEn) {
        const AscendC::Nz2NdParams &matrices = setting_from("SetFixpipeNz2ndFlag", settings.result_matrices);
        results.count = matrices.ndNum;
        results.source_matrix_pitch = matrices.srcNdStride * (device.is_3510() ? 1 : FRACTAL_ROWS);
        results.target_matrix_pitch = matrices.dstNdStride;
    } else {
        results.target_pitch *= BLOCK / size_of(to_type);
    }
    if (scales_each_column(p.quantPre)) {
        return move_results(to, from, &setting_from("SetFixPipeConfig", settings.result_scales), results);
    }
    if (p.quantPre >= DEQF16) results.scale = setting_from("SetFixpipePreQuantFlag", settings.result_scale);
    move_results(to, from, nullptr, results);
}

}  // namespace

void copy_results(const GmView &to, const LocalView &from, Type to_type, Type from_type,
                  const AscendC::DataCopyCO12DstParams &params) {
    copy_as_fixpipe(to, from, to_type, from_type, params);
}

void copy_results(const LocalView &to, const LocalView &from, Type to_type, Type from_type,
                  const AscendC::DataCopyCO12DstParams &params) {
    if (to.memory == Hardware::UB) fail(Fault::Unsupported, "the simulator takes L0C to UB only by Fixpipe");
    copy_as_fixpipe(to, from, to_type, from_type, params);
}

void set_result_scale(uint64_t scale) {
    require_cube_core("SetFixpipePreQuantFlag");
    core->settings.result_scale = scale;
}

void set_result_scales(const LocalView &scales, bool clears_unit_flags) {
    require_cube_core("SetFixPipeConfig");
    core->settings.result_scales = scales;
    if (clears_unit_flags) core->group.cube->units.empty_all();
}

void set_result_matrices(const AscendC::Nz2NdParams &matrices) {
    require_cube_core("SetFixpipeNz2ndFlag");
    core->settings.result_matrices = matrices;
}

}  // namespace ascsim
