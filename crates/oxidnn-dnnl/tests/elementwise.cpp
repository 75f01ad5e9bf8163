// Eltwise, binary, PReLU, sum, concat and reduction.
#include "harness.hpp"

static const Dims image = {2, 11, 4, 5};

TEST(eltwise_functions) {
    struct Function {
        alg algorithm;
        float alpha = 0, beta = 0, lowest = -4;
    };
    const Function functions[] = {{alg::eltwise_relu}, {alg::eltwise_relu, 0.1f},
            {alg::eltwise_tanh}, {alg::eltwise_elu, 0.7f}, {alg::eltwise_square},
            {alg::eltwise_abs}, {alg::eltwise_sqrt, 0, 0, 0.1f}, {alg::eltwise_linear, 2, -1},
            {alg::eltwise_soft_relu, 1}, {alg::eltwise_soft_relu, -2},
            {alg::eltwise_hardsigmoid, 0.3f, 0.4f}, {alg::eltwise_logistic}, {alg::eltwise_exp},
            {alg::eltwise_gelu_tanh}, {alg::eltwise_gelu_erf}, {alg::eltwise_swish, 1},
            {alg::eltwise_swish, 1.7f}, {alg::eltwise_swish}, {alg::eltwise_log, 0, 0, 0.1f},
            {alg::eltwise_clip, -1, 2}, {alg::eltwise_clip_v2, -1, 2}, {alg::eltwise_mish},
            {alg::eltwise_hardswish, 1.f / 6, 0.5f}, {alg::eltwise_hardswish, 0.3f, 0.5f},
            {alg::eltwise_pow, 3, 2}, {alg::eltwise_pow, 1, 0.5f, 0.1f},
            {alg::eltwise_pow, 2, -1, 0.1f}, {alg::eltwise_pow, 1, 1},
            {alg::eltwise_relu_use_dst_for_bwd, 0.1f}, {alg::eltwise_tanh_use_dst_for_bwd},
            {alg::eltwise_elu_use_dst_for_bwd, 0.7f},
            {alg::eltwise_sqrt_use_dst_for_bwd, 0, 0, 0.1f},
            {alg::eltwise_logistic_use_dst_for_bwd}, {alg::eltwise_exp_use_dst_for_bwd},
            {alg::eltwise_clip_v2_use_dst_for_bwd, -1, 2}};
    for (const Function &function : functions) {
        const auto [algorithm, alpha, beta, lowest] = function;
        const tag layouts[] = {tag::nchw, tag::nhwc, tag::nChw8c};
        const Desc data = f32(image, layouts[(&function - functions) % 3]), any = f32(image);
        const std::string name =
                dnnl_alg_kind2str(convert_to_c(algorithm)) + label(&function - functions);
        Floats values = values_of(filled(data, 1, lowest, 4));
        // The kinks.
        values[0] = -1, values[1] = 0, values[2] = 2;
        if (lowest > 0) values[0] = values[1] = 1;

        const eltwise_forward::primitive_desc forward(
                cpu, training, algorithm, data, any, alpha, beta);
        CHECK(forward.dst_desc() == data && forward.get_alpha() == alpha
                && forward.get_algorithm() == algorithm);
        const Args saved =
                run_both_ways(name, forward, {SRC}, {DST}, {{SRC, holding(data, values)}});
        const eltwise_backward::primitive_desc backward(
                cpu, algorithm, any, any, data, alpha, beta, forward);
        CHECK(backward.diff_src_desc() == data);
        run_both_ways(name, backward, {DIFF_DST}, {DIFF_SRC}, saved);
    }
    const Desc bytes = plain(image, type::s8);
    run("integers",
            eltwise_forward::primitive_desc(cpu, inference, alg::eltwise_relu, bytes, bytes, 0.f),
            {SRC}, {DST});
}

TEST(binary_operations) {
    const Desc data = f32(image, tag::nhwc);
    for (alg op : {alg::binary_add, alg::binary_sub, alg::binary_mul, alg::binary_div,
                 alg::binary_max, alg::binary_min}) {
        const binary::primitive_desc whole(cpu, op, data, data, f32(image));
        run_both_ways("whole" + label(op), whole, {SRC, SRC_1}, {DST});
        run_both_ways("broadcast" + label(op),
                binary::primitive_desc(cpu, op, data, plain({1, 11, 1, 5}), data), {SRC, SRC_1},
                {DST});
        const memory only = filled(data, 1);
        run("one buffer" + label(op), whole, {}, {DST}, {{SRC, only}, {SRC_1, only}, {DST, only}});
    }
    run_both_ways("into the second", binary::primitive_desc(cpu, alg::binary_sub, data, data, data),
            {SRC_1, SRC}, {DST});
    run("outer",
            binary::primitive_desc(
                    cpu, alg::binary_mul, plain({4, 1}), plain({1, 5}), plain({4, 5})),
            {SRC, SRC_1}, {DST});

    primitive_attr attributes = with([](post_ops &list) {
        list.append_eltwise(alg::eltwise_relu, 0, 0);
        list.append_sum(2);
    });
    attributes.set_scales_mask(SRC, 0), attributes.set_scales_mask(SRC_1, 0);
    for (type element : {type::f32, type::u8}) {
        const Desc typed = plain(image, element);
        run("attributes" + label(element),
                binary::primitive_desc(
                        cpu, alg::binary_add, typed, plain(image), typed, attributes),
                {SRC, SRC_1}, {DST},
                {{SCALES | SRC, holding(plain({1}), {3})},
                        {SCALES | SRC_1, holding(plain({1}), {-2})}});
    }
}

