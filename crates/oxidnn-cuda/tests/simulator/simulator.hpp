// A GPU on the host, for tests: stand-ins for NVIDIA's driver, NVRTC, cuDNN and cuBLAS. They are
// compiled against NVIDIA's headers, and do what its manuals say in the plainest way. They show that we
// call the libraries as we read them, and nothing about a real GPU. See .ci/cuda.
#pragma once

#include <cstddef>

// Ends the process unless the condition holds.
#define REQUIRE(condition) require(condition, #condition, __func__)
void require(bool holds, const char *condition, const char *function);

// Whether these bytes lie within one allocation.
bool is_on_device(const void *start, size_t bytes);

// The libraries read what a result's memory held only if its factor is not 0.
inline void blend(float &place, double value, const void *alpha, const void *beta) {
    const float old_factor = *static_cast<const float *>(beta);
    place = *static_cast<const float *>(alpha) * value + (old_factor == 0 ? 0 : old_factor * place);
}
