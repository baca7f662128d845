// eigh and its gradient for batches of small matrices: one thread holds one matrix in its registers.
// Constant: N, the size.

using Real = decltype(re(T()));
using Index = long long;
constexpr Real EPSILON = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;
constexpr int MAX_EXPONENT = sizeof(Real) == 4 ? 126 : 1022;
// The largest entry is scaled to 2 to this power, so that the squares of small entries stay in range.
constexpr int TOP_EXPONENT = MAX_EXPONENT / 2 - 8;
constexpr Real SMALLEST_NORMAL = sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022;
constexpr int MAX_SWEEPS = 40;

#define EACH(i, from, to) _Pragma("unroll") for (int i = from; i < to; ++i)

template <class V> __device__ void swap_if(bool condition, V& a, V& b) {
    V first = condition ? b : a, second = condition ? a : b;
    a = first, b = second;
}

// Only the entries of `a` above the diagonal are kept; the diagonal is `w`.
__device__ T entry(T (&a)[N][N], int i, int j) { return i < j ? a[i][j] : conjugate(a[j][i]); }
__device__ void set_entry(T (&a)[N][N], int i, int j, T value) {
    if (i < j) a[i][j] = value;
    else a[j][i] = conjugate(value);
}

extern "C" __global__ void eigh(
    const T* __restrict__ x, Real* __restrict__ values, T* __restrict__ vectors, Index count, int upper, double pivot
) {
    Index at = (Index)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    x += at * N * N, values += at * N, vectors += at * N * N;

    T a[N][N], v[N][N];
    Real w[N], largest = 0, poison = 0;
    EACH(i, 0, N) EACH(j, i, N) {
        a[i][j] = i == j ? T(re(x[i * N + i])) : upper ? x[i * N + j] : conjugate(x[j * N + i]);
        largest = fmax(largest, fmax(fabs(re(a[i][j])), fabs(im(a[i][j]))));
        poison += re(a[i][j]) * 0 + im(a[i][j]) * 0;  // NaN once any entry is NaN or infinite.
    }
    if (poison != 0) {
        Real nan_parts[2] = {poison, poison};
        T nan_entry;
        memcpy(&nan_entry, nan_parts, sizeof(T));
        EACH(i, 0, N) values[i] = poison;
        EACH(i, 0, N * N) vectors[i] = nan_entry;
        return;
    }
    int exponent;
    frexp(largest, &exponent);
    exponent = max(-MAX_EXPONENT, min(exponent - TOP_EXPONENT, MAX_EXPONENT));
    Real shrink = ldexp(Real(1), -exponent);
    EACH(i, 0, N) {
        w[i] = re(a[i][i]) * shrink;
        EACH(j, i + 1, N) a[i][j] = a[i][j] * shrink;
        EACH(j, 0, N) v[i][j] = T(Real(i == j));
    }

    bool rotated = true;
#pragma unroll 1
    for (int sweep = 0; rotated && sweep < MAX_SWEEPS; ++sweep) {
        rotated = false;
        EACH(p, 0, N) EACH(q, p + 1, N) {
            Real coupling = abs2(a[p][q]), gap = w[q] - w[p];
            if (coupling > EPSILON * EPSILON / 16 * fabs(w[p] * w[q]) + SMALLEST_NORMAL) {
                rotated = true;
                Real ratio = 2 / (gap + copysign(sqrt(gap * gap + 4 * coupling), gap)), shift = ratio * coupling;
                Real c = 1 / sqrt(1 + ratio * shift);
                T s = a[p][q] * (ratio * c);
                w[p] -= shift, w[q] += shift, a[p][q] = T(0);
                EACH(k, 0, N) {
                    T left = v[k][p], right = v[k][q];
                    v[k][p] = left * c - conjugate(s) * right, v[k][q] = s * left + right * c;
                    if (k == p || k == q) continue;
                    left = entry(a, k, p), right = entry(a, k, q);
                    set_entry(a, k, p, left * c - conjugate(s) * right);
                    set_entry(a, k, q, s * left + right * c);
                }
            }
        }
    }

    EACH(pass, 1, N) EACH(j, 0, N - pass) {
        bool descending = w[j] > w[j + 1];
        swap_if(descending, w[j], w[j + 1]);
        EACH(k, 0, N) swap_if(descending, v[k][j], v[k][j + 1]);
    }
    EACH(j, 0, N) {
        values[j] = ldexp(w[j], exponent);
        T first_large = v[N - 1][j];
        Real length2 = abs2(first_large);
        EACH(k, 1, N) {
            T candidate = v[N - 1 - k][j];
            length2 += abs2(candidate);
            if (abs2(candidate) > Real(pivot)) first_large = candidate;
        }
        T phase = conjugate(first_large) / sqrt(abs2(first_large) * length2);
        EACH(k, 0, N) v[k][j] = v[k][j] * phase;
    }
    EACH(i, 0, N) EACH(j, 0, N) vectors[i * N + j] = v[i][j];
}

