// Attention in one pass, with a running softmax, so that the scores never reach memory.
// Compiled for each width of head (-DHEAD). A block is four warps, of sixteen queries each.
//
// Counted in 32-bit words, the tensor cores' fragments are the same for TF32 and for the 16-bit
// types: thread 4g + t holds words t and t + 4 of rows g and g + 8.

constexpr int PADDED = (HEAD + 15) / 16 * 16;
constexpr int PER_WORD = 4 / sizeof(T);
constexpr int STEPS = PADDED / PER_WORD / 8;
// Four spare words put the rows of a fragment in different banks.
constexpr int ROW = PADDED + 4 * PER_WORD;
constexpr int KEYS = PADDED * sizeof(T) <= 256 ? 64 : PADDED * sizeof(T) <= 512 ? 32 : 16;

__device__ inline void multiply_add(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm(
#if defined(FP32)
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#elif defined(BF16)
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#else
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#endif
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#ifdef FP32
// The tensor cores would cut the low bits off, which biases every product towards zero.
__device__ inline u32 operand(float x) {
    u32 rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
}
#endif

__device__ inline u32 query_word(const T* row, bool present, int word) {
    int at = word * PER_WORD;
    if (!present || at >= HEAD) return 0;
#ifdef FP32
    return operand(row[at]);
#else
    if (HEAD % 2 == 0) return *(const u32*)(row + at);
    return row[at] | (at + 1 < HEAD ? (u32)row[at + 1] << 16 : 0);
#endif
}

// Copies the next KEYS rows of one head, with zeros past the last token and the last channel.
__device__ inline void stage(T* to, const T* from, u32 pitch, u32 left) {
    UNROLL for (int step = 0; step < (KEYS * PADDED / 8 + 127) / 128; step++) {
        u32 i = step * 128 + threadIdx.x, key = i / (PADDED / 8), at = i % (PADDED / 8) * 8;
        if (key >= KEYS) break;
        Group value = {};
        if (key < left && at < HEAD) {
            const T* source = from + key * pitch + at;
            if (HEAD % 8 == 0) {
                value = *(const Group*)source;
            } else {
                UNROLL for (int k = 0; k < 8; k++) value.v[k] = at + k < HEAD ? source[k] : (T)0;
            }
        }
#ifdef FP32
        UNROLL for (int k = 0; k < 8; k++) value.v[k] = __uint_as_float(operand(value.v[k]));
#endif
        *(Group*)(to + key * ROW + at) = value;
    }
}

// `bias`, and `gates` with its `constants`, may be null.
extern "C" __global__ void __launch_bounds__(128)
attention(const T* __restrict__ qkv, T* __restrict__ out, const T* bias, const T* gates, const T* constants,
          u32 heads, u32 tokens, u32 queries, u32 pitch, u32 out_pitch, u32 tables) {
    __shared__ __align__(16) T keys[KEYS * ROW], values[KEYS * ROW];
    const u32 lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const u32 blocks = (queries + 63) / 64, head = blockIdx.x / blocks % heads, sample = blockIdx.x / blocks / heads;
    const u32 first_query = blockIdx.x % blocks * 64 + threadIdx.x / 32 * 16;
    qkv += (u64)sample * tokens * pitch + head * HEAD;

    u32 q[STEPS][4];
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int i = 0; i < 4; i++) {
            u32 query = first_query + g + i % 2 * 8;
            q[step][i] = query_word(qkv + query * pitch, query < queries, step * 8 + t + i / 2 * 4);
        }
    }

    float gate[2] = {1.0f, 1.0f};
    UNROLL for (int half = 0; half < 2; half++) {
        const u32 query = first_query + g + half * 8;
        if (!gates || query >= queries) continue;
        const float2 logits = load2(gates + ((u64)sample * tokens + query) * ((2 * heads + 7) / 8 * 8) + 2 * head);
        gate[half] = (widen(constants[head]) / (1.0f + __expf(-logits.y)) - 1.0f) / (1.0f + __expf(-logits.x)) + 2.0f;
    }

    float sums[PADDED / 8][4] = {}, largest[2] = {-INFINITY_F, -INFINITY_F}, total[2] = {};
    for (u32 first_key = 0; first_key < tokens; first_key += KEYS) {
        const u32 left = tokens - first_key;
        __syncthreads();
        stage(keys, qkv + first_key * pitch + heads * HEAD, pitch, left);
        stage(values, qkv + first_key * pitch + 2 * heads * HEAD, pitch, left);
        __syncthreads();
        if (first_query >= queries) continue;

        float scores[KEYS / 8][4] = {};
        UNROLL for (int tile = 0; tile < KEYS / 8; tile++) {
            if (tile * 8 < left) {
                const u32* words = (const u32*)(keys + (tile * 8 + g) * ROW) + t;
                UNROLL for (int step = 0; step < STEPS; step++) multiply_add(scores[tile], q[step], words[step * 8], words[step * 8 + 4]);
            }
        }
        if (bias) {
            UNROLL for (int tile = 0; tile < KEYS / 8; tile++) {
                UNROLL for (int i = 0; i < 4; i++) {
                    const u32 query = first_query + g + i / 2 * 8, key = first_key + tile * 8 + 2 * t + i % 2;
                    const u64 row = ((u64)(sample % tables) * heads + head) * tokens + query;
                    if (query < queries && key < tokens) scores[tile][i] += gate[i / 2] * widen(bias[row * ((tokens + 7) / 8 * 8) + key]);
                }
            }
        }
        if (left < KEYS) {
            UNROLL for (int tile = 0; tile < KEYS / 8; tile++) {
                UNROLL for (int i = 0; i < 4; i++) {
                    if (tile * 8 + 2 * t + i % 2 >= left) scores[tile][i] = -INFINITY_F;
                }
            }
        }

        UNROLL for (int half = 0; half < 2; half++) {
            float top = largest[half];
            UNROLL for (int tile = 0; tile < KEYS / 8; tile++) top = fmaxf(top, fmaxf(scores[tile][2 * half], scores[tile][2 * half + 1]));
            top = fmaxf(top, __shfl_xor_sync(0xffffffffu, top, 1));
            top = fmaxf(top, __shfl_xor_sync(0xffffffffu, top, 2));
            float rescale = __expf(largest[half] - top);
            largest[half] = top;
            total[half] *= rescale;
            UNROLL for (int i = 2 * half; i < 2 * half + 2; i++) {
                UNROLL for (int tile = 0; tile < PADDED / 8; tile++) sums[tile][i] *= rescale;
                UNROLL for (int tile = 0; tile < KEYS / 8; tile++) total[half] += scores[tile][i] = __expf(scores[tile][i] - top);
            }
        }

#ifdef FP32
        // A thread holds the weights of keys 2t and 2t + 1, so it takes those rows of the values.
        UNROLL for (int tile = 0; tile < KEYS / 8; tile++) {
            if (tile * 8 >= left) break;
            const u32 p[4] = {operand(scores[tile][0]), operand(scores[tile][2]), operand(scores[tile][1]), operand(scores[tile][3])};
            const u32* words = (const u32*)(values + (tile * 8 + 2 * t) * ROW) + g;
            UNROLL for (int part = 0; part < PADDED / 8; part++) multiply_add(sums[part], p, words[part * 8], words[part * 8 + ROW]);
        }
#else
        UNROLL for (int tile = 0; tile < KEYS / 8; tile += 2) {
            if (tile * 8 >= left) break;
            const u32 p[4] = {pack(scores[tile][0], scores[tile][1]), pack(scores[tile][2], scores[tile][3]),
                              pack(scores[tile + 1][0], scores[tile + 1][1]), pack(scores[tile + 1][2], scores[tile + 1][3])};
            UNROLL for (int part = 0; part < PADDED / 8; part += 2) {
                u32 address = (u32)__cvta_generic_to_shared(values + (tile * 8 + lane % 16) * ROW + part * 8 + lane / 16 * 8), b[4];
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                             : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                             : "r"(address)
                             : "memory");
                multiply_add(sums[part], p, b[0], b[1]);
                multiply_add(sums[part + 1], p, b[2], b[3]);
            }
        }
#endif
    }

    UNROLL for (int half = 0; half < 2; half++) {
        float sum = total[half];
        sum += __shfl_xor_sync(0xffffffffu, sum, 1);
        sum += __shfl_xor_sync(0xffffffffu, sum, 2);
        const u32 query = first_query + g + half * 8;
        if (query >= queries) continue;
        const float share = 1.0f / sum;
        T* row = out + ((u64)sample * queries + query) * out_pitch + head * HEAD;
        UNROLL for (int part = 0; part < PADDED / 8; part++) {
            const u32 at = part * 8 + 2 * t;
            const float a = sums[part][2 * half] * share, b = sums[part][2 * half + 1] * share;
            if (HEAD % 2 == 0) {
                if (at < HEAD) store2(row + at, a, b);
            } else {
                if (at < HEAD) row[at] = narrow(a);
                if (at + 1 < HEAD) row[at + 1] = narrow(b);
            }
        }
    }
}
