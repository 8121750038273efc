// Reductions for the kernels beside this file. Values always meet in the same order, so results do not vary.
#pragma once
#include "ascfuse_math.cuh"

namespace ascfuse_cuda {

struct Sum {
    static ASCFUSE_INLINE float of(float a, float b) { return a + b; }
    static ASCFUSE_INLINE double of(double a, double b) { return a + b; }
    template <class T> static ASCFUSE_INLINE T of(T a, T b) { return add(a, b); }
};
struct Prod {
    static ASCFUSE_INLINE float of(float a, float b) { return a * b; }
    static ASCFUSE_INLINE double of(double a, double b) { return a * b; }
    template <class T> static ASCFUSE_INLINE T of(T a, T b) { return multiply(a, b); }
};
struct Max {
    template <class T> static ASCFUSE_INLINE T of(T a, T b) { return maximum(a, b); }
};
struct Min {
    template <class T> static ASCFUSE_INLINE T of(T a, T b) { return minimum(a, b); }
};

// Kahan's summation: `excess` is what rounding has added to `sum` so far. An infinite sum has none.
ASCFUSE_INLINE void add_compensated(float &sum, float &excess, float term) {
    const float wanted = term - excess, next = sum + wanted;
    excess = fabsf(next) < INFINITY ? (next - sum) - wanted : 0.0f;
    sum = next;
}
ASCFUSE_INLINE void add_compensated(double &sum, double &excess, double term) {
    const double wanted = term - excess, next = sum + wanted;
    excess = fabs(next) < INFINITY ? (next - sum) - wanted : 0.0;
    sum = next;
}
template <class T, int N> ASCFUSE_INLINE void add_compensated(Pack<T, N> &sum, Pack<T, N> &excess, Pack<T, N> term) {
    UNROLL for (int l = 0; l < N; ++l) add_compensated(sum[l], excess[l], term[l]);
}

// The sum of exp(x - peak), in the same pass as the peak itself (Milakov and Gimelshein, 2018).
struct ExpSum {
    float peak, result;

    ASCFUSE_INLINE float implied() const { return peak; }

    // While the peak is -inf, every term must count as zero.
    static ASCFUSE_INLINE float base(float peak) { return peak == -INFINITY ? 0.0f : peak; }

    static ASCFUSE_INLINE ExpSum of(ExpSum a, ExpSum b) {
        const float peak = maximum(a.peak, b.peak);
        const float from_a = __fmul_rn(a.result, exp_coarse(a.peak - base(peak)));
        return {peak, __fadd_rn(from_a, __fmul_rn(b.result, exp_coarse(b.peak - base(peak))))};
    }

    template <int N> ASCFUSE_INLINE void absorb(Pack<float, N> terms, const Pack<bool, N> &counted) {
        const float earlier = peak;
        UNROLL for (int i = 0; i < N; ++i) peak = maximum(peak, terms[i] = counted[i] ? terms[i] : -INFINITY);
        float sum = 0;
        UNROLL for (int i = 0; i < N; ++i) sum += exp_coarse(terms[i] - base(peak));
        result = result * exp_coarse(earlier - base(peak)) + sum;
    }
};

// The sum of squared distances from the mean, in one pass and without cancellation (Chan, Golub and LeVeque, 1979).
struct Spread {
    float count, mean, result, padding;

    ASCFUSE_INLINE float implied() const { return mean * count; }

    static ASCFUSE_INLINE Spread of(Spread a, Spread b) {
        const float count = a.count + b.count, share = reciprocal(greatest(count, 1.0f)), gap = b.mean - a.mean;
        const float mean = a.count == 0 ? b.mean : a.mean + gap * (b.count * share);
        return {count, mean, a.result + b.result + gap * (a.count * b.count * share) * gap, 0};
    }

