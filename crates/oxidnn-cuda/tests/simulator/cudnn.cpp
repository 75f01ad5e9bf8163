// cuDNN.
#include "simulator.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include <cudnn.h>

// With five axes. One of four has a depth of 1.
struct cudnnTensorStruct {
    int rank, dims[5], strides[5];

    int positions() const { return dims[2] * dims[3] * dims[4]; }
    int count() const { return dims[0] * dims[1] * positions(); }

    int offset(int n, int c, int position) const {
        const int row = position / dims[4];
        return n * strides[0] + c * strides[1] + row / dims[3] * strides[2] + row % dims[3] * strides[3] + position % dims[4] * strides[4];
    }

    float *data(const void *start) const {
        REQUIRE(is_on_device(start, sizeof(float) * (offset(dims[0] - 1, dims[1] - 1, positions() - 1) + 1)));
        return static_cast<float *>(const_cast<void *>(start));
    }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct Window {
    int padding[3] = {}, stride[3] = {1, 1, 1}, dilation[3] = {1, 1, 1};

    // Visits each result's position with each tap that meets the source, and the position there.
    template <class Visit> void for_each(const cudnnTensorStruct &x, const int *kernel, const cudnnTensorStruct &y, Visit visit) const {
        for (int axis = 0; axis < 3; ++axis)
            REQUIRE(y.dims[2 + axis] == 1 + (x.dims[2 + axis] + 2 * padding[axis] - (kernel[axis] - 1) * dilation[axis] - 1) / stride[axis]);
        for (int result = 0; result < y.positions(); ++result)
            for (int tap = 0; tap < kernel[0] * kernel[1] * kernel[2]; ++tap) {
                int position = 0, step = 1, at = result, own = tap;
                bool meets = true;
                for (int axis = 2; axis >= 0; --axis) {
                    const int index = at % y.dims[2 + axis] * stride[axis] + own % kernel[axis] * dilation[axis] - padding[axis];
                    meets &= index >= 0 && index < x.dims[2 + axis];
                    position += index * step, step *= x.dims[2 + axis], at /= y.dims[2 + axis], own /= kernel[axis];
                }
                if (meets) visit(result, tap, position);
            }
    }
};

struct cudnnConvolutionStruct : Window {
    int groups = 1;
    cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct cudnnPoolingStruct : Window {
    int kernel[3] = {1, 1, 1};
    cudnnPoolingMode_t mode;
};

namespace {

using Tensor = const cudnnTensorDescriptor_t;
using Filter = const cudnnFilterDescriptor_t;
using Convolution = const cudnnConvolutionDescriptor_t;
constexpr auto SUCCESS = CUDNN_STATUS_SUCCESS;
constexpr size_t WORKSPACE = 1000;

void spread(int count, const int *given, int *three) {
    REQUIRE(count == 2 || count == 3);
    std::copy_n(given, count, three + 3 - count);
}

// Sums for a dense tensor, which are blended into it at the end.
struct Sums : std::vector<double> {
    explicit Sums(const cudnnTensorStruct &tensor) : vector(tensor.count()) {}

