// What a warp does to its tiles of a matrix product or of attention, for the kernels beside this file.
#pragma once
#include "ascfuse_reduce.cuh"
#include "ascfuse_warp.cuh"

namespace ascfuse_cuda {

// A lane's share of M by N blocks of 16 by 8 sums.
template <class T, int M, int N> using Sums = Pack<Pack<Pack<T, 4>, N>, M>;

// As `stage`, with zeros where the elements do not exist.
template <int N, class T> ASCFUSE_INLINE void stage_if(bool exists, T *to, const T *from) {
#ifdef ASCFUSE_PTX
    constexpr int bytes = sizeof(T) * N;
    const uint32_t address = __cvta_generic_to_shared(to), taken = exists ? bytes : 0;
    if constexpr (bytes == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(taken) : "memory");
        return;
    } else if constexpr (bytes >= 4) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(bytes), "r"(taken)
                     : "memory");
        return;
    }
#endif
    store(to, load_if<N>(exists, from, T{}));
}

// Attention, after FlashAttention-2 (Dao, 2023). A warp has M blocks of 16 queries, and meets the keys in chunks.

// Which way a tile in shared memory is contiguous.
enum Order { AlongDepth, AcrossDepth };

// One step of 16 lines of a right factor. With `Paired`, a lane gets neighbouring floats, as it has of a block of sums.
template <Order order, int Pitch, bool Paired, class T>
ASCFUSE_INLINE Pack<RightFragment, 2> right_fragments(const T *tile, int line, int depth) {
    constexpr int half_step = 16 / sizeof(T);
    const int lane = lane_in_warp();
    Pack<uint32_t, 4> words;
    if constexpr (order == AlongDepth && (sizeof(T) == 2 || !Paired)) {
        words = load_blocks<false>(tile + (line + lane / 16 * 8 + lane % 8) * Pitch + depth + lane / 8 % 2 * half_step);
    } else if constexpr (sizeof(T) == 2) {
        words = load_blocks<true>(tile + (depth + lane % 16) * Pitch + line + lane / 16 * 8);
    } else {
        UNROLL for (int i = 0; i < 4; ++i) {
            const int own_line = line + i / 2 * 8 + lane_group();
            const int own_depth = depth + (Paired ? 2 * lane_place() + i % 2 : lane_place() + i % 2 * 4);
            const int at = order == AlongDepth ? own_line * Pitch + own_depth : own_depth * Pitch + own_line;
            words[i] = bits_as<uint32_t>(tile[at]);
        }
    }
    return bits_as<Pack<RightFragment, 2>>(words);
}

// Adds one step of the product of `left` and all the lines of `tile`.
template <Order order, int Pitch, bool Paired, class T, int M, int N>
ASCFUSE_INLINE void add_step(Sums<float, M, N> &sums, const Pack<LeftFragment, M> &left, const T *tile, int depth) {
    UNROLL for (int n = 0; n < N; n += 2) {
        const Pack<RightFragment, 2> right = right_fragments<order, Pitch, Paired>(tile, 8 * n, depth);
        UNROLL for (int m = 0; m < M; ++m) {
            multiply_step(T{}, sums[m][n], left[m], right[0]);
            multiply_step(T{}, sums[m][n + 1], left[m], right[1]);
        }
    }
}

// Adds the product of the warp's queries and a chunk of keys.
template <int Depth, int QueryPitch, Order order, int Pitch, class T, int M, int N>
ASCFUSE_INLINE void add_scores(Sums<float, M, N> &scores, const T *queries, const T *keys) {
    constexpr int step = 32 / sizeof(T);
    const T *own_row = queries + lane_in_warp() % 16 * QueryPitch + lane_in_warp() / 16 * (step / 2);
    // A step of floats is long enough as it is.
    [[maybe_unused]] constexpr int copies = sizeof(T) == 2 ? Depth / step : 2;
    UNROLL_BY(copies) for (int depth = 0; depth < Depth; depth += step) {
        Pack<LeftFragment, M> left;
        UNROLL for (int m = 0; m < M; ++m) left[m] = load_blocks<false>(own_row + 16 * m * QueryPitch + depth);
        add_step<order, Pitch, false>(scores, left, keys, depth);
    }
}

// Turns logits into weights, relative to the highest of their row so far, and brings the earlier sums to that scale.
// A row's four lanes share its peak, and each keeps its own part of the total.
template <int M, int N, int Columns>
ASCFUSE_INLINE void weigh(Sums<float, M, N> &scores, Pack<ExpSum, 2 * M> &rows, Sums<float, M, Columns> &sums) {
    UNROLL for (int r = 0; r < 2 * M; ++r) {
        const int m = r / 2, first = r % 2 * 2;
        float peak = rows[r].peak;
        UNROLL for (int i = 0; i < 2 * N; ++i) peak = maximum(peak, scores[m][i / 2][first + i % 2]);
        peak = with_partner<Max>(with_partner<Max>(peak, 1), 2);
        const float base = ExpSum::base(peak), scale = exp_coarse(rows[r].peak - base);
        float total = 0;
        UNROLL for (int i = 0; i < 2 * N; ++i) {
            float &score = scores[m][i / 2][first + i % 2];
            score = exp_coarse(score - base);
            total += score;
        }
        rows[r] = {peak, rows[r].result * scale + total};
        UNROLL for (int i = 0; i < 2 * Columns; ++i) sums[m][i / 2][first + i % 2] *= scale;
    }
}

