// The operations that memory bounds. Maps are [sample, row, column, channel], `groups` is the number
// of Groups in a pixel, and `count` the number of threads that have work.

// Takes `pixels` of each sample, after its first `skipped`.
KERNEL normalise(const unsigned char* const* samples, T* out, u32 count, u32 pixels, u32 skipped,
                 float scale0, float scale1, float scale2, float shift0, float shift1, float shift2) {
    u32 i = thread_index();
    if (i >= count) return;
    const unsigned char* from = samples[i / pixels] + (u64)(skipped + i % pixels) * 3;
    T* to = out + (u64)i * 3;
    to[0] = narrow(from[0] * scale0 + shift0);
    to[1] = narrow(from[1] * scale1 + shift1);
    to[2] = narrow(from[2] * scale2 + shift2);
}

KERNEL normalise_sound(const float* const* samples, T* out, u32 count, u32 pixels, u32 channels,
                       float scale0, float scale1, float scale2, float shift0, float shift1, float shift2) {
    u32 i = thread_index();
    if (i >= count) return;
    const float value = samples[i / pixels][i % pixels];
    T* to = out + (u64)i * channels;
    to[0] = narrow(value * scale0 + shift0);
    if (channels == 1) return;
    to[1] = narrow(value * scale1 + shift1);
    to[2] = narrow(value * scale2 + shift2);
}

// Each thread gives one value. A run of `unit` pixels gives `made`, each of `merged` sources.
KERNEL gather(const T* __restrict__ x, const u32* __restrict__ sources, T* __restrict__ out, u32 count,
              u32 channels, u32 pitch, u32 out_pitch, u32 unit, u32 made, u32 merged) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 pixel = i / out_pitch, part = i % out_pitch / channels;
    u32 source = part < merged ? sources[pixel % made * merged + part] : unit;
    out[i] = source < unit ? x[((u64)(pixel / made) * unit + source) * pitch + i % out_pitch % channels] : (T)0;
}

KERNEL blend(const Group* a, const Group* b, Group* __restrict__ out, u32 count, float first, float second) {
    u32 i = thread_index();
    if (i >= count) return;
    Floats sum = widen(a[i]), other = widen(b[i]);
    UNROLL for (int k = 0; k < 8; k++) sum.v[k] = first * sum.v[k] + second * other.v[k];
    out[i] = narrow(sum);
}

#define WINDOW \
    u32 rows, u32 columns, u32 out_rows, u32 out_columns, u32 kernel_rows, u32 kernel_columns, u32 row_stride, \
    u32 column_stride, u32 padding

// Coordinates are unsigned, so one comparison finds the padding on either side.
#define LOCATE(pixel) \
    u32 sample = pixel / (out_rows * out_columns); \
    u32 top = pixel / out_columns % out_rows * row_stride - padding; \
    u32 left = pixel % out_columns * column_stride - padding

// Lays each window out as a row of a matrix.
KERNEL unfold(const Group* __restrict__ x, Group* __restrict__ out, u32 count, u32 groups, WINDOW) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 pixel = i / groups, group = i % groups;
    LOCATE(pixel);
    x += (u64)sample * rows * columns * groups + group;
    out += (u64)pixel * kernel_rows * kernel_columns * groups + group;
    for (u32 row = top; row != top + kernel_rows; row++) {
        for (u32 column = left; column != left + kernel_columns; column++, out += groups) {
            Group value = {};
            if (row < rows && column < columns) value = x[(row * columns + column) * groups];
            *out = value;
        }
    }
}

// The same for fewer than eight channels, `pitch` apart. Only the end of a row is padded.
KERNEL unfold_narrow(const T* __restrict__ x, Group* __restrict__ out, u32 count, u32 row_groups, u32 channels, u32 pitch, WINDOW) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 pixel = i / row_groups, first = i % row_groups * 8;
    LOCATE(pixel);
    x += (u64)sample * rows * columns * pitch;
    u32 channel = first % channels, across = first / channels % kernel_columns, down = first / channels / kernel_columns;
    Group value;
    UNROLL for (int k = 0; k < 8; k++) {
        u32 row = top + down, column = left + across;
        value.v[k] = down < kernel_rows && row < rows && column < columns ? x[(row * columns + column) * pitch + channel] : (T)0;
        if (++channel == channels) {
            channel = 0;
            if (++across == kernel_columns) across = 0, down++;
        }
    }
    out[i] = value;
}

