// CPU kernels for dropout, attention over short sentences, and the loss's softmax.
//
// They use neither torch's nor Python's headers, so one build serves every version of both. native.py loads
// them, and each has a plain torch form beside its caller. Data is float32 or bfloat16; sums are float32.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

using Size = int64_t;
using Half = uint16_t;  // bfloat16: the upper half of a float32
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES), aligned(4)));
typedef Half Halves __attribute__((vector_size(2 * LANES), aligned(2)));

inline Size padded(Size n, Size multiple) { return (n + multiple - 1) / multiple * multiple; }
inline Floats& at(float* p) { return *reinterpret_cast<Floats*>(p); }
inline Floats splat(float x) { return x - Floats{}; }
inline Floats load(const float* p) { return *reinterpret_cast<const Floats*>(p); }
inline void store(float* p, Floats x) { at(p) = x; }

inline Floats load(const Half* p) {
    Words bits;
    for (int i = 0; i < LANES; i++) bits[i] = p[i];
    return (Floats)(bits << 16);
}

inline void store(Half* p, Floats x) {
    Words bits = (Words)x;
    *reinterpret_cast<Halves*>(p) = __builtin_convertvector((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, Halves);
}

// The same for the last vector of a row, of which only `left` elements exist.
template <class T> inline Floats load(const T* p, Size left) {
    if (left >= LANES) return load(p);
    T tail[LANES] = {};
    std::memcpy(tail, p, left * sizeof(T));
    return load(tail);
}

template <class T> inline void store(T* p, Floats x, Size left) {
    if (left >= LANES) return store(p, x);
    T tail[LANES];
    store(tail, x);
    std::memcpy(p, tail, left * sizeof(T));
}

inline float sum(Floats x) {
    float total = 0;
    for (int i = 0; i < LANES; i++) total += x[i];
    return total;
}

// e^x for x <= 0, as 2^n * e^r with |r| <= ln(2)/2. Results that would lead to slow denormals are zero.
inline Floats exponential(Floats x) {
    constexpr float ROUNDER = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits
    Floats shifted = x * 1.44269504f + ROUNDER, n = shifted - ROUNDER;
    Floats r = x - n * 0.693145752f - n * 1.42860677e-6f;
    Floats series = splat(1.f / 720);
    for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
    return x < -50.f ? Floats{} : series * (Floats)(((Words)shifted + 127) << 23);
}

// An element's fate is a hash of the seed and its index, so the backward pass needs no stored mask.
struct Dropout {
    uint64_t seed;
    float rate;

    static Words mix(Words x) {
        x = (x ^ x >> 16) * 0x85EBCA6Bu;
        x = (x ^ x >> 13) * 0xC2B2AE35u;
        return x ^ x >> 16;
    }

    Floats factors(Size first) const {
        Words index;
        for (int i = 0; i < LANES; i++) index[i] = i;
        Words bits = mix(mix(index + uint32_t(first + seed)) ^ uint32_t((seed >> 32) + (first >> 32)));
        return bits < uint32_t(rate * 4294967296.0) ? Floats{} : splat(1 / (1 - rate));
    }
};

template <class T> void drop(const T* x, T* y, Size count, Dropout dropout, int threads) {
#pragma omp parallel for num_threads(threads) if (count > 1 << 15)
    for (Size i = 0; i < count; i += LANES) store(y + i, load(x + i, count - i) * dropout.factors(i), count - i);
}

// One row's softmax: the probabilities are `odds` times `share`, and zero past the row's end.
struct Softmax {
    std::vector<float> buffer;
    float* const odds;
    float share, log_norm, logit_sum, right;  // `right` is the target's logit

    explicit Softmax(Size width) : buffer(padded(width, LANES)), odds(buffer.data()) {}

    template <class T> void read(const T* line, Size width, Size target) {
        const Size end = buffer.size();
        Floats all = {}, peaks = splat(-INFINITY), totals = {};
        for (Size i = 0; i < end; i += LANES) all += at(odds + i) = load(line + i, width - i);
        std::fill(odds + width, odds + end, -INFINITY);
        for (Size i = 0; i < end; i += LANES) peaks = at(odds + i) > peaks ? at(odds + i) : peaks;
        float peak = peaks[0];
        for (int i = 1; i < LANES; i++) peak = std::max(peak, peaks[i]);
        right = odds[target];
        for (Size i = 0; i < end; i += LANES) totals += at(odds + i) = exponential(at(odds + i) - peak);
        share = 1 / sum(totals), log_norm = peak + std::log(sum(totals)), logit_sum = sum(all);
    }
};

struct Loss {
    void* logits;  // (rows, width), each row to be overwritten with its gradient
    const int64_t* target;
    float* losses;  // (rows, 2): the smoothed loss, and the plain one
    Size rows, width;
    float smoothing, consistency;  // with `consistency`, the second half of the rows are twins of the first

    float spread() const { return smoothing / (width - 1); }
    float focus() const { return 1 - smoothing - spread(); }

    void write(Size row, const Softmax& p, float divergence) const {
        losses[2 * row] = p.log_norm - focus() * p.right - spread() * p.logit_sum + consistency * divergence;
        losses[2 * row + 1] = p.log_norm - p.right;
    }
};

template <class T> void smoothed_loss(const Loss job, int threads) {
    const Size width = job.width;
    const float spread = job.spread();
#pragma omp parallel num_threads(threads)
    {
        Softmax p(width);
#pragma omp for
        for (Size row = 0; row < job.rows; row++) {
            T* line = static_cast<T*>(job.logits) + row * width;
            p.read(line, width, job.target[row]);
            job.write(row, p, 0);
            const float share = p.share;
            p.odds[job.target[row]] -= job.focus() / share;
            for (Size i = 0; i < width; i += LANES) store(line + i, at(p.odds + i) * share - spread, width - i);
        }
    }
}

// R-Drop. With d = log p - log q, the two KL divergences have the gradient p (d - KL(p || q)) + p - q.
template <class T> void twin_loss(const Loss job, int threads) {
    const Size width = job.width, pairs = job.rows / 2;
    const float spread = job.spread(), focus = job.focus(), weight = job.consistency;
#pragma omp parallel num_threads(threads)
    {
        Softmax first(width), second(width);
#pragma omp for
        for (Size row = 0; row < pairs; row++) {
            T *one = static_cast<T*>(job.logits) + row * width, *two = one + pairs * width;
            const Size target = job.target[row];
            first.read(one, width, target), second.read(two, width, target);
            const float offset = first.log_norm - second.log_norm, p_share = first.share, q_share = second.share;
            auto difference = [&](Size i) { return load(one + i, width - i) - load(two + i, width - i) - offset; };
            Floats under_p = {}, under_q = {};
            for (Size i = 0; i < width; i += LANES) {
                const Floats d = difference(i);
                under_p += at(first.odds + i) * d, under_q += at(second.odds + i) * d;
            }
            const float from_q = sum(under_p) * p_share, from_p = -sum(under_q) * q_share;
            job.write(row, first, from_q), job.write(row + pairs, second, from_p);
            for (Size i = 0; i < width; i += LANES) {
                const Floats d = difference(i), p = at(first.odds + i) * p_share, q = at(second.odds + i) * q_share;
                Floats wanted = splat(spread);
                if (i <= target && target < i + LANES) wanted[target - i] += focus;
                store(one + i, p - wanted + weight * (p * (d - from_q) + p - q), width - i);
                store(two + i, q - wanted + weight * (q * (-d - from_p) + q - p), width - i);
            }
        }
    }
}

// A (time, batch, heads * dim) tensor whose last axis is dense; `stride` leads from one token to the next.
struct Tokens {
    void* data;
    Size stride;
};

struct Attention {
    Tokens query, key, value, out, grad_query, grad_key, grad_value;  // backwards, `out` holds its gradient
    const bool* padding;                                              // (batch, keys), or null
    const float* bias;                                                // (queries, keys), or null
    Size queries, keys, batch, heads, dim;
    Dropout dropout;
};

constexpr int BLOCK = std::max(LANES, 8);

// Scratch space padded to whole blocks, so that no loop has a remainder.
struct Matrix {
    const Size width;
    std::vector<float> data;
    Matrix(Size rows, Size columns) : width(padded(columns, BLOCK)), data(padded(rows, BLOCK) * width) {}
    float* operator[](Size row) { return data.data() + row * width; }
};

// The first `rows` of c = a b, or of a' b, summed over `inner`. A tile of ROWS x VECTORS stays in registers.
template <bool transposed, int ROWS, int VECTORS> void tiles(Matrix& c, Matrix& a, Matrix& b, Size rows, Size inner) {
    for (Size i = 0; i < rows; i += ROWS)
        for (Size j = 0; j < c.width; j += VECTORS * LANES) {
            Floats sums[ROWS][VECTORS] = {};
            for (Size k = 0; k < inner; k++)
                for (int r = 0; r < ROWS; r++)
                    for (int n = 0; n < VECTORS; n++)
                        sums[r][n] += (transposed ? a[k][i + r] : a[i + r][k]) * at(b[k] + j + n * LANES);
            for (int r = 0; r < ROWS; r++)
                for (int n = 0; n < VECTORS; n++) at(c[i + r] + j + n * LANES) = sums[r][n];
        }
}

template <bool transposed> void multiply(Matrix& c, Matrix& a, Matrix& b, Size rows, Size inner) {
    if (c.width % (2 * LANES)) tiles<transposed, 8, 1>(c, a, b, rows, inner);
    else tiles<transposed, 4, 2>(c, a, b, rows, inner);
}

// Transposes a square of vectors by exchanging its off-diagonal blocks of side SIDE, then half that, and so on.
template <int SIDE, int... LANE> inline void transpose(Floats* rows, std::integer_sequence<int, LANE...> lanes) {
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        if (!(i & SIDE)) {
            const Floats upper = rows[i], lower = rows[i + SIDE];
            rows[i] = Floats{(LANE & SIDE ? lower[LANE ^ SIDE] : upper[LANE])...};
            rows[i + SIDE] = Floats{(LANE & SIDE ? lower[LANE] : upper[LANE ^ SIDE])...};
        }
    if constexpr (SIDE > 1) transpose<SIDE / 2>(rows, lanes);
}

// One head of one sentence. Weights are kept as (keys, queries), so a softmax is vector arithmetic down the rows.
template <class T> class Head {
    const Attention& job;
    const Size queries = job.queries, dim = job.dim;
    const float scale = 1 / std::sqrt(float(dim));
    Size sentence = 0, head = 0, keys = 0;
    std::vector<Size> real;  // the keys that are not padding
    Matrix q{queries, dim}, k{job.keys, dim}, v{job.keys, dim}, turned{dim, queries}, grad{queries, dim};
    Matrix weights{job.keys, queries}, kept{job.keys, queries}, grad_weights{job.keys, queries};
    Matrix result{std::max(queries, job.keys), dim};

    T* token(Tokens tokens, Size time) {
        T* start = static_cast<T*>(tokens.data) + (time * job.batch + sentence) * tokens.stride + head * dim;
        // A sentence's tokens lie too far apart for the processor to foresee the next sentence's.
        __builtin_prefetch(start + tokens.stride, 0, 2);
        __builtin_prefetch(start + tokens.stride + dim - 1, 0, 2);
        return start;
    }

    void read(Matrix& to, Tokens from, Size rows, const Size* times = nullptr) {
        for (Size row = 0; row < rows; row++) {
            const T* source = token(from, times ? times[row] : row);
            for (Size i = 0; i < dim; i += LANES) at(to[row] + i) = load(source + i, dim - i);
        }
    }

    void write(Tokens to, Size rows, const Size* times = nullptr) {
        for (Size row = 0; row < rows; row++) {
            T* target = token(to, times ? times[row] : row);
            for (Size i = 0; i < dim; i += LANES) store(target + i, at(result[row] + i), dim - i);
        }
    }

    Matrix& turn(Matrix& by_query) {
        for (Size t = 0; t < queries; t += LANES)
            for (Size i = 0; i < dim; i += LANES) {
                Floats square[LANES];
                for (int r = 0; r < LANES; r++) square[r] = at(by_query[t + r] + i);
                transpose<LANES / 2>(square, std::make_integer_sequence<int, LANES>());
                for (int r = 0; r < LANES; r++) at(turned[i + r] + t) = square[r];
            }
        return turned;
    }

    // Fills `weights` with the softmax, and `kept` with what dropout leaves of it.
    void weigh() {
        multiply<false>(weights, k, turn(q), keys, dim);
        for (Size s = 0; job.bias && s < keys; s++)
            for (Size t = 0; t < queries; t++) weights[s][t] += job.bias[t * job.keys + real[s]] * (1 / scale);
        for (Size t = 0; t < queries; t += LANES) {
            Floats peak = splat(-3e38f), total = {};
            for (Size s = 0; s < keys; s++) peak = at(weights[s] + t) > peak ? at(weights[s] + t) : peak;
            for (Size s = 0; s < keys; s++) total += at(weights[s] + t) = exponential((at(weights[s] + t) - peak) * scale);
            const Floats share = total == 0 ? Floats{} : 1 / total;  // a query with nothing to read gets zeros
            for (Size s = 0; s < keys; s++) {
                Floats weight = at(weights[s] + t) *= share;
                const Size index = ((sentence * job.heads + head) * job.keys + s) * queries + t;
                at(kept[s] + t) = job.dropout.rate ? weight * job.dropout.factors(index) : weight;
            }
        }
    }

    void backward() {
        read(grad, job.out, queries);
        multiply<false>(result, kept, grad, keys, queries);
        write(job.grad_value, keys, real.data());
        multiply<false>(grad_weights, v, turn(grad), keys, dim);
        for (Size t = 0; t < queries; t += LANES) {
            Floats mean = {};
            for (Size s = 0; s < keys; s++) mean += at(grad_weights[s] + t) *= at(kept[s] + t);
            for (Size s = 0; s < keys; s++)
                at(grad_weights[s] + t) = (at(grad_weights[s] + t) - at(weights[s] + t) * mean) * scale;
        }
        multiply<false>(result, grad_weights, q, keys, queries);
        write(job.grad_key, keys, real.data());
        multiply<true>(result, grad_weights, k, queries, keys);
        write(job.grad_query, queries);
    }

   public:
    explicit Head(const Attention& job) : job(job) {}

    void run(Size number) {
        sentence = number / job.heads, head = number % job.heads;
        const bool backwards = job.grad_query.data;
        real.clear();
        for (Size s = 0; s < job.keys; s++)
            if (!job.padding || !job.padding[sentence * job.keys + s]) real.push_back(s);
            else if (backwards)
                for (Tokens unread : {job.grad_key, job.grad_value}) std::fill_n(token(unread, s), dim, T(0));
        keys = real.size();
        read(q, job.query, queries);
        read(k, job.key, keys, real.data());
        read(v, job.value, keys, real.data());
        weigh();  // cheaper to repeat than to store
        if (backwards) return backward();
        multiply<true>(result, kept, v, queries, keys);
        write(job.out, queries);
    }
};

template <class T> void attend(const Attention& job, int threads) {
#pragma omp parallel num_threads(threads)
    {
        Head<T> head(job);
#pragma omp for
        for (Size number = 0; number < job.batch * job.heads; number++) head.run(number);
    }
}

}  // namespace

extern "C" {

// native.py refuses a library that was built from another form of these functions.
int emmt_interface() { return 2; }

void emmt_dropout(void* x, void* y, Size count, Dropout dropout, bool half, int threads) {
    if (half) drop(static_cast<Half*>(x), static_cast<Half*>(y), count, dropout, threads);
    else drop(static_cast<float*>(x), static_cast<float*>(y), count, dropout, threads);
}

void emmt_loss(const Loss* job, bool half, int threads) {
    if (job->consistency) (half ? twin_loss<Half> : twin_loss<float>)(*job, threads);
    else (half ? smoothed_loss<Half> : smoothed_loss<float>)(*job, threads);
}

void emmt_attention(const Attention* job, bool half, int threads) {
    if (half) attend<Half>(*job, threads);
    else attend<float>(*job, threads);
}
}
