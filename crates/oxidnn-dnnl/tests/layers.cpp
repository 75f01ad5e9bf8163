// Pooling, resampling, softmax and the normalisations.
#include "harness.hpp"

using flags = normalization_flags;

TEST(poolings) {
    struct Shape {
        Dims src, dst, kernel, strides, dilations, before, after;
    };
    const Shape shapes[] = {
            {{2, 10, 9, 8}, {2, 10, 5, 4}, {3, 3}, {2, 2}, {0, 0}, {1, 1}, {1, 1}},
            // Rounding up, as frameworks ask for it.
            {{1, 3, 8, 8}, {1, 3, 5, 4}, {3, 3}, {2, 2}, {0, 0}, {1, 0}, {2, 1}},
            {{2, 3, 12}, {2, 3, 4}, {3}, {2}, {1}, {0}, {-1}},
            {{1, 9, 4, 4, 4}, {1, 9, 1, 1, 1}, {4, 4, 4}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0},
                    {0, 0, 0}},
    };
    for (alg kind :
            {alg::pooling_max, alg::pooling_avg_include_padding, alg::pooling_avg_exclude_padding})
        for (const Shape &shape : shapes)
            for (tag layout : {tag::undef, tag::nhwc, tag::nChw8c}) {
                const auto &[src_dims, dst_dims, kernel, strides, dilations, before, after] = shape;
                if (layout != tag::undef && src_dims.size() != 4) continue;
                const Desc src = layout == tag::undef ? plain(src_dims) : f32(src_dims, layout),
                           dst = f32(dst_dims);
                const std::string name = "kind" + label(kind, &shape - shapes, layout);
                const pooling_forward::primitive_desc forward(
                        cpu, training, kind, src, dst, strides, kernel, dilations, before, after);
                CHECK(forward.get_kernel() == kernel
                        && forward.workspace_desc().is_zero() == (kind != alg::pooling_max));
                const Args saved = run(name, forward, {SRC}, {DST});
                run(name,
                        pooling_backward::primitive_desc(cpu, kind, f32(src_dims), dst, strides,
                                kernel, dilations, before, after, forward),
                        {DIFF_DST}, {DIFF_SRC}, saved);
            }

    for (type element : {type::f32, type::s8}) {
        const pooling_forward::primitive_desc pd(cpu, inference, alg::pooling_max,
                {{1, 5, 4, 4}, element, tag::nhwc}, {{1, 5, 2, 2}, element, tag::any}, {2, 2},
                {2, 2}, {0, 0}, {0, 0}, {0, 0}, with([](post_ops &list) {
                    list.append_binary(alg::binary_mul, plain({1, 5, 1, 1}));
                }));
        CHECK(pd.workspace_desc().is_zero());
        run("post-op" + label(element), pd, {SRC, operand(0)}, {DST});
    }
}

TEST(resamplings) {
    for (alg kind : {alg::resampling_nearest, alg::resampling_linear})
        for (tag layout : {tag::nchw, tag::nhwc}) {
            const Desc src = f32({2, 3, 6, 4}, layout), dst = f32({2, 3, 4, 9}, layout);
            const resampling_forward::primitive_desc forward(cpu, training, kind, src, dst);
            run("sizes" + label(kind, layout), forward, {SRC}, {DST});
            run("sizes" + label(kind, layout),
                    resampling_backward::primitive_desc(cpu, kind, src, dst, forward), {DIFF_DST},
                    {DIFF_SRC});
            const resampling_forward::primitive_desc by_factors(
                    cpu, inference, kind, Floats{1.7f, 0.5f}, src);
            run("factors" + label(kind, layout), by_factors, {SRC}, {DST});
            agree("factors" + label(kind, layout), by_factors.get_factors());
        }
}

TEST(softmaxes) {
    for (alg kind : {alg::softmax_accurate, alg::softmax_log})
        for (int axis : {0, 1, 2}) {
            const Desc data = f32({3, 10, 4}, axis == 1 ? tag::nwc : tag::ncw);
            const softmax_forward::primitive_desc forward(cpu, training, kind, data, data, axis);
            CHECK(forward.get_axis() == axis);
            const Args saved = run_both_ways("axis" + label(kind, axis), forward, {SRC}, {DST});
            run_both_ways("axis" + label(kind, axis),
                    softmax_backward::primitive_desc(cpu, kind, data, data, data, axis, forward),
                    {DIFF_DST}, {DIFF_SRC}, saved);
        }
}