KERNEL max_pool(const Group* __restrict__ x, Group* __restrict__ out, u32 count, u32 groups, WINDOW) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 pixel = i / groups;
    LOCATE(pixel);
    x += (u64)sample * rows * columns * groups + i % groups;
    Floats largest;
    UNROLL for (int k = 0; k < 8; k++) largest.v[k] = -INFINITY_F;
    UNROLL for (int tap = 0; tap < 9; tap++) {
        u32 row = top + tap / 3, column = left + tap % 3;
        if (row < rows && column < columns) {
            Floats value = widen(x[(row * columns + column) * groups]);
            UNROLL for (int k = 0; k < 8; k++) largest.v[k] = fmaxf(largest.v[k], value.v[k]);
        }
    }
    out[i] = narrow(largest);
}

// The mean of `taken` pixels of each sample, after its first `skipped`.
KERNEL mean(const Group* __restrict__ x, Group* __restrict__ out, u32 count, u32 groups, u32 pixels, u32 skipped, u32 taken) {
    u32 i = thread_index();
    if (i >= count) return;
    x += ((u64)(i / groups) * pixels + skipped) * groups + i % groups;
    Floats sum = {};
    for (u32 pixel = 0; pixel < taken; pixel++) {
        Floats value = widen(x[pixel * groups]);
        UNROLL for (int k = 0; k < 8; k++) sum.v[k] += value.v[k];
    }
    UNROLL for (int k = 0; k < 8; k++) sum.v[k] /= taken;
    out[i] = narrow(sum);
}

KERNEL tokens(const Group* __restrict__ x, const Group* __restrict__ table, Group* __restrict__ out, u32 count, u32 groups, u32 tokens, u32 lead) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 sample = i / (tokens * groups), place = i % (tokens * groups);
    Floats sum = widen(table[place]);
    if (place >= lead * groups) {
        Floats value = widen(x[i - (sample + 1) * lead * groups]);
        UNROLL for (int k = 0; k < 8; k++) sum.v[k] += value.v[k];
    }
    out[i] = narrow(sum);
}

// The exact GELU if `linear` is 0, ReLU if it is negative, and else x * sigmoid(linear x + cubic x^3).
KERNEL activate(Group* x, u32 count, float linear, float cubic) {
    u32 i = thread_index();
    if (i >= count) return;
    Floats value = widen(x[i]);
    UNROLL for (int k = 0; k < 8; k++) {
        float v = value.v[k];
        value.v[k] = linear < 0.0f ? (v < 0.0f ? 0.0f : v) : linear == 0.0f ? 0.5f * v * (1.0f + erff(v * 0.70710678f)) : v / (1.0f + __expf(-v * (linear + cubic * v * v)));
    }
    x[i] = narrow(value);
}

__device__ inline float team_sum(float x, u32 team) {
    for (u32 step = team / 2; step > 0; step /= 2) x += __shfl_xor_sync(0xffffffffu, x, step);
    return x;
}

// A team of threads, a power of two up to a warp, shares each pixel. The later passes hit the cache.
KERNEL layer_norm(const Group* __restrict__ x, const Group* __restrict__ scale, const Group* __restrict__ shift, Group* __restrict__ out,
                  u32 count, u32 groups, u32 channels, u32 team, float epsilon) {
    u32 i = thread_index();
    // Idle threads stay for the shuffles.
    u32 first = i < count ? i % team : groups;
    u64 pixel = (u64)(i / team) * groups;
    float sum = 0.0f, squares = 0.0f;
    for (u32 group = first; group < groups; group += team) {
        Floats value = widen(x[pixel + group]);
        UNROLL for (int k = 0; k < 8; k++) sum += value.v[k];
    }
    float mean = team_sum(sum, team) / channels;
    for (u32 group = first; group < groups; group += team) {
        Floats value = widen(x[pixel + group]);
        UNROLL for (int k = 0; k < 8; k++) {
            float centred = value.v[k] - mean;
            if (group * 8 + k < channels) squares += centred * centred;
        }
    }
    float factor = rsqrtf(team_sum(squares, team) / channels + epsilon);
    for (u32 group = first; group < groups; group += team) {
        Floats value = widen(x[pixel + group]), a = widen(scale[group]), b = widen(shift[group]);
        UNROLL for (int k = 0; k < 8; k++) value.v[k] = (value.v[k] - mean) * factor * a.v[k] + b.v[k];
        out[pixel + group] = narrow(value);
    }
}

