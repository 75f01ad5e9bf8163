// The driver and NVRTC. A module is our kernels' source, compiled for the host.
#include "simulator.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <string>
#include <unistd.h>

#include <cuda.h>
#include <nvrtc.h>

namespace {

constexpr size_t CAPACITY = size_t(3) << 29, GUARD = 256;
// As a float it is NaN, so that reading what was never written shows.
constexpr char POISON = char(0xff);

std::mutex lock;
std::map<const char *, size_t> allocations;
size_t allocated = 0;
thread_local CUcontext current = nullptr;

// What CUDA gives a kernel. A reference in place of each parameter lets the launch pass pointers.
constexpr char PRELUDE[] = R"(
#include <bit>
#include <math.h>
#define __global__
#define __device__
#define __grid_constant__ &
struct Dimension { unsigned x; };
static thread_local Dimension blockIdx, blockDim, threadIdx;
static float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
static unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
// Last to first, because no kernel may count on an order.
extern "C" void launch(void (*kernel)(void *, void *), unsigned blocks, unsigned threads, void **parameters) {
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = threads; threadIdx.x--;) kernel(parameters[0], parameters[1]);
}
)";
void (*launch)(CUfunction, unsigned, unsigned, void **);

char *host(CUdeviceptr address, size_t bytes) {
    char *start = reinterpret_cast<char *>(address);
    REQUIRE(current && is_on_device(start, bytes));
    return start;
}

} // namespace

void require(bool holds, const char *condition, const char *function) {
    if (!holds) std::fprintf(stderr, "simulated %s needs %s\n", function, condition), std::abort();
}

bool is_on_device(const void *start, size_t bytes) {
    std::lock_guard guard(lock);
    auto next = allocations.upper_bound(static_cast<const char *>(start));
    if (next == allocations.begin()) return false;
    const auto [first, size] = *--next;
    return static_cast<const char *>(start) + bytes <= first + size;
}

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int number) { return *device = number, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute, CUdevice) { return *value = 8, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int len, CUdevice) { return std::snprintf(name, len, "simulated"), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) { return *context = CUcontext(&lock), CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *stream, unsigned) { return *stream = CUstream(&allocations), CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    REQUIRE(current && bytes > 0);
    std::lock_guard guard(lock);
    if (bytes > CAPACITY - allocated) return CUDA_ERROR_OUT_OF_MEMORY;
    char *start = static_cast<char *>(std::memset(std::malloc(bytes + 2 * GUARD), POISON, bytes + 2 * GUARD)) + GUARD;
    allocated += allocations[start] = bytes;
    return *address = CUdeviceptr(start), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    char *start = host(address, 1);
    std::lock_guard guard(lock);
    const size_t bytes = allocations.at(start);
    for (size_t at = 0; at < GUARD; ++at) REQUIRE(start[bytes + at] == POISON && (start - GUARD)[at] == POISON);
    allocated -= bytes, allocations.erase(start), std::free(start - GUARD);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream) {
    return std::memcpy(host(to, bytes), from, bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream) {
    return std::memcpy(to, host(from, bytes), bytes), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream) {
    return std::memset(host(to, bytes), value, bytes), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *source) {
    char library[] = "/tmp/oxidnn-kernels-XXXXXX";
    close(mkstemp(library));
    FILE *compiler = popen((std::string("c++ -std=c++20 -O2 -shared -fPIC -x c++ - -o ") + library).c_str(), "w");
    std::fputs(PRELUDE, compiler), std::fputs(static_cast<const char *>(source), compiler);
    REQUIRE(pclose(compiler) == 0);
    *module = CUmodule(dlopen(library, RTLD_NOW));
    unlink(library);
    launch = decltype(launch)(dlsym(*module, "launch"));
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = CUfunction(dlsym(module, name));
    REQUIRE(*function);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
        unsigned thread_rows, unsigned thread_layers, unsigned, CUstream, void **parameters, void **) {
    REQUIRE(current && blocks > 0 && threads <= 1024 && rows * layers * thread_rows * thread_layers == 1);
    return launch(kernel, blocks, threads, parameters), CUDA_SUCCESS;
}

struct _nvrtcProgram {
    std::string source;
};

nvrtcResult nvrtcVersion(int *major, int *minor) { return *major = CUDA_VERSION / 1000, *minor = 0, NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *, int, const char *const *, const char *const *) {
    return *program = new _nvrtcProgram {source}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram, int, const char *const *) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) { return *size = program->source.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *binary) { return std::strcpy(binary, program->source.c_str()), NVRTC_SUCCESS; }
nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) { return delete *program, NVRTC_SUCCESS; }
