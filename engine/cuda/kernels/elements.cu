// The element type T, chosen by one of -DFP32, -DFP16 and -DBF16. All arithmetic is in float.
// Conversions are written in PTX, so that compiling needs none of the toolkit's headers.

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define UNROLL _Pragma("unroll")
#define INFINITY_F __int_as_float(0x7f800000)

#ifdef FP32
typedef float T;

__device__ inline float widen(T x) { return x; }
__device__ inline T narrow(float x) { return x; }
__device__ inline float2 load2(const T* from) { return *(const float2*)from; }
__device__ inline void store2(T* to, float a, float b) { *(float2*)to = make_float2(a, b); }
#else
typedef unsigned short T;

__device__ inline float2 unpack(u32 pair) {
    float2 x;
#ifdef BF16
    x.x = __uint_as_float(pair << 16);
    x.y = __uint_as_float(pair & 0xffff0000u);
#else
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}" : "=f"(x.x), "=f"(x.y) : "r"(pair));
#endif
    return x;
}

__device__ inline u32 pack(float a, float b) {
    u32 pair;
#ifdef BF16
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(a), "f"(b));
#else
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(a), "f"(b));
#endif
    return pair;
}

__device__ inline float widen(T x) { return unpack(x).x; }
__device__ inline T narrow(float x) { return (T)pack(x, 0.0f); }
__device__ inline float2 load2(const T* from) { return unpack(*(const u32*)from); }
__device__ inline void store2(T* to, float a, float b) { *(u32*)to = pack(a, b); }
#endif

// Eight channels. Maps are padded with zeros to a whole number of these, so every access is aligned.
struct __align__(16) Group {
    T v[8];
};

struct Floats {
    float v[8];
};

__device__ inline Floats widen(const Group group) {
    Floats x;
    UNROLL for (int i = 0; i < 8; i += 2) {
        float2 pair = load2(group.v + i);
        x.v[i] = pair.x;
        x.v[i + 1] = pair.y;
    }
    return x;
}

__device__ inline Group narrow(const Floats x) {
    Group group;
    UNROLL for (int i = 0; i < 8; i += 2) store2(group.v + i, x.v[i], x.v[i + 1]);
    return group;
}

__device__ inline u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
