// The peer of `oxidnn bench problems - --json`: it answers each line of standard input with a JSON
// object. It uses only oneDNN's public API, so it times whichever libdnnl.so.3 is loaded.
//
//   onednn_driver [--seconds=S] [--auto] < problems/resnet50_infer.txt
//
// --auto asks for convolution_auto in place of convolution_direct. The notation is in
// docs/command.md, and the data and the probe are those of crates/oxidnn-cli/src/bench/job.rs.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <map>
#include <numeric>
#include <optional>
#include <sstream>

#include <oneapi/dnnl/dnnl.hpp>

using namespace dnnl;
using Dims = memory::dims;
using Tag = memory::format_tag;
using Type = memory::data_type;

static engine cpu(engine::kind::cpu, 0);
static stream queue(cpu);
static algorithm convolution_algorithm = algorithm::convolution_direct;

static memory::desc describe(const Dims &dims, const std::string &layout, Type type = Type::f32) {
    static const std::map<std::string, std::vector<Tag>> tags = {
            {"any", std::vector(6, Tag::any)},
            {"nchw", {Tag::a, Tag::ab, Tag::abc, Tag::abcd, Tag::abcde, Tag::abcdef}},
            {"nhwc", {Tag::a, Tag::ab, Tag::acb, Tag::acdb, Tag::acdeb}}};
    return {dims, type, tags.at(layout).at(dims.size() - 1)};
}

struct Problem {
    std::string kind, pass, layout;
    // The dimensions of the source, and of any second operand.
    std::vector<Dims> shapes;
    // By their names in a square problem.
    std::map<std::string, memory::dim> sizes = {{"g", 1}, {"kh", 1}, {"sh", 1}, {"dh", 0}, {"ph", 0}};
    size_t spatial_axes = 0;
    Type src_type = Type::f32, weights_type = Type::f32, dst_type = Type::f32;

    explicit Problem(const std::string &line) {
        std::string text;
        if (!(std::istringstream(line) >> kind >> pass >> layout >> text))
            throw std::invalid_argument("expected a primitive, a pass, a layout and a problem");
        std::isdigit(text[0]) ? read_shapes(text) : read_sizes(text);
        if (size_t colon = kind.find(':'); colon != std::string::npos) {
            read_types(kind.substr(colon + 1));
            kind.resize(colon);
        }
    }

    void read_types(const std::string &name) {
        if (name == "bf16")
            src_type = weights_type = Type::bf16;
        else if (name == "int8")
            src_type = Type::u8, weights_type = Type::s8, dst_type = Type::s32;
        else if (name != "f32")
            throw std::invalid_argument("unknown type " + name);
    }

    void read_shapes(const std::string &text) {
        std::istringstream input(":" + text);
        char separator;
        for (memory::dim size; input >> separator >> size; shapes.back().push_back(size))
            if (separator == ':') shapes.emplace_back();
    }

    void read_sizes(const std::string &text) {
        std::istringstream input(text);
        for (std::string name; std::isalpha(input.peek()); name.clear()) {
            while (std::isalpha(input.peek())) name += char(input.get());
            if (size_t axis = std::string("whd").find(name.back()); axis != std::string::npos)
                spatial_axes = axis + 1, name.back() = 'h';
            input >> sizes[name];
        }
        sizes.try_emplace("oc", size("ic"));
        sizes.try_emplace("oh", size("ih"));
        shapes = {with_sides({size("mb"), size("ic")}, size("ih"))};
    }

    memory::dim size(const std::string &name) const { return sizes.at(name); }
    Dims per_axis(const std::string &name) const { return Dims(spatial_axes, size(name)); }
    Dims with_sides(Dims dims, memory::dim side) const {
        dims.insert(dims.end(), spatial_axes, side);
        return dims;
    }

    // The length of the window, with its dilation.
    memory::dim extent() const { return (size("kh") - 1) * (size("dh") + 1) + 1; }
    memory::dim windows() const { return (size("ih") + 2 * size("ph") - extent()) / size("sh") + 1; }