    cudnnStatus_t store(float *result, const void *alpha, const void *beta) const {
        for (size_t at = 0; at < size(); ++at) blend(result[at], (*this)[at], alpha, beta);
        return SUCCESS;
    }
};

// Visits the offsets of each three elements that meet.
template <class Visit> void convolve(Tensor x, Filter w, Convolution window, Tensor y, int algorithm, void *workspace, size_t bytes, Visit visit) {
    REQUIRE(window->math == CUDNN_FMA_MATH && algorithm == 1 && bytes >= WORKSPACE && is_on_device(workspace, bytes));
    REQUIRE(x->rank == w->rank && x->rank == y->rank && x->dims[0] == y->dims[0]);
    REQUIRE(x->dims[1] == w->dims[1] * window->groups && y->dims[1] == w->dims[0]);
    std::memset(workspace, 0xff, bytes);
    window->for_each(*x, w->dims + 2, *y, [&](int result, int tap, int position) {
        for (int n = 0; n < y->dims[0]; ++n)
            for (int k = 0; k < y->dims[1]; ++k) {
                const int first = x->offset(n, k / (y->dims[1] / window->groups) * w->dims[1], position);
                const int weights = w->offset(k, 0, tap), at = y->offset(n, k, result);
                for (int c = 0; c < w->dims[1]; ++c) visit(first + c * x->strides[1], weights + c * w->strides[1], at);
            }
    });
}

// Only the last is fit to be chosen.
template <class Entry> cudnnStatus_t rank(int most, int *count, Entry *entries) {
    REQUIRE(most >= 4);
    using Algorithm = decltype(Entry::algo);
    entries[0] = {Algorithm(2), CUDNN_STATUS_NOT_SUPPORTED, 0, 0, CUDNN_DETERMINISTIC};
    entries[1] = {Algorithm(0), SUCCESS, 0, 0, CUDNN_NON_DETERMINISTIC};
    entries[2] = {Algorithm(5), SUCCESS, 0, 0, CUDNN_DETERMINISTIC}; // An FFT or Winograd's.
    entries[3] = {Algorithm(1), SUCCESS, 0, WORKSPACE, CUDNN_DETERMINISTIC};
    return *count = 4, SUCCESS;
}

// Visits the offsets of each source and result that meet, with their weight.
template <class Visit> void average(const cudnnPoolingStruct &pool, Tensor x, Tensor y, Visit visit) {
    REQUIRE(pool.mode != CUDNN_POOLING_MAX && pool.mode != CUDNN_POOLING_MAX_DETERMINISTIC);
    std::vector<int> counts(y->positions());
    pool.for_each(*x, pool.kernel, *y, [&](int result, int, int) { ++counts[result]; });
    if (pool.mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING) std::ranges::fill(counts, pool.kernel[0] * pool.kernel[1] * pool.kernel[2]);
    pool.for_each(*x, pool.kernel, *y, [&](int result, int, int position) {
        for (int n = 0; n < y->dims[0]; ++n)
            for (int c = 0; c < y->dims[1]; ++c) visit(x->offset(n, c, position), y->offset(n, c, result), 1.0 / counts[result]);
    });
}

// The offsets of one channel's elements.
std::vector<int> channel(Tensor x, cudnnBatchNormMode_t mode, Tensor vectors, double epsilon, int c) {
    REQUIRE(mode == CUDNN_BATCHNORM_SPATIAL && epsilon >= CUDNN_BN_MIN_EPSILON);
    REQUIRE(vectors->count() == x->dims[1] && vectors->dims[1] == x->dims[1]);
    std::vector<int> offsets;
    for (int n = 0; n < x->dims[0]; ++n)
        for (int position = 0; position < x->positions(); ++position) offsets.push_back(x->offset(n, c, position));
    return offsets;
}

template <class Term> double sum(const std::vector<int> &offsets, Term term) {
    double total = 0;
    for (int at : offsets) total += term(at);
    return total;
}

// Visits the offsets of the channels at each position.
template <class Visit> cudnnStatus_t for_each_line(Tensor x, cudnnSoftmaxMode_t mode, Visit visit) {
    REQUIRE(mode == CUDNN_SOFTMAX_MODE_CHANNEL || x->positions() == 1);
    std::vector<int> line(x->dims[1]);
    for (int n = 0; n < x->dims[0]; ++n)
        for (int position = 0; position < x->positions(); ++position) {
            for (int c = 0; c < x->dims[1]; ++c) line[c] = x->offset(n, c, position);
            visit(line);
        }
    return SUCCESS;
}

} // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return *handle = cudnnHandle_t(&require), SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) { return SUCCESS; }

#define DESCRIPTOR(Kind) \
    cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Descriptor_t *own) { return *own = new cudnn##Kind##Struct, SUCCESS; } \
    cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Descriptor_t own) { return delete own, SUCCESS; }
DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)
DESCRIPTOR(Pooling)