TEST(local_response_norms) {
    for (int size : {1, 4, 5}) {
        const Desc data = f32({2, 7, 3, 3}, size == 4 ? tag::nhwc : tag::nchw);
        const lrn_forward::primitive_desc forward(
                cpu, training, alg::lrn_across_channels, data, data, size, 0.5f, 0.75f, 2);
        CHECK(forward.get_local_size() == size && forward.get_k() == 2);
        run("size" + label(size),
                lrn_backward::primitive_desc(cpu, alg::lrn_across_channels, data, data, data, size,
                        0.5f, 0.75f, 2, forward),
                {DIFF_DST}, {DIFF_SRC}, run("size" + label(size), forward, {SRC}, {DST}));
    }
}

// The arguments that a normalisation with these flags has.
struct NormArguments {
    std::vector<int> inputs = {SRC}, outputs = {DST}, gradients = {DIFF_SRC};

    NormArguments(int bits, prop_kind pass) {
        if (bits & dnnl_use_scale) inputs.push_back(SCALE), gradients.push_back(DIFF_SCALE);
        if (bits & dnnl_use_shift) inputs.push_back(SHIFT), gradients.push_back(DIFF_SHIFT);
        if (bits & dnnl_fuse_norm_add_relu)
            inputs.push_back(SRC_1), gradients.push_back(DNNL_ARG_DIFF_SRC_1);
        if (bits & dnnl_use_global_stats)
            inputs.insert(inputs.end(), {MEAN, VARIANCE});
        else if (pass == training)
            outputs.insert(outputs.end(), {MEAN, VARIANCE});
    }
};

TEST(batch_norms) {
    for (int bits = 0; bits < dnnl_fuse_norm_add_relu; ++bits)
        for (prop_kind pass : {training, inference}) {
            const Desc data = f32({3, 10, 4, 5},
                    bits % 3 == 0           ? tag::nchw
                            : bits % 3 == 1 ? tag::nhwc
                                            : tag::nChw8c);
            const NormArguments has(bits, pass);
            const batch_normalization_forward::primitive_desc forward(
                    cpu, pass, data, data, 0.01f, flags(bits));
            Args saved =
                    run_both_ways("flags" + label(bits, pass), forward, has.inputs, has.outputs);
            CHECK(forward.get_flags() == flags(bits)
                    && forward.mean_desc().is_zero() == !saved.count(MEAN));
            if (pass == inference) continue;
            saved.erase(SHIFT), saved.erase(DST);
            const prop_kind direction =
                    has.gradients.size() > 1 ? prop_kind::backward : prop_kind::backward_data;
            run_both_ways("flags" + label(bits),
                    batch_normalization_backward::primitive_desc(
                            cpu, direction, data, data, data, 0.01f, flags(bits), forward),
                    {DIFF_DST}, has.gradients, saved);
        }
    const Desc data = plain({4, 6});
    run("post-op",
            batch_normalization_forward::primitive_desc(cpu, inference, data, data, 0.01f,
                    flags::use_global_stats,
                    with([](post_ops &list) { list.append_eltwise(alg::eltwise_relu, 0, 0); })),
            {SRC, MEAN, VARIANCE}, {DST});
}

// oneDNN has this flag only on GPUs, so it gives the results in three steps.
TEST(batch_norm_with_residual) {
    const Desc data = f32({3, 10, 4, 5}, tag::nhwc);
    const int bits = dnnl_use_scale | dnnl_use_shift | (on_oxidnn ? dnnl_fuse_norm_add_relu : 0);
    const batch_normalization_forward::primitive_desc forward(
            cpu, training, data, data, 0.01f, flags(bits));
    Args args = {{SRC_1, filled(data, 1)}, {DST, {data, cpu}}, {DIFF_DST, filled(data, 2)},
            {DNNL_ARG_DIFF_SRC_1, {data, cpu}}};
    args = run("statistics", forward, {SRC, SCALE, SHIFT}, {MEAN, VARIANCE}, args);
    if (!on_oxidnn) {
        Floats result = values_of(args[DST]), residual = values_of(args[SRC_1]),
               gradient = values_of(args[DIFF_DST]);
        for (size_t index = 0; index < result.size(); ++index) {
            result[index] = std::max(result[index] + residual[index], 0.f);
            gradient[index] *= result[index] > 0;
        }
        args[DST] = holding(data, result);
        args[DIFF_DST] = args[DNNL_ARG_DIFF_SRC_1] = holding(data, gradient);
    }
    agree("result", args[DST]);
    run("gradients",
            batch_normalization_backward::primitive_desc(
                    cpu, prop_kind::backward, data, data, data, 0.01f, flags(bits), forward),
            {}, {DIFF_SRC, DNNL_ARG_DIFF_SRC_1, DIFF_SCALE, DIFF_SHIFT}, args);
}

