// Every kernel gets an array of zeros, which the compiler cannot know, and a number of rounds of 64 steps.
#define BENCHMARK(name) extern "C" __global__ void timed_##name(unsigned *zeros, int rounds)
#define STEPS \
    _Pragma("unroll 1") for (int round = 0; round < rounds; round++) \
    _Pragma("unroll") for (int step = 0; step < 64; step++)

// A result must seem to be needed, or its work would be dropped.
template <typename T> __device__ void keep(unsigned *zeros, T value) {
    if (value == T(123456789)) zeros[0] = 1;
}

// One chain shows an operation's latency, and several its rate.
template <int CHAINS, typename T, typename Step> __device__ void chains(unsigned *zeros, int rounds, Step next) {
    T zero = T(zeros[0]), values[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) values[chain] = T(zeros[threadIdx.x * CHAINS + chain] + threadIdx.x) / T(256);
    STEPS values[step % CHAINS] = next(values[step % CHAINS], zero);
    for (int chain = 0; chain < CHAINS; chain++) keep(zeros, values[chain]);
}

template <typename T> struct MultiplyAdd {  // its values never settle, so it draws the power that real work does
    __device__ T operator()(T value, T zero) const { return fma(value, value, zero - T(1.9)); }
};

struct Mix {  // one instruction, which cannot be folded into its neighbours
    __device__ unsigned operator()(unsigned value, unsigned zero) const { return __funnelshift_l(value, value, zero); }
};

struct Power {
    __device__ float operator()(float value, float) const {
        asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
        return value;
    }
};

struct Shuffle {
    __device__ unsigned operator()(unsigned value, unsigned zero) const { return __shfl_xor_sync(~0u, value, zero); }
};

BENCHMARK(nothing) {}
BENCHMARK(float32_latency) { chains<1, float>(zeros, rounds, MultiplyAdd<float>()); }
BENCHMARK(float64_latency) { chains<1, double>(zeros, rounds, MultiplyAdd<double>()); }
BENCHMARK(float32) { chains<8, float>(zeros, rounds, MultiplyAdd<float>()); }
BENCHMARK(float64) { chains<4, double>(zeros, rounds, MultiplyAdd<double>()); }
BENCHMARK(integer) { chains<8, unsigned>(zeros, rounds, Mix()); }
BENCHMARK(special) { chains<8, float>(zeros, rounds, Power()); }
BENCHMARK(shuffles) { chains<8, unsigned>(zeros, rounds, Shuffle()); }

BENCHMARK(tensor) {
    unsigned factor = zeros[0] + 0x3c003c00;
    float sums[4][4] = {};
    STEPS {
        float *d = sums[step % 4];
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(factor));
    }
    for (int chain = 0; chain < 4; chain++) keep(zeros, sums[chain][0]);
}

BENCHMARK(shared_latency) {
    __shared__ unsigned cell;
    unsigned at = __cvta_generic_to_shared(&cell) + zeros[0];
    cell = at;
    STEPS asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(at) : : "memory");
    keep(zeros, at);
}

// A ring of pointers, one to a cache line.
BENCHMARK(l1_latency) {
    void **at = reinterpret_cast<void **>(zeros);
    for (int line = 0; line < 16; line++) at[16 * line] = at + 16 * ((line + 1) % 16);
    STEPS asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(at) : : "memory");
    keep(zeros, reinterpret_cast<size_t>(at));
}

// Laps of one MiB, of which only the first comes from DRAM. Working out the address adds about ten cycles.
BENCHMARK(l2_latency) {
    for (int lap = 0; lap < rounds / 128; lap++) {
        const unsigned *at = zeros;
#pragma unroll 64
        for (int line = 0; line < 8192; line++) at += __ldcg(at) + 32;
        keep(zeros, reinterpret_cast<size_t>(at));
    }
}

// Likewise, with no line twice.
BENCHMARK(dram_latency) {
    const unsigned *at = zeros;
    STEPS at += __ldcg(at) + 1056;
    keep(zeros, reinterpret_cast<size_t>(at));
}

template <int STRIDE> __device__ void shared_loads(unsigned *zeros, int rounds) {
    __shared__ volatile unsigned cells[32 * 32 + 64];
    for (int at = threadIdx.x; at < 32 * 32 + 64; at += blockDim.x) cells[at] = at;
    __syncthreads();
    unsigned mixed = 0, own = threadIdx.x % 32 * STRIDE;
    STEPS mixed ^= cells[own + step];
    keep(zeros, mixed);
}

BENCHMARK(shared_loads) { shared_loads<1>(zeros, rounds); }
BENCHMARK(shared_conflicts) { shared_loads<32>(zeros, rounds); }

// Two MiB, which every L2 holds and no L1 does.
BENCHMARK(l2) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, mixed = 0;
    STEPS {
        uint4 words = __ldcg(reinterpret_cast<const uint4 *>(zeros) + (at += 8192 + 256) % (1 << 17));
        mixed ^= words.x ^ words.y ^ words.z ^ words.w;
    }
    keep(zeros, mixed);
}

BENCHMARK(integer_atomics) { STEPS asm volatile("red.global.add.u32 [%0], 1;" : : "l"(zeros) : "memory"); }
BENCHMARK(float_atomics) { STEPS asm volatile("red.global.add.f32 [%0], 0f3f800000;" : : "l"(zeros) : "memory"); }

// For these, `rounds` is the number of threads.
#define OWN_VECTOR (reinterpret_cast<uint4 *>(zeros) + blockIdx.x * blockDim.x + threadIdx.x)

BENCHMARK(dram_read) {
    uint4 words = *OWN_VECTOR;
    keep(zeros, words.x ^ words.y ^ words.z ^ words.w);
}

BENCHMARK(dram_write) { *OWN_VECTOR = make_uint4(0, 0, 0, 0); }
BENCHMARK(dram_copy) { OWN_VECTOR[rounds] = *OWN_VECTOR; }
