// Products of bytes, packed weights, and what only an execution tells.
#include "harness.hpp"

// Without VNNI, oneDNN's sums of two products saturate unless the weights are small.
static Args bytes(const primitive_desc_base &pd) {
    return {{SRC, filled(pd.src_desc(0), 1, 0, 120)},
            {WEIGHTS, filled(pd.weights_desc(0), 2, -30, 30)}};
}

static memory single(float value, type element = type::f32) {
    return holding(plain({1}, element), {value});
}

TEST(convolutions_of_bytes) {
    for (type result : {type::f32, type::s32, type::u8, type::s8})
        for (memory::dim groups : {1, 4, 24}) {
            primitive_attr attributes =
                    with([](post_ops &list) { list.append_eltwise(alg::eltwise_relu, 0, 0); });
            for (int number : {SRC, DST}) {
                attributes.set_scales_mask(number, 0);
                attributes.set_zero_points_mask(number, 0);
            }
            attributes.set_scales_mask(WEIGHTS, 3);
            const convolution_forward::primitive_desc pd(cpu, inference, alg::convolution_direct,
                    {{2, 24, 7, 6}, type::u8, tag::any},
                    {{groups, 24 / groups, 24 / groups, 3, 3}, type::s8, tag::any}, plain({24}),
                    {{2, 24, 7, 6}, result, tag::any}, {1, 1}, {1, 1}, {1, 1}, attributes);
            for (int number : {SCALES | WEIGHTS, ZERO_POINTS | SRC})
                CHECK(pd.query_md(query::exec_arg_md, number).is_zero());
            // The second zero point is no byte, so it needs another program.
            for (float zero_point : {60, -7}) {
                Args given = bytes(pd);
                given.insert({{SCALES | SRC, single(0.25)}, {SCALES | DST, single(0.5)},
                        {SCALES | WEIGHTS, filled(plain({24}), 3, 0.005, 0.02)},
                        {ZERO_POINTS | SRC, single(zero_point, type::s32)},
                        {ZERO_POINTS | DST, single(9, type::s32)}});
                // An integer may round the other way.
                run("result" + label(result, groups, zero_point), pd, {BIAS}, {DST}, given,
                        result == type::f32 ? 1e-4 : 0.02);
            }
        }
}

TEST(open_sources_become_plain) {
    const Desc src({5, 14}, type::u8, tag::any), weights({14, 14}, type::s8, tag::any);
    const Desc dst = f32({5, 14}), rows = plain({5, 14}, type::u8);
    CHECK(matmul::primitive_desc(cpu, src, weights, dst).src_desc() == rows);
    CHECK(inner_product_forward::primitive_desc(cpu, inference, src, weights, dst).src_desc() == rows);
}

TEST(sizes_at_execution) {
    const auto open = DNNL_RUNTIME_DIM_VAL;
    primitive_attr attributes;
    attributes.set_scales_mask(WEIGHTS, 2);
    attributes.set_zero_points_mask(SRC, 0);
    const matmul::primitive_desc pd(cpu, {{open, 40}, type::u8, tag::ab},
            {{40, 19}, type::s8, tag::any}, f32({open, 19}, tag::ab), attributes);
    int call = 0;
    for (memory::dim rows : {1, 33, 1})
        run("rows" + label(rows, ++call), pd, {}, {DST},
                {{SRC, filled(plain({rows, 40}, type::u8), call, 0, 120)},
                        {WEIGHTS, filled(pd.weights_desc(), 2, -30, 30)},
                        {DST, {plain({rows, 19}), cpu}}, {SCALES | WEIGHTS, filled(plain({19}), 3)},
                        {ZERO_POINTS | SRC, single(17, type::s32)}});
}

TEST(weights_with_grouped_scales) {
    for (type code : {type::u4, type::s4, type::u8, type::s8})
        for (tag layout : {tag::any, tag::ab, tag::ba}) {
            primitive_attr attributes;
            attributes.set_fpmath_mode(fpmath_mode::strict, true);
            attributes.set_scales(WEIGHTS, 3, {32, 1});
            attributes.set_zero_points(WEIGHTS, 3, {64, 1}, type::s8);
            const matmul::primitive_desc pd(cpu, plain({3, 128}), {{128, 48}, code, layout},
                    plain({1, 48}), plain({3, 48}), attributes);
            const bool is_signed = code == type::s4 || code == type::s8;
            run("type" + label(code, layout), pd, {SRC, BIAS}, {DST},
                    {{WEIGHTS, filled(pd.weights_desc(), 1, is_signed ? -8 : 0, 7)},
                            {SCALES | WEIGHTS, filled(plain({4, 48}), 2)},
                            {ZERO_POINTS | WEIGHTS, filled(plain({2, 48}, type::s8), 3, 0, 7)}});
        }
}