cudnnStatus_t cudnnSetTensorNdDescriptor(Tensor own, cudnnDataType_t type, int rank, const int *dims, const int *strides) {
    REQUIRE(type == CUDNN_DATA_FLOAT && *std::min_element(dims, dims + rank) > 0 && *std::min_element(strides, strides + rank) > 0);
    *own = {rank, {dims[0], dims[1], 1}, {strides[0], strides[1], 0}};
    spread(rank - 2, dims + 2, own->dims + 2), spread(rank - 2, strides + 2, own->strides + 2);
    return SUCCESS;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(Filter own, cudnnDataType_t type, cudnnTensorFormat_t format, int rank, const int *dims) {
    REQUIRE(format == CUDNN_TENSOR_NCHW);
    std::vector<int> strides(rank, 1);
    for (int axis = rank - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * dims[axis];
    return cudnnSetTensorNdDescriptor(own, type, rank, dims, strides.data());
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(Convolution own, int rank, const int *padding, const int *stride, const int *dilation,
        cudnnConvolutionMode_t mode, cudnnDataType_t type) {
    REQUIRE(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT);
    spread(rank, padding, own->padding), spread(rank, stride, own->stride), spread(rank, dilation, own->dilation);
    return SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(Convolution own, int groups) { return own->groups = groups, SUCCESS; }
cudnnStatus_t cudnnSetConvolutionMathType(Convolution own, cudnnMathType_t math) { return own->math = math, SUCCESS; }

cudnnStatus_t cudnnSetPoolingNdDescriptor(cudnnPoolingDescriptor_t own, cudnnPoolingMode_t mode, cudnnNanPropagation_t, int rank,
        const int *kernel, const int *padding, const int *stride) {
    spread(rank, kernel, own->kernel), spread(rank, padding, own->padding), spread(rank, stride, own->stride);
    return own->mode = mode, SUCCESS;
}

#define CHOICES(Pass, Short, First, Second, Result) \
    cudnnStatus_t cudnnGetConvolution##Pass##Algorithm_v7(cudnnHandle_t, First, Second, Convolution, Result, const int most, int *count, \
            cudnnConvolution##Short##AlgoPerf_t *entries) { \
        return rank(most, count, entries); \
    } \
    cudnnStatus_t cudnnGetConvolution##Pass##WorkspaceSize( \
            cudnnHandle_t, First, Second, Convolution, Result, cudnnConvolution##Short##Algo_t, size_t *bytes) { \
        return *bytes = WORKSPACE, SUCCESS; \
    }
CHOICES(Forward, Fwd, Tensor, Filter, Tensor)
CHOICES(BackwardData, BwdData, Filter, Tensor, Tensor)
CHOICES(BackwardFilter, BwdFilter, Tensor, Tensor, Filter)

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t, const void *alpha, Tensor x, const void *src, Filter w, const void *filter,
        Convolution window, cudnnConvolutionFwdAlgo_t algorithm, void *workspace, size_t bytes, const void *beta, Tensor y, void *dst) {
    REQUIRE(dst != src && dst != filter);
    const float *values = x->data(src), *weights = w->data(filter);
    Sums sums(*y);
    convolve(x, w, window, y, algorithm, workspace, bytes, [&](int i, int j, int k) { sums[k] += double(values[i]) * weights[j]; });
    return sums.store(y->data(dst), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t, const void *alpha, Filter w, const void *filter, Tensor y, const void *diff_dst,
        Convolution window, cudnnConvolutionBwdDataAlgo_t algorithm, void *workspace, size_t bytes, const void *beta, Tensor x, void *diff_src) {
    REQUIRE(diff_src != diff_dst && diff_src != filter);
    const float *slopes = y->data(diff_dst), *weights = w->data(filter);
    Sums sums(*x);
    convolve(x, w, window, y, algorithm, workspace, bytes, [&](int i, int j, int k) { sums[i] += double(slopes[k]) * weights[j]; });
    return sums.store(x->data(diff_src), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t, const void *alpha, Tensor x, const void *src, Tensor y, const void *diff_dst,
        Convolution window, cudnnConvolutionBwdFilterAlgo_t algorithm, void *workspace, size_t bytes, const void *beta, Filter w, void *diff_filter) {
    REQUIRE(diff_filter != src && diff_filter != diff_dst);
    const float *values = x->data(src), *slopes = y->data(diff_dst);
    Sums sums(*w);
    convolve(x, w, window, y, algorithm, workspace, bytes, [&](int i, int j, int k) { sums[j] += double(values[i]) * slopes[k]; });
    return sums.store(w->data(diff_filter), alpha, beta);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t, const cudnnPoolingDescriptor_t pool, const void *alpha, Tensor x, const void *src,
        const void *beta, Tensor y, void *dst) {
    REQUIRE(dst != src);
    const float *values = x->data(src);
    Sums sums(*y);
    average(*pool, x, y, [&](int i, int k, double weight) { sums[k] += weight * values[i]; });
    return sums.store(y->data(dst), alpha, beta);
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t, const cudnnPoolingDescriptor_t pool, const void *alpha, Tensor y, const void *dst, Tensor dy,
        const void *diff_dst, Tensor x, const void *src, const void *beta, Tensor dx, void *diff_src) {
    REQUIRE(diff_src != diff_dst && y->data(dst) && x->data(src));
    const float *slopes = dy->data(diff_dst);
    Sums sums(*dx);
    average(*pool, dx, dy, [&](int i, int k, double weight) { sums[i] += weight * slopes[k]; });
    return sums.store(dx->data(diff_src), alpha, beta);
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(cudnnHandle_t, cudnnBatchNormMode_t mode, const void *alpha, const void *beta, Tensor x,
        const void *src, Tensor y, void *dst, Tensor vectors, const void *scale, const void *shift, const void *mean, const void *variance,
        double epsilon) {
    float *values = x->data(src), *results = y->data(dst);
    for (int c = 0; c < x->dims[1]; ++c) {
        const double factor = vectors->data(scale)[c] / std::sqrt(vectors->data(variance)[c] + epsilon);
        const double centre = vectors->data(mean)[c], offset = vectors->data(shift)[c];
        for (int at : channel(x, mode, vectors, epsilon, c)) blend(results[at], (values[at] - centre) * factor + offset, alpha, beta);
    }
    return SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(cudnnHandle_t, cudnnBatchNormMode_t mode, const void *alpha, const void *beta, Tensor x,
        const void *src, Tensor y, void *dst, Tensor vectors, const void *scale, const void *shift, double weight, void *running_mean,
        void *running_variance, double epsilon, void *saved_mean, void *saved_inverse_deviation) {
    REQUIRE(!saved_mean && !saved_inverse_deviation);
    float *values = x->data(src), *results = y->data(dst), *means = vectors->data(running_mean), *variances = vectors->data(running_variance);
    for (int c = 0; c < x->dims[1]; ++c) {
        const std::vector<int> all = channel(x, mode, vectors, epsilon, c);
        const double mean = sum(all, [&](int at) { return values[at]; }) / all.size();
        const double squares = sum(all, [&](int at) { return std::pow(values[at] - mean, 2); });
        const double factor = vectors->data(scale)[c] / std::sqrt(squares / all.size() + epsilon), offset = vectors->data(shift)[c];
        for (int at : all) blend(results[at], (values[at] - mean) * factor + offset, alpha, beta);
        means[c] = means[c] * (1 - weight) + mean * weight;
        variances[c] = variances[c] * (1 - weight) + squares / (all.size() - 1) * weight;
    }
    return SUCCESS;
}

cudnnStatus_t cudnnBatchNormalizationBackward(cudnnHandle_t, cudnnBatchNormMode_t mode, const void *alpha, const void *beta,
        const void *parameter_alpha, const void *parameter_beta, Tensor x, const void *src, Tensor dy, const void *diff_dst, Tensor dx,
        void *diff_src, Tensor vectors, const void *scale, void *diff_scale, void *diff_shift, double epsilon, const void *saved_mean,
        const void *saved_inverse_deviation) {
    REQUIRE(diff_src != diff_dst && diff_src != src);
    float *values = x->data(src), *slopes = dy->data(diff_dst), *results = dx->data(diff_src);
    for (int c = 0; c < x->dims[1]; ++c) {
        const std::vector<int> all = channel(x, mode, vectors, epsilon, c);
        const double mean = vectors->data(saved_mean)[c], inverse = vectors->data(saved_inverse_deviation)[c], own_scale = vectors->data(scale)[c];
        const auto standard = [&](int at) { return (values[at] - mean) * inverse; };
        const double of_shift = sum(all, [&](int at) { return slopes[at]; }), of_scale = sum(all, [&](int at) { return slopes[at] * standard(at); });
        for (int at : all) blend(results[at], own_scale * inverse * (slopes[at] - (of_shift + standard(at) * of_scale) / all.size()), alpha, beta);
        blend(vectors->data(diff_scale)[c], of_scale, parameter_alpha, parameter_beta);
        blend(vectors->data(diff_shift)[c], of_shift, parameter_alpha, parameter_beta);
    }
    return SUCCESS;
}

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t, cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode, const void *alpha, Tensor x,
        const void *src, const void *beta, Tensor y, void *dst) {
    REQUIRE(algorithm != CUDNN_SOFTMAX_FAST);
    float *values = x->data(src), *results = y->data(dst);
    return for_each_line(x, mode, [&](const std::vector<int> &line) {
        double greatest = -INFINITY;
        for (int at : line) greatest = std::fmax(greatest, values[at]);
        const double total = std::log(sum(line, [&](int at) { return std::exp(values[at] - greatest); }));
        for (int at : line) {
            const double logarithm = values[at] - greatest - total;
            blend(results[at], algorithm == CUDNN_SOFTMAX_LOG ? logarithm : std::exp(logarithm), alpha, beta);
        }
    });
}

cudnnStatus_t cudnnSoftmaxBackward(cudnnHandle_t, cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode, const void *alpha, Tensor y,
        const void *dst, Tensor dy, const void *diff_dst, const void *beta, Tensor dx, void *diff_src) {
    float *values = y->data(dst), *slopes = dy->data(diff_dst), *results = dx->data(diff_src);
    const bool is_logarithm = algorithm == CUDNN_SOFTMAX_LOG;
    return for_each_line(y, mode, [&](const std::vector<int> &line) {
        const double total = sum(line, [&](int at) { return slopes[at] * (is_logarithm ? 1.0 : values[at]); });
        for (int at : line)
            blend(results[at], is_logarithm ? slopes[at] - std::exp(values[at]) * total : values[at] * (slopes[at] - total), alpha, beta);
    });
}