    template <int N> ASCFUSE_INLINE void absorb(const Pack<float, N> &terms, const Pack<bool, N> &counted) {
        Spread own{};
        UNROLL for (int i = 0; i < N; ++i) {
            own.count += counted[i] ? 1.0f : 0.0f;
            if (counted[i]) own.mean += terms[i];
        }
        own.mean *= reciprocal(greatest(own.count, 1.0f));
        UNROLL for (int i = 0; i < N; ++i) {
            if (counted[i]) own.result += (terms[i] - own.mean) * (terms[i] - own.mean);
        }
        *this = of(*this, own);
    }
};

// The first place of the extreme, in the same pass as the extreme itself. NaN beats every number.
template <class Extreme> struct Located {
    float value;
    int32_t result;

    ASCFUSE_INLINE float implied() const { return value; }

    static ASCFUSE_INLINE Located at(float value, int32_t place) { return {value, place}; }

    static ASCFUSE_INLINE Located of(Located a, Located b) {
        const float value = Extreme::of(a.value, b.value);
        return {value, least(a.place_of(value), b.place_of(value))};
    }

    ASCFUSE_INLINE int32_t place_of(float extreme) const {
        return value == extreme || value != value ? result : INT32_MAX;
    }
};
using Highest = Located<Max>;
using Lowest = Located<Min>;

template <class Op, class T, int N> ASCFUSE_INLINE Pack<T, N> merged(Pack<T, N> a, const Pack<T, N> &b) {
    UNROLL for (int l = 0; l < N; ++l) a[l] = Op::of(a[l], b[l]);
    return a;
}

template <class T> ASCFUSE_INLINE T from_lane_xor(T value, int mask) { return T(__shfl_xor_sync(~0u, +value, mask)); }
ASCFUSE_INLINE ExpSum from_lane_xor(ExpSum s, int mask) {
    return {from_lane_xor(s.peak, mask), from_lane_xor(s.result, mask)};
}
ASCFUSE_INLINE Spread from_lane_xor(Spread s, int mask) {
    return {from_lane_xor(s.count, mask), from_lane_xor(s.mean, mask), from_lane_xor(s.result, mask), 0};
}
template <class Extreme> ASCFUSE_INLINE Located<Extreme> from_lane_xor(Located<Extreme> s, int mask) {
    return {from_lane_xor(s.value, mask), from_lane_xor(s.result, mask)};
}

// Both partners must get the same bits, and only `Spread` minds which of them comes first.
template <class Op, class T> ASCFUSE_INLINE T with_partner(T own, int distance) {
    const T other = from_lane_xor(own, distance);
    return sizeof(T) == sizeof(Spread) && threadIdx.x & distance ? Op::of(other, own) : Op::of(own, other);
}

// Combines the values of `team` neighbouring threads, and gives each the result. A team is a power of two up to a
// warp, or whole warps; then this call needs shared memory of its own, with room for a value from each warp.
template <class Op, class T> ASCFUSE_INLINE T across_row(T value, T start, int member, int team, T *shared) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) {
        if (distance < team) value = with_partner<Op>(value, distance);
    }
    if (team <= 32) return value;
    const int lane = threadIdx.x % 32;
    if (lane == 0) shared[threadIdx.x / 32] = value;
    __syncthreads();
    // Each run of so many lanes stands for the team's warps.
    const int run = team <= 64 ? 2 : team <= 128 ? 4 : team <= 256 ? 8 : team <= 512 ? 16 : 32;
    const int warp = lane & (run - 1);
    value = warp < team / 32 ? shared[(threadIdx.x - member) / 32 + warp] : start;
    UNROLL for (int distance = 16; distance > 0; distance /= 2) {
        if (distance < run) value = with_partner<Op>(value, distance);
    }
    return value;
}

// Gives the combination of the values in earlier lanes among `count` neighbours, and leaves that of all in `value`.
template <class Op, class T> ASCFUSE_INLINE T before_own_lane(T &value, T start, int count) {
    T before = start;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        if (distance >= count) break;
        const T other = from_lane_xor(value, distance);
        if (threadIdx.x & distance) before = Op::of(other, before);
        value = Op::of(value, other);
    }
    return before;
}

template <class Op, class T> ASCFUSE_INLINE void carry(Op, T &total, T &, T more) { total = Op::of(total, more); }
ASCFUSE_INLINE void carry(Sum, float &total, float &excess, float more) { add_compensated(total, excess, more); }