TEST(part_of_packed_weights) {
    // oneDNN's own kernel drops the offset.
    if (!on_oxidnn) return;
    const Desc whole({64, 32}, type::s8, tag::ba), part = whole.submemory_desc({64, 16}, {0, 16});
    std::vector<int8_t> codes(64 * 32, 1);
    std::fill(codes.begin() + 64 * 16, codes.end(), 2);
    primitive_attr attributes;
    attributes.set_fpmath_mode(fpmath_mode::strict, true);
    const auto product = [&](int depth) {
        return matmul::primitive_desc(cpu, plain({1, depth}), part, plain({1, 16}), attributes);
    };
    const memory dst(plain({1, 16}), cpu);
    matmul(product(64)).execute(queue,
            {{SRC, holding(plain({1, 64}), Floats(64, 1))}, {WEIGHTS, {part, cpu, codes.data()}}, {DST, dst}});
    CHECK(values_of(dst) == Floats(16, 128));
    CHECK(status_of([&] { product(50); }) == dnnl_invalid_arguments);
}

TEST(host_scalars) {
    primitive_attr attributes;
    attributes.set_host_scale(SRC);
    run("scale", matmul::primitive_desc(cpu, plain({3, 5}), plain({5, 4}), plain({3, 4}), attributes),
            {SRC, WEIGHTS}, {DST}, {{SCALES | SRC, {Desc::host_scalar(type::f32), 1.5f}}});
}

TEST(integer_gemm) {
    std::vector<uint8_t> left(5 * 9);
    std::vector<int8_t> right(9 * 7);
    for (size_t at = 0; at < left.size(); ++at) left[at] = at * 37 % 120;
    for (size_t at = 0; at < right.size(); ++at) right[at] = at * 11 % 60 - 30;
    const std::vector<int32_t> offsets = {1, -2, 3, -4, 5, -6, 7};
    for (char offset : {'F', 'R', 'C'})
        for (auto [transposed, beta] : {std::pair('N', 0), {'T', 1}, {'N', 2}}) {
            std::vector<int32_t> sums(5 * 8, 10);
            CHECK(dnnl_gemm_u8s8s32('N', transposed, offset, 5, 7, 9, 1, left.data(), 9, 3, right.data(),
                          transposed == 'T' ? 9 : 7, -2, beta, sums.data(), 8, offsets.data())
                    == dnnl_success);
            agree(std::string {offset, transposed} + label(beta), sums);
        }
}

// conda-forge's oneDNN lacks these functions, so the sums are found here.
TEST(microkernels) {
    if (!on_oxidnn) return;
    const int rows = 5, columns = 14, depth = 8, batch = 2, stride = 16;
    std::vector<uint8_t> left(rows * batch * depth);
    std::vector<int8_t> right(batch * depth * columns), packed(batch * depth * stride);
    for (size_t at = 0; at < left.size(); ++at) left[at] = at * 37;
    for (size_t at = 0; at < right.size(); ++at) right[at] = at * 11;

    dnnl_transform_t transform;
    CHECK(dnnl_transform_create(&transform, batch * depth, columns, dnnl_pack_type_no_trans, columns,
                  stride, dnnl_s8, dnnl_s8)
            == dnnl_success);
    CHECK(dnnl_transform_execute(transform, right.data(), packed.data()) == dnnl_success);
    dnnl_transform_destroy(transform);

    post_ops relu;
    relu.append_eltwise(alg::eltwise_relu, 0, 0);
    dnnl_brgemm_t product;
    CHECK(dnnl_brgemm_create(&product, rows, columns, depth, batch, batch * depth, stride, columns,
                  dnnl_u8, dnnl_s8, dnnl_s32)
            == dnnl_success);
    dnnl_brgemm_set_add_C(product, 1);
    dnnl_brgemm_set_post_ops(product, columns, dnnl_f32, relu.get());
    CHECK(dnnl_brgemm_finalize(product) == dnnl_success);
    const dnnl_dim_t offsets[] = {0, 0, depth, depth * stride};
    std::vector<int32_t> sums(rows * columns, 3);
    Floats results(sums.size());
    CHECK(dnnl_brgemm_execute(product, left.data(), packed.data(), offsets, sums.data(), nullptr)
            == dnnl_success);
    CHECK(dnnl_brgemm_execute_postops(product, left.data(), packed.data(), offsets, sums.data(),
                  results.data(), nullptr, nullptr)
            == dnnl_success);
    dnnl_brgemm_destroy(product);

    for (int at = 0; at < rows * columns; ++at) {
        int expected = 0;
        for (int step = 0; step < batch * depth; ++step)
            expected += left[at / columns * batch * depth + step] * right[step * columns + at % columns];
        CHECK(sums[at] == 3 + expected && results[at] == std::max(3 + 2 * expected, 0));
    }
}