TEST(layer_norms) {
    for (int bits = 0; bits < dnnl_fuse_norm_relu; ++bits)
        for (prop_kind pass : {training, inference})
            for (tag layout : {tag::any, tag::nt}) {
                const Desc data = f32({3, 4, 10}, layout == tag::any ? tag::tnc : tag::ntc),
                           statistics = f32({3, 4}, layout);
                const NormArguments has(bits, pass);
                const std::string name = "flags" + label(bits, pass, layout);
                const layer_normalization_forward::primitive_desc forward(
                        cpu, pass, data, data, statistics, 0.01f, flags(bits));
                const Args saved = run_both_ways(name, forward, has.inputs, has.outputs);
                if (pass == inference) continue;
                run_both_ways(name,
                        layer_normalization_backward::primitive_desc(cpu, prop_kind::backward, data,
                                data, data, statistics, 0.01f, flags(bits), forward),
                        {DIFF_DST}, has.gradients, saved);
            }
    const Desc rows = plain({4, 6});
    run("no statistics",
            layer_normalization_forward::primitive_desc(
                    cpu, training, rows, rows, 0.01f, flags::none),
            {SRC}, {DST, MEAN, VARIANCE});
}

TEST(open_statistics_follow_the_source) {
    const Desc data = f32({2, 3, 4}, tag::ntc);
    const layer_normalization_forward::primitive_desc forward(
            cpu, training, data, data, 0.01f, flags::none);
    agree("strides", forward.mean_desc().get_strides());
}

TEST(a_fused_relu_may_be_asked_for_twice) {
    const Desc data = f32({2, 8, 3, 3}, tag::nchw);
    const auto relu = with([](post_ops &ops) { ops.append_eltwise(alg::eltwise_relu, 0, 0); });
    run("batch norm",
            batch_normalization_forward::primitive_desc(
                    cpu, training, data, data, 0.01f, flags::fuse_norm_relu, relu),
            {SRC}, {DST, MEAN, VARIANCE});
}

TEST(softmax_scales_its_source) {
    primitive_attr attributes;
    attributes.set_scales_mask(SRC, 0);
    run("bytes",
            softmax_forward::primitive_desc(cpu, inference, alg::softmax_accurate,
                    plain({3, 9}, type::s8), plain({3, 9}), 1, attributes),
            {SRC}, {DST}, {{SCALES | SRC, holding(plain({1}), {0.5f})}});
}

TEST(pooling_windows_outside_the_source) {
    run("dropped end",
            pooling_forward::primitive_desc(cpu, inference, alg::pooling_avg_include_padding,
                    plain({1, 2, 9}), plain({1, 2, 2}), {4}, {2}, {0}, {0}, {-3}),
            {SRC}, {DST});
    // oneDNN has no f16 on most CPUs.
    if (!on_oxidnn) return;
    const pooling_forward::primitive_desc pd(cpu, inference, alg::pooling_max,
            plain({1, 1, 2}, type::f16), plain({1, 1, 4}, type::f16), {1}, {1}, {0}, {1}, {1},
            with([](post_ops &list) { list.append_eltwise(alg::eltwise_linear, 0.5, 0); }));
    const memory dst(pd.dst_desc(), cpu);
    primitive(pd.get()).execute(queue, {{SRC, holding(pd.src_desc(), {2, 4})}, {DST, dst}});
    CHECK(values_of(dst) == Floats({-32752, 1, 2, -32752}));
}