// Replaces each term by the combination of `total` and the terms up to it, and adds all to `total`. A thread holds
// slots of W terms, and the row runs through the first slot of every member, then the second. Teams are as for
// `across_row`, with room in shared memory for 32 values for each slot.
template <class Op, int W, class T, int N>
ASCFUSE_INLINE void scan_row(Pack<T, N> &terms, T &total, T &excess, T start, int member, int team, T *shared) {
    const int lane = threadIdx.x % 32, first_warp = (threadIdx.x - member) / 32;
    T before[N / W], whole[N / W];
    UNROLL for (int s = 0; s < N / W; ++s) {
        UNROLL for (int l = 1; l < W; ++l) terms[s * W + l] = Op::of(terms[s * W + l - 1], terms[s * W + l]);
        whole[s] = terms[s * W + W - 1];
        before[s] = before_own_lane<Op>(whole[s], start, team);
        if (team > 32 && lane == 0) shared[s * 32 + threadIdx.x / 32] = whole[s];
    }
    if (team > 32) {
        __syncthreads();
        UNROLL for (int s = 0; s < N / W; ++s) whole[s] = lane < team / 32 ? shared[s * 32 + first_warp + lane] : start;
        __syncthreads();
        // Each lane now stands for one of the team's warps.
        UNROLL for (int s = 0; s < N / W; ++s) {
            const T before_warp = before_own_lane<Op>(whole[s], start, 32);
            before[s] = Op::of(from_lane_xor(before_warp, lane ^ (member / 32)), before[s]);
        }
    }
    UNROLL for (int s = 0; s < N / W; ++s) {
        const T earlier = Op::of(total, before[s]);
        UNROLL for (int l = 0; l < W; ++l) terms[s * W + l] = Op::of(earlier, terms[s * W + l]);
        carry(Op{}, total, excess, whole[s]);
    }
}

// The same down W columns. A thread's slots follow one another there, and then come those of the next member, who lies
// `teams` threads on. It needs room for W values from each thread.
template <class Op, class T, int N, int W>
ASCFUSE_INLINE void scan_columns(Pack<T, N> &terms, Pack<T, W> &total, Pack<T, W> &excess, T start, int member,
                                 int team, int teams, T *shared) {
    UNROLL for (int i = W; i < N; ++i) terms[i] = Op::of(terms[i - W], terms[i]);
    Pack<T, W> before = splat<T, W>(start), whole;
    UNROLL for (int l = 0; l < W; ++l) whole[l] = terms[N - W + l];
    if (team > 1) {
        store(shared + threadIdx.x * W, whole);
        __syncthreads();
        const T *const first = shared + (threadIdx.x - member * teams) * W;
        whole = load<W>(first);
        for (int other = 1; other < team; ++other) {
            if (other == member) before = whole;
            whole = merged<Op>(whole, load<W>(first + other * teams * W));
        }
        __syncthreads();
    }
    before = merged<Op>(total, before);
    UNROLL for (int i = 0; i < N; ++i) terms[i] = Op::of(before[i % W], terms[i]);
    UNROLL for (int l = 0; l < W; ++l) carry(Op{}, total[l], excess[l], whole[l]);
}

// Combines the values of the `team` threads that lie `teams` apart. Unless a team is one thread, `teams` is a power
// of two up to a warp, and each warp needs room for that many packs in shared memory.
template <class Op, class T, int N> ASCFUSE_INLINE Pack<T, N> across_column(Pack<T, N> pack, int teams, int team) {
    if (team == 1) return pack;
    for (int distance = 16; distance >= teams; distance /= 2) {
        UNROLL for (int l = 0; l < N; ++l) pack[l] = with_partner<Op>(pack[l], distance);
    }
    T *shared = shared_at<T>(0) + (threadIdx.x & (teams - 1)) * N;
    if (int(threadIdx.x % 32) < teams) store(shared + threadIdx.x / 32 * teams * N, pack);
    __syncthreads();
    // Each column is left to one thread.
    T *const columns = shared_at<T>(0);
    for (int column = threadIdx.x; column < teams * N; column += teams * team) {
        T state = columns[column];
        for (int warp = 1; warp < teams * team / 32; ++warp) state = Op::of(state, columns[warp * teams * N + column]);
        columns[column] = state;
    }
    __syncthreads();
    pack = load<N>(shared);
    __syncthreads();
    return pack;
}

// Combines the packs of the `teams` threads that lie `team` apart, and gives the result to the first of them.
// It needs room for a pack from each thread in shared memory.
template <class Op, class T, int N>
ASCFUSE_INLINE Pack<T, N> across_teams(Pack<T, N> pack, int teams, int team, T *shared) {
    const int own = threadIdx.x / team;
    for (int left = teams; left > 1; left = (left + 1) / 2) {
        const int half = (left + 1) / 2;
        if (own >= half && own < left) store(shared + threadIdx.x * N, pack);
        __syncthreads();
        if (own + half < left) pack = merged<Op>(pack, load<N>(shared + (threadIdx.x + half * team) * N));
    }
    __syncthreads();
    return pack;
}

} // namespace ascfuse_cuda