    memory::desc operand(size_t index) const { return describe(shapes.at(index), layout, src_type); }
    memory::desc dst(memory::dim channels, memory::dim side) const {
        return describe(with_sides({size("mb"), channels}, side), layout, dst_type);
    }
    memory::desc weights() const {
        Dims dims = {size("oc") / size("g"), size("ic") / size("g")};
        if (size("g") > 1) dims.insert(dims.begin(), size("g"));
        return describe(with_sides(dims, size("kh")), "any", weights_type);
    }

    bool is_forward() const { return pass == "infer" || pass == "train"; }
    prop_kind forward_kind() const {
        return pass == "infer" ? prop_kind::forward_inference : prop_kind::forward_training;
    }
};

// Values spread evenly from `low` to 1.
struct Uniform {
    uint64_t state;
    float low = -1;

    float operator()() {
        state = state * 6364136223846793005u + 1442695040888963407u;
        return low + (1 - low) * (float(int(state >> 40)) / float(1 << 24));
    }
};

static memory copied(memory from, memory to) {
    reorder(from, to).execute(queue, from, to);
    queue.wait();
    return to;
}

static std::pair<float *, size_t> floats(const memory &values) {
    return {static_cast<float *>(values.get_data_handle()), values.get_desc().get_size() / sizeof(float)};
}

// Memory as `desc` describes it, whose values were drawn in the order of `drawn`.
static memory random(const memory::desc &desc, Uniform uniform, const memory::desc &drawn) {
    memory values(drawn, cpu);
    float range = desc.get_data_type() == Type::u8 || desc.get_data_type() == Type::s8 ? 127 : 1;
    std::generate_n(floats(values).first, floats(values).second, [&] { return range * uniform(); });
    return copied(values, {desc, cpu});
}

static memory random(const memory::desc &desc, Uniform uniform) {
    return random(desc, uniform, describe(desc.get_dims(), "nchw"));
}

// A primitive with its arguments, already in the layouts that it chose.
struct Job {
    primitive executable;
    std::string implementation;
    std::unordered_map<int, memory> arguments;
    memory result;

    // Seeds count up from 0 if the first input is the result's gradient, and else from 1. The
    // first output is the result.
    Job(const primitive_desc_base &plan, const std::vector<int> &inputs, const std::vector<int> &outputs)
        : executable(plan.get()), implementation(plan.impl_info_str()) {
        uint64_t seed = inputs[0] != DNNL_ARG_DIFF_DST;
        for (int input : inputs)
            arguments[input] = random(plan.query_md(query::exec_arg_md, input), {seed++});
        for (int output : outputs)
            arguments[output] = {plan.query_md(query::exec_arg_md, output), cpu};
        result = arguments[outputs[0]];
    }

    void run() const {
        executable.execute(queue, arguments);
        queue.wait();
    }

    // Takes from a real forward pass what it saves for this backward one.
    Job after(const Job &forward, const std::vector<int> &saved) && {
        forward.run();
        for (int argument : saved) arguments[argument] = forward.arguments.at(argument);
        return std::move(*this);
    }

    double median_ms(double seconds) const {
        using Clock = std::chrono::steady_clock;
        std::vector<double> times;
        for (double spent = 0; times.size() < 5 || spent < seconds * 1e3; spent += times.back()) {
            auto start = Clock::now();
            run();
            times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
        }
        std::sort(times.begin(), times.end());
        return times[times.size() / 2];
    }

    double probe() const {
        memory plain = copied(result, {describe(result.get_desc().get_dims(), "nchw"), cpu});
        auto [values, count] = floats(plain);
        Uniform weight{99};
        double dot = 0, squares = 0;
        for (size_t index = 0; index < count; ++index) {
            double value = values[index];
            dot += value * weight(), squares += value * value;
        }
        return dot / std::sqrt(squares);
    }
};

static Job convolution(const Problem &problem) {
    auto src = problem.operand(0), weights = problem.weights();
    auto dst = problem.dst(problem.size("oc"), problem.windows());
    Dims stride = problem.per_axis("sh"), gap = problem.per_axis("dh"), pad = problem.per_axis("ph");
    convolution_forward::primitive_desc forward(
            cpu, problem.forward_kind(), convolution_algorithm, src, weights, dst, stride, gap, pad, pad);
    if (problem.is_forward()) return {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}};
    dst = describe(dst.get_dims(), problem.layout, problem.src_type);
    if (problem.pass == "bwd_d") {
        src = describe(src.get_dims(), problem.layout);
        convolution_backward_data::primitive_desc backward(
                cpu, convolution_algorithm, src, weights, dst, stride, gap, pad, pad, forward);
        return {backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS}, {DNNL_ARG_DIFF_SRC}};
    }
    weights = describe(weights.get_dims(), "any");
    convolution_backward_weights::primitive_desc backward(
            cpu, convolution_algorithm, src, weights, dst, stride, gap, pad, pad, forward);
    return {backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC}, {DNNL_ARG_DIFF_WEIGHTS}};
}

