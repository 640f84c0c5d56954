// Products of float32 matrices in 16-bit integers on one thread, for AVX2. products.py loads this.
//
// One instruction multiplies 16 such integers, against 8 floats. Each stretch of a row or column is scaled to the
// same length and rounded, so by the Cauchy-Schwarz inequality no sum overflows. Stretches are added in float32.

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace {

using Size = int64_t;
constexpr Size WIDTH = 16, ROWS = 4, STRETCH = 256;
constexpr float LENGTH = 32700;  // with room for rounding below 2^15

// An operand, as lines along the summed axis. One of the two strides is 1.
struct Lines {
    const float* data;
    Size count, stride, step;
};

struct Product {
    Lines rows, columns;
    Size depth;
    const float* bias;  // (columns), or null
    float* out;         // (rows, columns), dense
    bool half, add;     // `half` belongs to products.cpp
};

// One stretch of 16 lines. Neighbours on the summed axis share 32 bits.
struct alignas(64) Panel {
    float unit[WIDTH];  // what 1 stands for in each line
    int32_t pairs[STRETCH / 2][WIDTH];
};

inline __m256i first(Size count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(std::clamp<Size>(count, 0, 8)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// Only `left` elements exist from `p` on.
inline __m256 load(const float* p, Size left) { return left >= 8 ? _mm256_loadu_ps(p) : _mm256_maskload_ps(p, first(left)); }

inline void store(float* p, __m256 x, Size left) {
    if (left >= 8) _mm256_storeu_ps(p, x);
    else _mm256_maskstore_ps(p, first(left), x);
}

inline void transpose(__m256 (&rows)[8]) {
    __m256 mixed[8];
    for (int i = 0; i < 8; i += 2)
        mixed[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]), mixed[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    __m256 fours[8];
    for (int i : {0, 1, 4, 5}) {
        fours[i + i % 2] = _mm256_shuffle_ps(mixed[i], mixed[i + 2], 0x44);
        fours[i + i % 2 + 1] = _mm256_shuffle_ps(mixed[i], mixed[i + 2], 0xEE);
    }
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(fours[i], fours[i + 4], 0x31);
    }
}

// Notes eight lines' units, and gives their reciprocals. A line with NaN or infinity passes it on in its unit.
inline __m256 scales(float* units, __m256 squares) {
    const __m256 unit = _mm256_sqrt_ps(squares + 1e-30f) * (1 / LENGTH);  // the floor outweighs squares that underflow
    _mm256_store_ps(units, unit);
    return 1 / unit;
}

inline __m256i rounded(__m256 x) { return _mm256_cvtps_epi32(x); }

// Eight lines that each lie in one piece, into the panel's lines from `line` on.
inline void pack_along(Panel& panel, Size line, const float* data, Size stride, Size count, Size depth) {
    const float* lines[8];
    for (int i = 0; i < 8; i++) lines[i] = data + std::min<Size>(i, count - 1) * stride;
    __m256 rows[8] = {};
    for (Size k = 0; k < depth; k += 8)
        for (int i = 0; i < 8; i++) {
            const __m256 x = load(lines[i] + k, depth - k);
            __builtin_prefetch(lines[i] + k + 8 * stride, 0, 2);
            rows[i] += x * x;
        }
    transpose(rows);
    alignas(32) float scale[8];
    _mm256_store_ps(scale, scales(panel.unit + line, rows[0] + rows[1] + rows[2] + rows[3] + rows[4] + rows[5] + rows[6] + rows[7]));
    for (Size k = 0; k < depth; k += 16) {
        for (int i = 0; i < 8; i++) {
            const __m256 low = load(lines[i] + k, depth - k), high = load(lines[i] + k + 8, depth - k - 8);
            rows[i] = (__m256)_mm256_packs_epi32(rounded(low * scale[i]), rounded(high * scale[i]));
        }
        transpose(rows);
        constexpr int ORDER[] = {0, 1, 4, 5, 2, 3, 6, 7};  // packing interleaves its operands' halves
        for (int i = 0; i < 8; i++) _mm256_store_si256((__m256i*)(panel.pairs[k / 2 + ORDER[i]] + line), (__m256i)rows[i]);
    }
}

// Sixteen lines that lie side by side.
inline void pack_across(Panel& panel, const float* data, Size step, Size count, Size depth) {
    __m256 copy[STRETCH + 1][2], squares[2][2] = {};  // a stride of a power of two would evict them before the second pass
    for (Size k = 0; k < depth; k += 2)
        for (int odd = 0; odd < 2; odd++) {
            __builtin_prefetch(data + (k + odd) * step + 2 * WIDTH - 1, 0, 2);
            for (int n = 0; n < 2; n++) {
                const __m256 x = copy[k + odd][n] = k + odd < depth ? load(data + (k + odd) * step + 8 * n, count - 8 * n) : __m256{};
                squares[odd][n] += x * x;
            }
        }
    for (int n = 0; n < 2; n++) {
        const __m256 scale = scales(panel.unit + 8 * n, squares[0][n] + squares[1][n]);
        for (Size k = 0; k < depth; k += 2) {
            const __m256i even = rounded(copy[k][n] * scale), odd = _mm256_slli_epi32(rounded(copy[k + 1][n] * scale), 16);
            _mm256_store_si256((__m256i*)(panel.pairs[k / 2] + 8 * n), _mm256_blend_epi16(even, odd, 0xAA));
        }
    }
}

// The lines from `line` on, for `depth` elements from `start`. Lines past the operand's edge are never written out.
void pack(Panel& panel, const Lines& from, Size line, Size start, Size depth) {
    const float* data = from.data + line * from.stride + start * from.step;
    const Size count = from.count - line;
    if (from.step != 1) return pack_across(panel, data, from.step, count, depth);
    for (Size half = 0; half < std::min(WIDTH, count); half += 8)
        pack_along(panel, half, data + half * from.stride, from.stride, count - half, depth);
}

// In assembly, or the compiler regroups the sums and runs out of registers.
inline __m256i multiply_add(__m256i a, __m256i b, __m256i sum) {
    __m256i product;
    asm("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(a), "x"(b));
    return sum;
}

// ROWS x WIDTH of the result, which are summed in registers.
inline void tile(const Product& job, const Panel& left, const Panel& right, Size row, Size column, Size depth, bool fresh) {
    const Size top = row % WIDTH, width = job.columns.count;
    float* const out = job.out + row * width + column;
    for (int r = 0; r < ROWS; r++) __builtin_prefetch(out + r * width + 2 * WIDTH - 1, 1);
    __m256i sums[ROWS][2];
#pragma GCC unroll 4
    for (int r = 0; r < ROWS; r++) sums[r][0] = sums[r][1] = __m256i{};
#pragma GCC unroll 4
    for (Size k = 0; k < (depth + 1) / 2; k++) {
        const __m256i b[2] = {*(const __m256i*)right.pairs[k], *(const __m256i*)(right.pairs[k] + 8)};
#pragma GCC unroll 4
        for (int r = 0; r < ROWS; r++) {
            const __m256i a = _mm256_set1_epi32(left.pairs[k][top + r]);
            sums[r][0] = multiply_add(a, b[0], sums[r][0]), sums[r][1] = multiply_add(a, b[1], sums[r][1]);
        }
    }
#pragma GCC unroll 2
    for (int n = 0; n < 2; n++) {
        const Size real = width - column - 8 * n;
        const __m256 bias = fresh && job.bias ? load(job.bias + column + 8 * n, real) : __m256{};
#pragma GCC unroll 4
        for (int r = 0; r < ROWS; r++) {
            if (row + r >= job.rows.count) break;
            float* const place = out + r * width + 8 * n;
            const __m256 sum = _mm256_cvtepi32_ps(sums[r][n]) * left.unit[top + r] * _mm256_load_ps(right.unit + 8 * n);
            store(place, sum + (fresh ? bias : load(place, real)), real);
        }
    }
}

}  // namespace

extern "C" {

int emmt_interface() { return 2; }

// Zen 2 multiplies integers half as fast, and with AVX-512 floats keep up.
int emmt_pays() { return __builtin_cpu_is("znver3") != 0; }

void emmt_product(const Product* given) {
    const Product job = *given;
    constexpr Size BLOCK = 32 * WIDTH;  // columns whose panels stay in the second cache
    const Size rows = job.rows.count, columns = job.columns.count;
    static thread_local std::vector<Panel> lefts, rights(BLOCK / WIDTH);
    const bool reused = columns > BLOCK;  // otherwise one panel of rows at a time will do
    lefts.resize(std::max<Size>(lefts.size(), reused ? rows / WIDTH + 1 : 1));
    for (Size start = 0; start < job.depth; start += STRETCH) {
        const Size depth = std::min(STRETCH, job.depth - start);
        const bool fresh = start == 0 && !job.add;
        for (Size from = 0; from < columns; from += BLOCK) {
            const Size to = std::min(from + BLOCK, columns);
            Panel* const right = rights.data();
            for (Size column = from; column < to; column += WIDTH) pack(right[(column - from) / WIDTH], job.columns, column, start, depth);
            for (Size top = 0; top < rows; top += WIDTH) {
                Panel& left = lefts[reused ? top / WIDTH : 0];
                if (from == 0) pack(left, job.rows, top, start, depth);
                for (Size column = from; column < to; column += WIDTH)
                    for (Size row = top; row < std::min(top + WIDTH, rows); row += ROWS)
                        tile(job, left, right[(column - from) / WIDTH], row, column, depth, fresh);
            }
        }
    }
}
}