// In place. A warp has eight channels of one sample, so no warp is partly idle.
KERNEL time_norm(Group* x, const Group* __restrict__ scale, const Group* __restrict__ shift, u32 count, u32 groups, u32 pixels, float epsilon) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 first = i % 32, group = i / 32 % groups;
    x += (u64)(i / 32 / groups) * pixels * groups + group;
    Floats mean = {}, factor = {}, a = widen(scale[group]), b = widen(shift[group]);
    for (u32 pixel = first; pixel < pixels; pixel += 32) {
        Floats value = widen(x[pixel * groups]);
        UNROLL for (int k = 0; k < 8; k++) mean.v[k] += value.v[k];
    }
    UNROLL for (int k = 0; k < 8; k++) mean.v[k] = team_sum(mean.v[k], 32) / pixels;
    for (u32 pixel = first; pixel < pixels; pixel += 32) {
        Floats value = widen(x[pixel * groups]);
        UNROLL for (int k = 0; k < 8; k++) factor.v[k] += (value.v[k] - mean.v[k]) * (value.v[k] - mean.v[k]);
    }
    UNROLL for (int k = 0; k < 8; k++) factor.v[k] = a.v[k] * rsqrtf(team_sum(factor.v[k], 32) / pixels + epsilon);
    for (u32 pixel = first; pixel < pixels; pixel += 32) {
        Floats value = widen(x[pixel * groups]);
        UNROLL for (int k = 0; k < 8; k++) value.v[k] = (value.v[k] - mean.v[k]) * factor.v[k] + b.v[k];
        x[pixel * groups] = narrow(value);
    }
}

// Each thread gives two channels of a tile of STRIP_ROWS by STRIP pixels, so a loaded input is used
// up to fourteen times.
KERNEL depthwise(const T* __restrict__ x, const T* __restrict__ weights, const T* __restrict__ bias, T* __restrict__ out,
                 u32 count, u32 pitch, u32 rows, u32 columns) {
    u32 i = thread_index();
    if (i >= count) return;
    u32 strips = (columns + STRIP - 1) / STRIP, bands = (rows + STRIP_ROWS - 1) / STRIP_ROWS;
    u32 channel = i % (pitch / 2) * 2, tile = i / (pitch / 2);
    u32 left = tile % strips * STRIP, top = tile / strips % bands * STRIP_ROWS;
    u64 start = (u64)(tile / strips / bands) * rows * columns * pitch + channel;
    x += start;

    float2 sums[STRIP_ROWS][STRIP];
    UNROLL for (int r = 0; r < STRIP_ROWS; r++) {
        UNROLL for (int c = 0; c < STRIP; c++) sums[r][c] = load2(bias + channel);
    }
    UNROLL for (int line = 0; line < SIDE + STRIP_ROWS - 1; line++) {
        u32 row = top + line - SIDE / 2;
        if (row >= rows) continue;
        float2 inputs[STRIP + SIDE - 1];
        UNROLL for (int c = 0; c < STRIP + SIDE - 1; c++) {
            u32 column = left + c - SIDE / 2;
            inputs[c] = column < columns ? load2(x + (row * columns + column) * pitch) : make_float2(0.0f, 0.0f);
        }
        UNROLL for (int r = 0; r < STRIP_ROWS; r++) {
            if (line - r < 0 || line - r >= SIDE) continue;
            UNROLL for (int tap = 0; tap < SIDE; tap++) {
                float2 weight = load2(weights + ((line - r) * SIDE + tap) * pitch + channel);
                UNROLL for (int c = 0; c < STRIP; c++) {
                    sums[r][c].x += inputs[c + tap].x * weight.x;
                    sums[r][c].y += inputs[c + tap].y * weight.y;
                }
            }
        }
    }
    UNROLL for (int r = 0; r < STRIP_ROWS; r++) {
        UNROLL for (int c = 0; c < STRIP; c++) {
            if (top + r < rows && left + c < columns) store2(out + start + ((top + r) * columns + left + c) * pitch, sums[r][c].x, sums[r][c].y);
        }
    }
}