static Job deconvolution(const Problem &problem) {
    auto side = (problem.size("ih") - 1) * problem.size("sh") + problem.extent() - 2 * problem.size("ph");
    Dims stride = problem.per_axis("sh"), gap = problem.per_axis("dh"), pad = problem.per_axis("ph");
    auto src = problem.operand(0), weights = problem.weights(), dst = problem.dst(problem.size("oc"), side);
    auto kind = algorithm::deconvolution_direct;
    deconvolution_forward::primitive_desc forward(
            cpu, problem.forward_kind(), kind, src, weights, dst, stride, gap, pad, pad);

    // oxidnn has the weights' two axes of channels the other way round.
    Dims dims = weights.get_dims();
    std::vector<int> axes(dims.size());
    std::iota(axes.begin(), axes.end(), 0);
    size_t first = problem.size("g") > 1;
    std::swap(dims[first], dims[first + 1]), std::swap(axes[first], axes[first + 1]);
    auto drawn = describe(dims, "nchw").permute_axes(axes);
    auto with_weights = [&](Job job, uint64_t seed) {
        auto &own = job.arguments[DNNL_ARG_WEIGHTS];
        own = random(own.get_desc(), {seed}, drawn);
        return job;
    };

    if (problem.is_forward()) return with_weights({forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}}, 2);
    if (problem.pass == "bwd_d") {
        deconvolution_backward_data::primitive_desc backward(
                cpu, kind, src, weights, dst, stride, gap, pad, pad, forward);
        return with_weights({backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS}, {DNNL_ARG_DIFF_SRC}}, 1);
    }
    deconvolution_backward_weights::primitive_desc backward(
            cpu, kind, src, weights, dst, stride, gap, pad, pad, forward);
    Job job(backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC}, {DNNL_ARG_DIFF_WEIGHTS});
    job.result = {job.result.get_desc().permute_axes(axes), cpu, job.result.get_data_handle()};
    return job;
}

static Job pooling(const Problem &problem, algorithm kind) {
    auto src = problem.operand(0), dst = problem.dst(problem.size("ic"), problem.windows());
    Dims stride = problem.per_axis("sh"), window = problem.per_axis("kh");
    Dims gap = problem.per_axis("dh"), pad = problem.per_axis("ph");
    pooling_forward::primitive_desc forward(
            cpu, problem.forward_kind(), kind, src, dst, stride, window, gap, pad, pad);
    Job job(forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST, DNNL_ARG_WORKSPACE});
    if (problem.is_forward()) return job;
    pooling_backward::primitive_desc backward(cpu, kind, src, dst, stride, window, gap, pad, pad, forward);
    return Job(backward, {DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC}).after(job, {DNNL_ARG_WORKSPACE});
}

static const auto affine = normalization_flags::use_scale | normalization_flags::use_shift;
static const float epsilon = 1e-5f;

// Batch norm with the batch's statistics, or layer norm.
template <class Forward, class Backward> static Job normalisation(const Problem &problem) {
    auto data = problem.operand(0);
    typename Forward::primitive_desc forward(cpu, problem.forward_kind(), data, data, epsilon, affine);
    std::vector outputs = {DNNL_ARG_DST};
    if (problem.pass != "infer") outputs.insert(outputs.end(), {DNNL_ARG_MEAN, DNNL_ARG_VARIANCE});
    Job job(forward, {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT}, outputs);
    if (problem.is_forward()) return job;
    typename Backward::primitive_desc backward(
            cpu, prop_kind::backward, data, data, data, epsilon, affine, forward);
    return Job(backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC, DNNL_ARG_SCALE},
            {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT})
            .after(job, {DNNL_ARG_MEAN, DNNL_ARG_VARIANCE});
}

