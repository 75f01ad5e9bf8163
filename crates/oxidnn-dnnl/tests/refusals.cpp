// What oxidnn refuses, and with which status.
#include "harness.hpp"

#define REFUSED(expected, ...) CHECK(status_of([&] { (void)__VA_ARGS__; }) == expected)

TEST(refuses_what_it_lacks) {
    if (!on_oxidnn) return;
    const Desc data = plain({2, 4, 3, 3});
    const primitive_attr relu =
            with([](post_ops &list) { list.append_eltwise(alg::eltwise_relu, 0, 0); });
    primitive_attr scaled;
    scaled.set_scales_mask(SRC, 0);
    const eltwise_forward::primitive_desc forward(cpu, training, alg::eltwise_tanh, data, data);

    REFUSED(dnnl_unimplemented,
            convolution_forward::primitive_desc(cpu, inference, alg::convolution_winograd, data,
                    plain({4, 4, 1, 1}), data, {1, 1}, {0, 0}, {0, 0}));
    REFUSED(dnnl_unimplemented,
            eltwise_backward::primitive_desc(
                    cpu, alg::eltwise_tanh, data, data, data, forward, relu));
    REFUSED(dnnl_unimplemented,
            eltwise_forward::primitive_desc(
                cpu, inference, alg::eltwise_relu, data, data, 0, 0, scaled));
    const Desc open = plain({DNNL_RUNTIME_DIM_VAL, 4});
    REFUSED(dnnl_unimplemented,
            eltwise_forward::primitive_desc(cpu, inference, alg::eltwise_relu, open, open));
    REFUSED(dnnl_unimplemented, plain({4}, type::f8_e5m2));
    REFUSED(dnnl_unimplemented, scaled.set_dropout(data));
    CHECK(!softmax_forward::primitive_desc(
            cpu, inference, alg::softmax_log, open, open, 1, {}, true));
}

TEST(refuses_inconsistent_problems) {
    const Desc data = plain({2, 4, 3, 3}), other = plain({2, 4, 3, 2}),
               weights = plain({4, 4, 1, 1});
    const Dims ones = {1, 1}, zeros = {0, 0};
    const auto invalid = dnnl_invalid_arguments;
    REFUSED(invalid, engine(engine::kind::cpu, 1));
    REFUSED(invalid, reorder::primitive_desc(cpu, data, cpu, other));
    REFUSED(invalid, reorder::primitive_desc(cpu, data, cpu, f32(data.get_dims())));
    REFUSED(invalid,
            convolution_forward::primitive_desc(cpu, inference, alg::convolution_direct, data,
                    weights, other, ones, zeros, zeros));
    REFUSED(invalid,
            convolution_forward::primitive_desc(cpu, inference, alg::convolution_direct, data,
                    weights, data, zeros, zeros, zeros));
    REFUSED(invalid,
            convolution_forward::primitive_desc(cpu, inference, alg::convolution_direct, data,
                    weights, plain({3}), data, ones, zeros, zeros));
    REFUSED(invalid,
            convolution_forward::primitive_desc(
                    cpu, inference, alg::pooling_max, data, weights, data, ones, zeros, zeros));
    REFUSED(invalid,
            pooling_forward::primitive_desc(cpu, inference, alg::pooling_max, data, other, ones,
                    ones, zeros, zeros, zeros));
    REFUSED(invalid,
            eltwise_forward::primitive_desc(cpu, inference, alg::eltwise_tanh, data, other));
    REFUSED(invalid,
            eltwise_forward::primitive_desc(
                    cpu, prop_kind::backward, alg::eltwise_tanh, data, data));
    REFUSED(invalid,
            softmax_forward::primitive_desc(cpu, inference, alg::softmax_log, data, data, 4));
    REFUSED(invalid, binary::primitive_desc(cpu, alg::binary_add, data, other, data));
    REFUSED(invalid, matmul::primitive_desc(cpu, plain({2, 3}), plain({4, 5}), plain({2, 5})));
    REFUSED(invalid, concat::primitive_desc(cpu, 1, {data, other}));
}

TEST(refuses_bad_arguments) {
    if (!on_oxidnn) return;
    const auto invalid = dnnl_invalid_arguments;
    const Desc data = plain({8});
    const memory good(data, cpu);
    const eltwise_forward::primitive_desc pd(cpu, inference, alg::eltwise_tanh, data, data);
    const eltwise_forward function(pd);
    REFUSED(invalid, function.execute(queue, {{SRC, good}}));
    REFUSED(invalid, function.execute(queue, {{SRC, good}, {DST, {plain({7}), cpu}}}));
    REFUSED(invalid, function.execute(queue, {{SRC, good}, {DST, {data, cpu, DNNL_MEMORY_NONE}}}));
    REFUSED(invalid, plain({INT64_MAX, INT64_MAX}));

    dnnl_primitive_desc_t created;
    dnnl_memory_desc_t desc;
    const auto create = dnnl_softmax_forward_primitive_desc_create;
    CHECK(create(nullptr, cpu.get(), dnnl_forward, dnnl_softmax_log, data.get(), data.get(), 0,
                  nullptr)
            == invalid);
    CHECK(create(&created, nullptr, dnnl_forward, dnnl_softmax_log, data.get(), data.get(), 0,
                  nullptr)
            == invalid);
    CHECK(create(&created, cpu.get(), dnnl_forward, dnnl_softmax_log, nullptr, data.get(), 0,
                  nullptr)
            == invalid);
    CHECK(dnnl_memory_desc_create_with_tag(&desc, 2, nullptr, dnnl_f32, dnnl_ab) == invalid);
    CHECK(dnnl_sum_primitive_desc_create(&created, cpu.get(), nullptr, 2, nullptr, nullptr, nullptr)
            == invalid);
    CHECK(dnnl_primitive_execute(function.get(), queue.get(), 2, nullptr) == invalid);
    CHECK(dnnl_primitive_execute(nullptr, queue.get(), 0, nullptr) == invalid);
    CHECK(dnnl_primitive_desc_query(pd.get(), dnnl_query_src_md, 0, nullptr) == invalid);
    CHECK(dnnl_primitive_desc_query_md(nullptr, dnnl_query_src_md, 0) == nullptr);
    CHECK(dnnl_memory_destroy(nullptr) == dnnl_success);
}