TEST(one_result_with_open_layouts) {
    const primitive_attr attributes =
            with([](post_ops &list) { list.append_binary(alg::binary_add, f32({1, 1, 1})); });
    const Desc src = plain({1, 1, 4}), dst = f32({1, 1, 1});
    const Args given = {{SRC, holding(src, {1, 2, 3, 4})}, {operand(0), holding(plain({1, 1, 1}), {100})}};
    const reduction::primitive_desc sum(cpu, alg::reduction_sum, src, dst, 0, 0, attributes);
    CHECK(values_of(run("sum", sum, {}, {DST}, given)[DST]) == Floats {110});
    const pooling_forward::primitive_desc greatest(
            cpu, inference, alg::pooling_max, src, dst, {1}, {4}, {0}, {0}, {0}, attributes);
    CHECK(values_of(run("greatest", greatest, {}, {DST}, given)[DST]) == Floats {104});
}

TEST(backward_passes_use_what_they_are_given) {
    const Desc data = f32({3, 5, 4, 2}, tag::nhwc);
    const auto affine = flags::use_scale | flags::use_shift, fused = affine | flags::fuse_norm_relu;
    const batch_normalization_forward::primitive_desc forward(cpu, training, data, data, 1e-5, fused);
    const memory both = filled(data, 1);
    const Args saved = run("in place", forward, {SCALE, SHIFT}, {DST, MEAN, VARIANCE}, {{SRC, both}, {DST, both}});
    run("in place",
            batch_normalization_backward::primitive_desc(
                    cpu, prop_kind::backward, data, data, data, 1e-5, fused, forward),
            {DIFF_DST}, {DIFF_SRC, DIFF_SCALE, DIFF_SHIFT}, saved);

    const Desc rows = plain({6, 21});
    const layer_normalization_forward::primitive_desc hint(cpu, training, rows, rows, 1e-5, affine);
    run("other statistics",
            layer_normalization_backward::primitive_desc(
                    cpu, prop_kind::backward, rows, rows, rows, 1e-5, affine, hint),
            {DIFF_DST, SRC, MEAN, VARIANCE, SCALE}, {DIFF_SRC, DIFF_SCALE, DIFF_SHIFT});
}

TEST(group_and_rms_norms) {
    const auto affine = flags::use_scale | flags::use_shift;
    for (tag layout : {tag::nchw, tag::nhwc}) {
        const Desc data = f32({2, 12, 3, 5}, layout);
        const group_normalization_forward::primitive_desc forward(cpu, training, data, data, 4, 1e-5, affine);
        const Args saved = run("group" + label(layout), forward, {SRC, SCALE, SHIFT}, {DST, MEAN, VARIANCE});
        run("group" + label(layout),
                group_normalization_backward::primitive_desc(
                        cpu, prop_kind::backward, data, data, data, 4, 1e-5, affine, forward),
                {DIFF_DST}, {DIFF_SRC, DIFF_SCALE, DIFF_SHIFT}, saved);
    }
    const Desc rows = plain({6, 21});
    const auto rms = flags::use_scale | flags::rms_norm;
    const layer_normalization_forward::primitive_desc forward(cpu, training, rows, rows, 1e-5, rms);
    // oneDNN's gradient of the source has a term for the mean that RMS norm lacks.
    run("rms",
            layer_normalization_backward::primitive_desc(
                    cpu, prop_kind::backward, rows, rows, rows, 1e-5, rms, forward),
            {DIFF_DST, DIFF_SRC}, {DIFF_SCALE}, run("rms", forward, {SRC, SCALE}, {DST, VARIANCE}));
}

TEST(shuffles_and_lrn_within_a_channel) {
    for (tag layout : {tag::nchw, tag::nhwc, tag::nChw8c}) {
        const Desc data = f32({2, 12, 5, 4}, layout);
        const shuffle_forward::primitive_desc shuffle(cpu, training, data, data, 1, 3);
        run("shuffle" + label(layout), shuffle, {SRC}, {DST});
        run("shuffle" + label(layout), shuffle_backward::primitive_desc(cpu, data, data, 1, 3, shuffle),
                {DIFF_DST}, {DIFF_SRC});
        const auto within = alg::lrn_within_channel;
        const lrn_forward::primitive_desc lrn(cpu, training, within, data, data, 3, 0.5, 0.75, 2);
        run("lrn" + label(layout),
                lrn_backward::primitive_desc(cpu, within, data, data, data, 3, 0.5, 0.75, 2, lrn),
                {DIFF_DST}, {DIFF_SRC}, run("lrn" + label(layout), lrn, {SRC}, {DST}));
    }
}
