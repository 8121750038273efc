// The multi-dimensional copy from global memory to UB (dav-3510).
#include <algorithm>
#include <cstring>

#include "ascsim/dma.h"
#include "core.h"
#include "lanes.h"
#include "transfer.h"

namespace ascsim {
namespace {

constexpr uint32_t MOST_AXES = 5;

// One side of a copy, in bytes, with its axes by rising stride and without those that repeat one place.
class Footprint {
public:
    explicit Footprint(uint32_t element_bytes) : run_(element_bytes) {}

    void add_axis(uint64_t size, uint64_t stride) {
        if (size == 1 || stride == 0) return;
        uint32_t at = rank_++;
        for (; at > 0 && axes_[at - 1].stride > stride; at--) axes_[at] = axes_[at - 1];
        axes_[at] = {size, stride};
    }
    // From the first byte to the last.
    uint64_t span() const { return span_below(rank_); }
    // Whether each axis steps over all of those within it.
    bool is_nested() const {
        for (uint32_t i = 0; i < rank_; i++) {
            if (axes_[i].stride < span_below(i)) return false;
        }
        return true;
    }
    // The distinct bytes, as rising pairs of start and end.
    std::vector<std::pair<uint64_t, uint64_t>> runs() const {
        uint32_t axis = 0;
        uint64_t run = run_;
        for (; axis < rank_ && axes_[axis].stride <= run; axis++) run += (axes_[axis].size - 1) * axes_[axis].stride;
        std::vector<std::pair<uint64_t, uint64_t>> found = {{0, run}};
        for (; axis < rank_; axis++) {
            const size_t inner = found.size();
            for (uint64_t step = 1; step < axes_[axis].size; step++) {
                const uint64_t shift = step * axes_[axis].stride;
                for (size_t i = 0; i < inner; i++) found.push_back({found[i].first + shift, found[i].second + shift});
            }
        }
        if (is_nested()) return found;
        std::sort(found.begin(), found.end());
        for (size_t i = 1; i < found.size(); i++) found[i].first = larger(found[i].first, found[i - 1].second);
        return found;
    }

private:
    struct Axis {
        uint64_t size, stride;
    };
    uint64_t span_below(uint32_t rank) const {
        uint64_t span = run_;
        for (uint32_t i = 0; i < rank; i++) span += (axes_[i].size - 1) * axes_[i].stride;
        return span;
    }
    Axis axes_[MOST_AXES] = {};
    uint32_t rank_ = 0;
    uint64_t run_;
};

struct CopyAxis {
    int64_t size = 1, left = 0, right = 0, source_stride = 0, target_stride = 0;
    int64_t padded() const { return left + size + right; }
};

struct Mover {
    const NdCopy &copy;
    const CopyAxis *axes;
    Allocation &allocation;
    bool source_is_defined;