static Job batch_norm(const Problem &problem) {
    if (problem.pass != "infer")
        return normalisation<batch_normalization_forward, batch_normalization_backward>(problem);
    auto data = problem.operand(0);
    batch_normalization_forward::primitive_desc forward(
            cpu, problem.forward_kind(), data, data, epsilon, affine | normalization_flags::use_global_stats);
    Job job(forward, {DNNL_ARG_SRC, DNNL_ARG_SCALE, DNNL_ARG_SHIFT, DNNL_ARG_MEAN}, {DNNL_ARG_DST});
    job.arguments[DNNL_ARG_VARIANCE] = random(forward.variance_desc(), {5, 0.5f});
    return job;
}

static Job resampling(const Problem &problem, algorithm kind) {
    auto src = problem.operand(0), dst = problem.dst(problem.size("ic"), problem.size("oh"));
    resampling_forward::primitive_desc forward(cpu, problem.forward_kind(), kind, src, dst);
    if (problem.is_forward()) return {forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST}};
    resampling_backward::primitive_desc backward(cpu, kind, src, dst, forward);
    return {backward, {DNNL_ARG_DIFF_DST}, {DNNL_ARG_DIFF_SRC}};
}

static Job softmax(const Problem &problem) {
    auto data = problem.operand(0);
    auto kind = algorithm::softmax_accurate;
    int axis = data.get_ndims() - 1;
    softmax_forward::primitive_desc forward(cpu, problem.forward_kind(), kind, data, data, axis);
    if (problem.is_forward()) return {forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST}};
    softmax_backward::primitive_desc backward(cpu, kind, data, data, data, axis, forward);
    return {backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_DST}, {DNNL_ARG_DIFF_SRC}};
}

static Job activation(const Problem &problem, algorithm kind) {
    auto data = problem.operand(0);
    eltwise_forward::primitive_desc forward(cpu, problem.forward_kind(), kind, data, data, 0.f, 0.f);
    if (problem.is_forward()) return {forward, {DNNL_ARG_SRC}, {DNNL_ARG_DST}};
    eltwise_backward::primitive_desc backward(cpu, kind, data, data, data, 0.f, 0.f, forward);
    return {backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_SRC}, {DNNL_ARG_DIFF_SRC}};
}

static Job other_layout(const Problem &problem) {
    auto dst = describe(problem.shapes[0], problem.layout == "nchw" ? "nhwc" : "nchw");
    return {reorder::primitive_desc(cpu, problem.operand(0), cpu, dst), {DNNL_ARG_SRC}, {DNNL_ARG_DST}};
}

static Job product(const Problem &problem) {
    Dims dims = problem.shapes[0];
    dims.back() = problem.shapes.at(1).back();
    matmul::primitive_desc forward(cpu, describe(problem.shapes[0], "nchw", problem.src_type),
            describe(problem.shapes[1], problem.layout, problem.weights_type),
            describe(dims, "nchw", problem.dst_type));
    return {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}};
}

static Job arithmetic(const Problem &problem, algorithm kind) {
    binary::primitive_desc forward(cpu, kind, problem.operand(0), problem.operand(1), problem.operand(0));
    return {forward, {DNNL_ARG_SRC_0, DNNL_ARG_SRC_1}, {DNNL_ARG_DST}};
}

static Job concatenation(const Problem &problem) {
    concat::primitive_desc forward(cpu, 1, {problem.operand(0), problem.operand(1)});
    return {forward, {DNNL_ARG_MULTIPLE_SRC, DNNL_ARG_MULTIPLE_SRC + 1}, {DNNL_ARG_DST}};
}

