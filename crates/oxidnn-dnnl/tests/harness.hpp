// A program against oneDNN's own headers. It runs on oneDNN to record results, and then on oxidnn,
// whose results must agree. See .ci/dnnl.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_ukernel.h>

using namespace dnnl;
using alg = algorithm;
using tag = memory::format_tag;
using type = memory::data_type;
using Dims = memory::dims;
using Desc = memory::desc;
using Args = std::unordered_map<int, memory>;
using Floats = std::vector<float>;

constexpr auto training = prop_kind::forward_training, inference = prop_kind::forward_inference;
constexpr int SRC = DNNL_ARG_SRC, SRC_1 = DNNL_ARG_SRC_1, DST = DNNL_ARG_DST,
              WEIGHTS = DNNL_ARG_WEIGHTS, BIAS = DNNL_ARG_BIAS, SCALE = DNNL_ARG_SCALE,
              SHIFT = DNNL_ARG_SHIFT, MEAN = DNNL_ARG_MEAN, VARIANCE = DNNL_ARG_VARIANCE,
              WORKSPACE = DNNL_ARG_WORKSPACE, DIFF_SRC = DNNL_ARG_DIFF_SRC,
              DIFF_DST = DNNL_ARG_DIFF_DST, DIFF_WEIGHTS = DNNL_ARG_DIFF_WEIGHTS,
              DIFF_BIAS = DNNL_ARG_DIFF_BIAS, DIFF_SCALE = DNNL_ARG_DIFF_SCALE,
              DIFF_SHIFT = DNNL_ARG_DIFF_SHIFT, SCALES = DNNL_ARG_ATTR_SCALES,
              ZERO_POINTS = DNNL_ARG_ATTR_ZERO_POINTS;

extern engine cpu;
extern stream queue;
extern bool on_oxidnn;

// Defines and registers a test.
#define TEST(name) \
    static void name(); \
    static const bool name##_registered = add_test(#name, name); \
    static void name()
bool add_test(const char *name, void (*test)());

// What must hold on both libraries.
#define CHECK(condition) check(condition, #condition, __LINE__)
void check(bool holds, const char *condition, int line);

// What must be the same on both libraries, to a fraction of the largest value.
void agree(const std::string &name, const std::vector<double> &values, double tolerance);
void agree(const std::string &name, const std::string &text);
void agree(const std::string &name, const memory &tensor, double tolerance = 1e-4);

template <class Number> void agree(const std::string &name, const std::vector<Number> &values) {
    agree(name, {values.begin(), values.end()}, 0);
}

inline Desc f32(const Dims &dims, tag layout = tag::any) { return {dims, type::f32, layout}; }
inline Desc plain(const Dims &dims, type element = type::f32) { return {dims, element, Dims{}}; }
inline int operand(int post_op) { return DNNL_ARG_ATTR_MULTIPLE_POST_OP(post_op) | SRC_1; }

template <class... Parts> std::string label(Parts... parts) {
    return ((" " + std::to_string(static_cast<int>(parts))) + ...);
}

// The tensor itself if it lies as `desc`, and else a copy that does.
memory as(memory tensor, const Desc &desc);
// Row-major values in any layout, and back.
memory holding(const Desc &desc, Floats values);
Floats values_of(const memory &tensor);
// The same values on both libraries, whatever the layout.
memory filled(const Desc &desc, unsigned seed, float low = -2, float high = 2);
primitive_attr with(const std::function<void(post_ops &)> &append);

// Executes a primitive and compares its `outputs`. Arguments that are not `given` are filled.
Args run(const std::string &name, const primitive_desc_base &pd, const std::vector<int> &inputs,
        const std::vector<int> &outputs, Args given = {}, double tolerance = 1e-4);
// The same twice: with a buffer for each, and with the first output in the first input's.
Args run_both_ways(const std::string &name, const primitive_desc_base &pd,
        const std::vector<int> &inputs, const std::vector<int> &outputs, Args given = {});

// The status with which a call throws.
dnnl_status_t status_of(const std::function<void()> &call);