    // A negative source stands for the constant.
    void move(uint32_t rank, int64_t source, uint32_t target) const {
        const CopyAxis &axis = axes[rank - 1];
        const uint32_t bytes = copy.element_bytes;
        uint8_t *const ub = core->ub.data;
        for (int64_t i = -axis.left; i < axis.size + axis.right; i++, target += axis.target_stride) {
            const int64_t nearest = std::clamp<int64_t>(i, 0, axis.size - 1);
            const int64_t at =
                source < 0 || (i != nearest && !copy.pad_with_edge) ? -1 : source + nearest * axis.source_stride;
            const void *value = at < 0 ? copy.constant : allocation.data + at;
            if (rank > 1) move(rank - 1, at, target);
            else if (at >= 0 && !source_is_defined) load_bytes(target, {allocation, uint64_t(at), bytes});
            else copy_lane(ub + target, value, bytes);
        }
    }
};

CopyAxis checked_axis(const NdCopy &copy, uint32_t i) {
    constexpr int64_t MOST = (1 << 20) - 1;
    constexpr uint16_t UNSET = AscendC::NdDmaConfig::unsetPad;
    const int64_t left = copy.left_everywhere == UNSET ? copy.left[i] : copy.left_everywhere;
    const int64_t right = copy.right_everywhere == UNSET ? copy.right[i] : copy.right_everywhere;
    require_range("loopSize", copy.size[i], 1, MOST);
    require_range("loopSrcStride", copy.source_stride[i], 0, (int64_t{1} << 40) - 1);
    require_range("loopDstStride", copy.target_stride[i], 0, MOST);
    require_range("loopLpSize", left, 0, UINT8_MAX);
    require_range("loopRpSize", right, 0, UINT8_MAX);
    const bool pads_with_nonzero = copy.element_bytes == 8 && (copy.pad_with_edge || *(const uint64_t *)copy.constant);
    if ((left || right) && pads_with_nonzero)
        fail(Fault::BadParameter, "NDDMA pads 64-bit types with the constant 0 only");
    const CopyAxis axis = {copy.size[i], left, right, int64_t(copy.source_stride[i] * copy.element_bytes),
                           int64_t(copy.target_stride[i]) * copy.element_bytes};
    if (axis.padded() > 1 && !axis.target_stride)
        fail(Fault::Overlap, "axis %u of an NDDMA copy has a loopDstStride of 0", i);
    return axis;
}

}  // namespace

void copy_nd(const LocalView &to, const GmView &from, const NdCopy &copy) {
    require_scalar("a copy");
    require_3510("NDDMA");
    if (!core->settings.nddma_cache_is_fresh) {
        fail(Fault::StaleCache, "NDDMA reads through a cache that may hold old data; call NdDmaDci first");
    }
    CopyAxis axes[MOST_AXES];
    Footprint source(copy.element_bytes), target(copy.element_bytes);
    // Elements that follow each other on both sides move together.
    int64_t elements = 1, together = 1;
    for (uint32_t i = 0; i < copy.rank; i++) {
        const CopyAxis &axis = axes[i] = checked_axis(copy, i);
        source.add_axis(axis.size, axis.source_stride);
        target.add_axis(axis.padded(), axis.target_stride);
        const int64_t dense = together * copy.element_bytes;
        if (together == elements && axis.source_stride == dense && axis.target_stride == dense) together *= axis.size;
        elements = smaller<int64_t>(elements * axis.padded(), INT32_MAX);
    }
    Ub &ub = core->ub;
    ub.require_aligned(to.address, BLOCK, "the target of a copy");
    const uint32_t start = ub.locate(to.address, target.span(), to.end, "the target of a copy");
    if (!target.is_nested()) fail(Fault::Overlap, "the axes of an NDDMA copy overlap or interleave in UB");
    const GmRange whole = gm_locate(from.address, source.span(), "the source of a copy");

    Transfer transfer(PIPE_MTE2, from.reads_bypass_l2);
    bool source_is_defined = true;
    for (const auto &[begin, end] : source.runs()) {
        if (begin >= end) continue;
        const GmRange run = {whole.allocation, whole.offset + begin, end - begin};
        gm_track(run, GmUse::Read);
        transfer.add(run);
        source_is_defined &= gm_first_undefined(run) == run.bytes;
    }
    for (const auto &[begin, end] : target.runs()) {
        ub.track(start + begin, end - begin, true);
        memset(&ub.poison[start + begin], DEFINED, end - begin);
    }
    Mover{copy, axes, whole.allocation, source_is_defined}.move(copy.rank, whole.offset, start);
    const float filling = float(elements) * copy.element_bytes / costs.dma_bytes_per_cycle;
    transfer.finish("NDDMA", larger(filling, float(elements) / together * costs.nddma_run), costs.nddma_latency);
}

void invalidate_nddma_cache() {
    require_scalar("NdDmaDci");
    require_3510("NDDMA");
    core->settings.nddma_cache_is_fresh = true;
}

}  // namespace ascsim