// The shapes are steps x batch x inputs, and then the hidden size. Only this driver knows it.
static Job lstm(const Problem &problem) {
    const Dims &data = problem.shapes[0];
    const auto hidden = problem.shapes.at(1).at(0);
    auto src = describe(data, "nchw"), dst = describe({data.at(0), data.at(1), hidden}, "nchw");
    auto weights = describe({1, 1, data.at(2), 4, hidden}, "any"), bias = describe({1, 1, 4, hidden}, "nchw");
    auto state_weights = describe({1, 1, hidden, 4, hidden}, "any");
    const memory::desc none;
    const auto direction = rnn_direction::unidirectional_left2right;
    // Larger weights would make the recurrence chaotic, and the probes differ.
    auto calmed = [&](Job job) {
        for (int argument : {DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER}) {
            auto &own = job.arguments[argument];
            memory plain = random(describe(own.get_desc().get_dims(), "nchw"), {uint64_t(argument)});
            std::for_each_n(floats(plain).first, floats(plain).second, [&](float &value) { value /= std::sqrt(hidden); });
            copied(plain, own);
        }
        return job;
    };

    lstm_forward::primitive_desc forward(
            cpu, problem.forward_kind(), direction, src, none, none, weights, state_weights, bias, dst, none, none);
    std::vector inputs = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS};
    Job job = calmed({forward, inputs, {DNNL_ARG_DST, DNNL_ARG_WORKSPACE}});
    if (problem.is_forward()) return job;
    lstm_backward::primitive_desc backward(cpu, prop_kind::backward, direction, src, none, none, weights,
            state_weights, bias, dst, none, none, src, none, none, weights, state_weights, bias, dst, none, none, forward);
    inputs.insert(inputs.begin(), DNNL_ARG_DIFF_DST);
    Job gradients(backward, inputs,
            {DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_BIAS});
    // These are added to.
    for (int argument : {DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_BIAS})
        std::fill_n(floats(gradients.arguments[argument]).first, floats(gradients.arguments[argument]).second, 0);
    return calmed(std::move(gradients)).after(job, {DNNL_ARG_DST, DNNL_ARG_WORKSPACE});
}

static Job prepare(const Problem &problem) {
    const std::string &kind = problem.kind;
    if (kind == "conv") return convolution(problem);
    if (kind == "deconv") return deconvolution(problem);
    if (kind == "pool_max") return pooling(problem, algorithm::pooling_max);
    if (kind == "pool_avg") return pooling(problem, algorithm::pooling_avg_exclude_padding);
    if (kind == "bnorm") return batch_norm(problem);
    if (kind == "lnorm")
        return normalisation<layer_normalization_forward, layer_normalization_backward>(problem);
    if (kind == "resample_nearest") return resampling(problem, algorithm::resampling_nearest);
    if (kind == "resample_linear") return resampling(problem, algorithm::resampling_linear);
    if (kind == "softmax") return softmax(problem);
    if (kind == "relu") return activation(problem, algorithm::eltwise_relu);
    if (kind == "gelu") return activation(problem, algorithm::eltwise_gelu_erf);
    if (kind == "reorder") return other_layout(problem);
    if (kind == "matmul") return product(problem);
    if (kind == "add") return arithmetic(problem, algorithm::binary_add);
    if (kind == "mul") return arithmetic(problem, algorithm::binary_mul);
    if (kind == "concat") return concatenation(problem);
    if (kind == "lstm") return lstm(problem);
    throw std::invalid_argument("unknown primitive " + kind);
}

// A line that repeats the last keeps its job.
static void answer_lines(double seconds) {
    std::string latest;
    std::optional<Job> job;
    std::optional<double> probe;
    for (std::string line; std::getline(std::cin, line); std::fflush(stdout)) {
        line = line.substr(0, line.find('#'));
        if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
        if (line != latest) {
            job.reset(), probe.reset();
            job = prepare(Problem(latest = line));
        }
        double ms = job->median_ms(seconds);
        if (!probe) probe = job->probe();
        if (!std::isfinite(*probe)) throw std::domain_error("the result is zero or not finite");
        std::printf("{\"ms\":%.6f,\"implementation\":\"%s\",\"probe\":%.8f}\n", ms,
                job->implementation.c_str(), *probe);
    }
}

int main(int count, char **arguments) try {
    double seconds = 0.1;
    for (std::string option : std::vector(arguments + 1, arguments + count)) {
        if (option == "--version")
            return std::printf("%d.%d.%d\n", version()->major, version()->minor, version()->patch), 0;
        if (option == "--auto")
            convolution_algorithm = algorithm::convolution_auto;
        else if (std::sscanf(option.c_str(), "--seconds=%lf", &seconds) != 1)
            throw std::invalid_argument("expected --seconds=S, --auto or --version, got " + option);
    }
    answer_lines(seconds);
} catch (const std::exception &error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
}
