// The element types of the kernels. Nothing here needs a CUDA header, which an installation may lack.

template <class R> struct alignas(2 * sizeof(R)) Complex {
    R re, im;
    Complex() = default;
    __device__ Complex(R re, R im = 0) : re(re), im(im) {}
    __device__ friend Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
    __device__ friend Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
    __device__ friend Complex operator*(Complex a, Complex b) {
        return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
    }
    __device__ friend Complex operator*(Complex a, R b) { return {a.re * b, a.im * b}; }
    __device__ friend Complex operator/(Complex a, R b) { return {a.re / b, a.im / b}; }
};

template <class R> __device__ R re(R x) { return x; }
template <class R> __device__ R re(Complex<R> x) { return x.re; }
template <class R> __device__ R im(R) { return 0; }
template <class R> __device__ R im(Complex<R> x) { return x.im; }
template <class R> __device__ R conjugate(R x) { return x; }
template <class R> __device__ Complex<R> conjugate(Complex<R> x) { return {x.re, -x.im}; }
template <class R> __device__ R abs2(R x) { return x * x; }
template <class R> __device__ R abs2(Complex<R> x) { return x.re * x.re + x.im * x.im; }
template <class R> __device__ R magnitude(R x) { return fabs(x); }
template <class R> __device__ R magnitude(Complex<R> x) { return hypot(x.re, x.im); }

struct Half {
    unsigned short bits;
    Half() = default;
    __device__ Half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    __device__ operator float() const {
        float x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
};

struct BFloat {
    unsigned short bits;
    BFloat() = default;
    __device__ BFloat(float x) {
        unsigned int wide = __float_as_uint(x);
        bits = x != x ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // To nearest, ties to even.
    }
    __device__ operator float() const { return __uint_as_float((unsigned int)bits << 16); }
};

template <class T> struct Widened { using type = T; };
template <> struct Widened<Half> { using type = float; };
template <> struct Widened<BFloat> { using type = float; };