// `first` receives the lowest index of a matrix that depends on a phase, then of one that depends on a tie.
extern "C" __global__ void eigh_grad(
    const Real* __restrict__ values, const T* __restrict__ vectors, const Real* __restrict__ values_grad,
    const T* __restrict__ vectors_grad, T* __restrict__ out, unsigned long long* first, Index count,
    int has_values_grad, int has_vectors_grad, double tie_tolerance, double asymmetry_tolerance
) {
    Index at = (Index)blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count) return;
    T v[N][N], m[N][N];
    Real w[N], dw[N], reach[N], w_scale = 0, dw_scale = 0, m_scale = 0, turning = 0;
    bool used[N], depends_on_tie = false;
    EACH(i, 0, N) {
        w[i] = values[at * N + i], dw[i] = has_values_grad ? values_grad[at * N + i] : 0;
        w_scale = fmax(w_scale, fabs(w[i])), dw_scale = fmax(dw_scale, fabs(dw[i]));
        used[i] = false, reach[i] = 0;
        EACH(j, 0, N) v[i][j] = vectors[(at * N + i) * N + j], m[i][j] = T(0);
    }
    if (has_vectors_grad) {
        EACH(k, 0, N) EACH(j, 0, N) {
            T dv = vectors_grad[(at * N + k) * N + j];
            EACH(i, 0, N) m[i][j] = m[i][j] + conjugate(v[k][i]) * dv;
        }
        EACH(i, 0, N) EACH(j, 0, N) {
            used[j] |= re(m[i][j]) != 0 || im(m[i][j]) != 0;
            reach[j] = fmax(reach[j], magnitude(m[i][j]));
            if (sizeof(T) != sizeof(Real)) m_scale = fmax(m_scale, magnitude(m[i][j]));
            if (i == j) turning = fmax(turning, fabs(im(m[i][i])));
        }
    }
    EACH(i, 0, N) {
        m[i][i] = T(dw[i]);
        EACH(j, i + 1, N) {
            Real gap = w[j] - w[i];
            bool tied = fabs(gap) <= Real(tie_tolerance) * w_scale;
            bool told_apart = gap == 0 && fabs(dw[j] - dw[i]) > Real(asymmetry_tolerance) * dw_scale;
            depends_on_tie |= tied && (used[i] || used[j] || told_apart);
            Real narrow = Real(asymmetry_tolerance * asymmetry_tolerance);
            bool cancelled = magnitude(m[i][j] - conjugate(m[j][i])) < narrow * fmax(reach[i], reach[j]);
            depends_on_tie |= cancelled && fabs(gap) <= narrow * w_scale;
            m[i][j] = tied || !has_vectors_grad ? T(0) : (m[i][j] - conjugate(m[j][i])) / gap * Real(0.5);
            m[j][i] = conjugate(m[i][j]);
        }
    }
    if (turning > Real(asymmetry_tolerance) * m_scale) atomicMin(first, (unsigned long long)at);
    if (depends_on_tie) atomicMin(first + 1, (unsigned long long)at);

    EACH(i, 0, N) {
        T row[N];
        EACH(j, 0, N) {
            row[j] = T(0);
            EACH(k, 0, N) row[j] = row[j] + v[i][k] * m[k][j];
        }
        EACH(j, 0, N) {
            T total = T(0);
            EACH(k, 0, N) total = total + row[k] * conjugate(v[j][k]);
            out[(at * N + i) * N + j] = total;
        }
    }
}
