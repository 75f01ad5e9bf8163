// What all kernels share. Each takes its buffers, the written ones first, and a job that has a twin in
// jobs.rs. No thread waits for another, so a loop over the threads gives the same result on a host.

struct Buffers {
    char *start[BUFFERS];
};

// The elements of several buffers, with the innermost axis first.
struct Walk {
    unsigned count;
    int rank;
    unsigned sizes[RANK];
    int strides[BUFFERS][RANK];
};

struct Index {
    unsigned at[RANK];
};

#define KERNEL(name, Job) \
    extern "C" __global__ void name(const Buffers __grid_constant__ buffers, const Job __grid_constant__ job)

template <class Element> __device__ inline Element *buffer(const Buffers &buffers, int number) {
    return reinterpret_cast<Element *>(buffers.start[number]);
}

__device__ inline unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline Index locate(const Walk &walk, unsigned number) {
    Index index;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
        const unsigned outer = axis + 1 < walk.rank ? number / walk.sizes[axis] : 0;
        index.at[axis] = number - outer * walk.sizes[axis];
        number = outer;
    }
    return index;
}

__device__ inline int offset(const Walk &walk, int number, const Index &index) {
    int sum = 0;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) sum += int(index.at[axis]) * walk.strides[number][axis];
    return sum;
}

// NVRTC has no headers, and so none of their constants.
__device__ inline float infinity() { return __uint_as_float(0x7f800000); }
__device__ inline bool is_nan(float x) { return x != x; }
__device__ inline bool is_infinite(float x) { return fabsf(x) == infinity(); }

// Unlike fmaxf and fminf, these keep NaN.
__device__ inline float greater(float a, float b) { return a > b || is_nan(a) ? a : b; }
__device__ inline float lesser(float a, float b) { return a < b || is_nan(a) ? a : b; }