TEST(prelus) {
    const Dims shapes[] = {image, {1, 11, 1, 1}, {1, 1, 1, 1}};
    for (const Dims &shape : shapes) {
        const Desc data = f32(image, tag::nhwc), slopes = f32(shape);
        const prelu_forward::primitive_desc forward(cpu, training, data, slopes, data);
        run("slopes" + label(&shape - shapes), forward, {SRC, WEIGHTS}, {DST});
        run("slopes" + label(&shape - shapes),
                prelu_backward::primitive_desc(cpu, data, slopes, data, slopes, data, forward),
                {SRC, WEIGHTS, DIFF_DST}, {DIFF_SRC, DIFF_WEIGHTS});
    }
}

TEST(sums_and_concats) {
    const std::vector<int> three = {
            DNNL_ARG_MULTIPLE_SRC, DNNL_ARG_MULTIPLE_SRC + 1, DNNL_ARG_MULTIPLE_SRC + 2};
    const Desc planes = plain(image), pixels = f32(image, tag::nhwc),
               blocked = f32(image, tag::nChw8c);
    run_both_ways("sum", sum::primitive_desc(cpu, planes, {1, -2, 0.5f}, {planes, pixels, blocked}),
            three, {DST});
    run("open sum", sum::primitive_desc(cpu, {1, 1, 1}, {pixels, pixels, pixels}), three, {DST});
    for (int axis = 0; axis < 4; ++axis) {
        Dims other = image, joined = image;
        other[axis] = axis, joined[axis] = 2 * image[axis] + axis;
        const concat::primitive_desc open(cpu, axis, {planes, plain(other), planes});
        CHECK(open.dst_desc() == plain(joined) && open.src_desc(1) == plain(other));
        run("concat" + label(axis), open, three, {DST});
        run("mixed" + label(axis),
                concat::primitive_desc(
                        cpu, f32(joined, tag::nhwc), axis, {pixels, plain(other), blocked}),
                three, {DST});
    }
}

TEST(reductions) {
    for (int number = dnnl_reduction_max; number <= dnnl_reduction_norm_lp_power_p_sum; ++number)
        for (float power : {1, 2}) {
            const reduction::primitive_desc pd(cpu, alg(number),
                    f32(image, power == 1 ? tag::nchw : tag::nhwc), f32({1, 11, 1, 5}), power, 9);
            run("kind" + label(number, power), pd, {SRC}, {DST});
            CHECK(pd.get_p() == power && pd.get_epsilon() == 9);
        }
}

TEST(comparisons_and_select) {
    // Small integers, so that some are equal.
    const Desc data = plain({3, 17}, type::s8), row = plain({1, 17}, type::s8), floats = plain({3, 17});
    for (alg kind : {alg::binary_ge, alg::binary_gt, alg::binary_le, alg::binary_lt, alg::binary_eq, alg::binary_ne})
        run("kind" + label(kind), binary::primitive_desc(cpu, kind, data, row, floats), {SRC, SRC_1}, {DST});
    run("select", binary::primitive_desc(cpu, alg::binary_select, floats, floats, data, floats),
            {SRC, SRC_1, DNNL_ARG_SRC_2}, {DST});
}

TEST(rounding_and_powers) {
    const Desc data = plain({6});
    run("round", eltwise_forward::primitive_desc(cpu, inference, alg::eltwise_round, data, data), {},
            {DST}, {{SRC, holding(data, {0.5, 1.5, 2.5, -0.5, -1.6, 7})}});
    const eltwise_forward::primitive_desc power(cpu, training, alg::eltwise_pow, data, data, 2, 1.7);
    run("power", eltwise_backward::primitive_desc(cpu, alg::eltwise_pow, data, data, data, 2, 1.7, power),
            {DIFF_DST}, {DIFF_SRC}, run("power", power, {}, {DST}, {{SRC, filled(data, 1, 0.1, 3)}}));
}
