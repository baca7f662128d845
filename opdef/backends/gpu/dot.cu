// Row-wise inner products. GROUP threads share one stretch of a row, and a row has `splits` stretches.
// Constants: RANK batch dims, GROUP, WIDTH elements per load, and SPLIT, whether partial sums are written.

using Sum = Widened<T>::type;
using Index = long long;

struct Layout {
    Index rows, length, splits, stretch, x_step, y_step;
    Index shape[RANK], x_strides[RANK], y_strides[RANK];
};

struct alignas(WIDTH * sizeof(T)) Packet { T at[WIDTH]; };

template <class R> __device__ R from_lane_above(R x, int distance) {
    return __shfl_down_sync(0xffffffff, x, distance, GROUP);
}
template <class R> __device__ Complex<R> from_lane_above(Complex<R> x, int distance) {
    return {from_lane_above(x.re, distance), from_lane_above(x.im, distance)};
}

extern "C" __global__ void dot(const T* __restrict__ x, const T* __restrict__ y, void* out, Layout layout) {
    Index thread = (Index)blockIdx.x * blockDim.x + threadIdx.x, task = thread / GROUP;
    int lane = thread % GROUP;
    bool active = task < layout.rows * layout.splits;
    Sum total = 0;
    if (active) {
        Index row = SPLIT ? task / layout.splits : task;
        for (int dim = RANK - 1; dim >= 0; --dim) {
            Index at = dim ? row % layout.shape[dim] : row;
            x += at * layout.x_strides[dim];
            y += at * layout.y_strides[dim];
            if (dim) row /= layout.shape[dim];
        }
        Index start = SPLIT ? task % layout.splits * layout.stretch : 0;
        Index stop = min(start + layout.stretch, layout.length);
        Sum partial[WIDTH];
        for (int k = 0; k < WIDTH; ++k) partial[k] = 0;
#pragma unroll 4
        for (Index i = start + lane * WIDTH; i < stop; i += GROUP * WIDTH) {
            Packet a = *(const Packet*)(x + i * layout.x_step), b = *(const Packet*)(y + i * layout.y_step);
            for (int k = 0; k < WIDTH; ++k) partial[k] = partial[k] + Sum(a.at[k]) * Sum(b.at[k]);
        }
        for (int k = 0; k < WIDTH; ++k) total = total + partial[k];
    }
    for (int distance = GROUP / 2; distance > 0; distance /= 2) total = total + from_lane_above(total, distance);
    if (active && lane == 0) {
        if (SPLIT) ((Sum*)out)[task] = total;
        else ((T*)out)[task] = T(total);
    }
}