// Adds the product of the weights and a chunk of values. Blocks of sums lie as a left factor must.
template <Order order, int Pitch, class T, int M, int N, int Columns>
ASCFUSE_INLINE void add_weighted(Sums<float, M, Columns> &sums, const Sums<float, M, N> &weights, const T *values) {
    UNROLL for (int n = 0; n < N; n += 4 / sizeof(T)) {
        Pack<LeftFragment, M> left;
        UNROLL for (int i = 0; i < 4 * M; ++i) {
            const int m = i / 4, row = i % 2, half = i / 2 % 2;
            if constexpr (sizeof(T) == 2) {
                left[m][i % 4] = narrow_pair(T{}, weights[m][n + half][2 * row], weights[m][n + half][2 * row + 1]);
            } else {
                left[m][i % 4] = bits_as<uint32_t>(weights[m][n][2 * row + half]);
            }
        }
        add_step<order, Pitch, true>(sums, left, values, 8 * n);
    }
}

// Writes the first `count` of the warp's rows, 8 floats longer than they are: each ends in its peak and its total.
template <int M, int Columns>
ASCFUSE_INLINE void leave_rows(float *to, const Sums<float, M, Columns> &sums, Pack<ExpSum, 2 * M> rows, int count) {
    UNROLL for (int r = 0; r < 2 * M; ++r) {
        const int m = r / 2, first = r % 2 * 2, row = 8 * r + lane_group();
        const float total = with_partner<Sum>(with_partner<Sum>(rows[r].result, 1), 2);
        float *own = to + row * (8 * Columns + 8) + 2 * lane_place();
        if (row >= count) continue;
        UNROLL for (int n = 0; n < Columns; ++n) {
            store(own + 8 * n, Pack<float, 2>{sums[m][n][first], sums[m][n][first + 1]});
        }
        store(own + 8 * Columns, Pack<float, 2>{rows[r].peak, total});
    }
}

// Merges N sums from `column` on, over the parts of a row that lie `stride` apart, and gives the row's peak and total.
// Where every logit is minus infinity, a softmax is NaN.
template <int N, int Length>
ASCFUSE_INLINE Pack<float, N> merged_row(ExpSum &whole, const float *row, int column, int parts, int stride) {
    whole = {-INFINITY, 0};
    UNROLL_BY(8) for (int part = 0; part < parts; ++part) whole.peak = maximum(whole.peak, row[part * stride + Length]);
    Pack<float, N> sums{};
    UNROLL_BY(8) for (int part = 0; part < parts; ++part) {
        const Pack<float, 2> state = load<2>(row + part * stride + Length);
        const Pack<float, N> own = load<N>(row + part * stride + column);
        const float scale = exp_coarse(state[0] - whole.peak);
        whole.result += state[1] * scale;
        UNROLL for (int l = 0; l < N; ++l) sums[l] += own[l] * scale;
    }
    return sums;
}

// Skinny products. Each lane has 16 bytes of depth from a few neighbouring lines of each factor, straight from memory.
// Which terms meet in which step does not matter, as long as both factors agree.

template <class T, int Run, int Lines> using Runs = Pack<Pack<T, Run>, Lines>;

template <class T, class Wide, int Run, int Lines, int M, int N>
ASCFUSE_INLINE void multiply_runs(Sums<Wide, M, N> &sums, const Runs<T, Run, Lines> &columns,
                                  const Runs<T, Run, N> &rows) {
    static_assert(Lines == 2 * M, "two lines make a block");
    const auto left = bits_as<Pack<Pack<uint32_t, 4>, Lines>>(columns);
    const auto right = bits_as<Pack<Pack<RightFragment, 2>, N>>(rows);
    UNROLL for (int i = 0; i < 2 * M; ++i) {
        const int step = i / M, m = i % M;
        const Pack<uint32_t, 4> &even = left[2 * m], &odd = left[2 * m + 1];
        const LeftFragment a{even[2 * step], odd[2 * step], even[2 * step + 1], odd[2 * step + 1]};
        UNROLL for (int n = 0; n < N; ++n) multiply_step(T{}, sums[m][n], a, right[n][step]);
    }
}

// Writes the warp's 8 N rows of 16 M columns.
template <int Pitch, class T, int M, int N> ASCFUSE_INLINE void leave_runs(T *to, const Sums<T, M, N> &sums) {
    UNROLL for (int i = 0; i < 4 * M * N; ++i) {
        const int m = i / (4 * N), n = i / 4 % N;
        to[((2 * lane_place() + i % 2) * N + n) * Pitch + (lane_group() * M + m) * 2 + i / 2 % 2] = sums[m][n][i % 4];
    }
}

// The sum of `count` values that lie `stride` apart, in order.
template <class T> ASCFUSE_INLINE T sum_of_parts(const T *first, int count, int stride) {
    T total = first[0];
    UNROLL_BY(8) for (int part = 1; part < count; ++part) total = Sum::of(total, first[part * stride]);
    return total;
}

} // namespace ascfuse_cuda
