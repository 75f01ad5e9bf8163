// Descriptors, memory objects, reorders and the names of constants.
#include "harness.hpp"

static void agree_on_layout(const std::string &name, const Desc &desc) {
    Dims facts = {Dims::value_type(desc.get_size()), desc.get_submemory_offset(),
            int(desc.get_format_kind()), int(desc.get_data_type())};
    for (const Dims &more : {desc.get_dims(), desc.get_padded_dims(), desc.get_padded_offsets(),
                 desc.get_strides(), desc.get_inner_blks(), desc.get_inner_idxs()})
        facts.insert(facts.end(), more.begin(), more.end());
    agree(name, facts);
}

// The whole buffer, with its gaps and filler.
static Floats raw(const memory &tensor) {
    const float *first = static_cast<float *>(tensor.get_data_handle());
    return {first, first + tensor.get_desc().get_size() / sizeof(float)};
}

TEST(format_tags) {
    int known = 0;
    for (int number = dnnl_a; number < dnnl_format_tag_last; ++number) {
        const std::string name = dnnl_fmt_tag2str(dnnl_format_tag_t(number));
        if (name == "unknown") {
            CHECK(status_of([&] { f32({2, 2}, tag(number)); }) == dnnl_unimplemented);
            continue;
        }
        ++known;
        Dims dims(std::min(name.find_first_of("123456789"), name.size()), 2);
        dims[0] = 5, dims[dims.size() / 2] = 3;
        agree_on_layout(name + label(number), f32(dims, tag(number)));
        if (f32(dims, tag(number)).get_size() <= 1 << 16)
            agree(name + " contents", raw(filled(f32(dims, tag(number)), 1)));
    }
    CHECK(known >= 200);
}

TEST(descriptor_views) {
    const Desc pixels = f32({2, 20, 3, 4}, tag::nhwc), blocked = f32({2, 20, 3, 4}, tag::nChw8c);
    const Desc filters = f32({32, 16, 3, 3}, tag::OIhw8i8o);
    const Desc descs[] = {Desc(), f32({2, 3}), f32({0, 3}, tag::ab), plain({1, 3, 1}, type::u8),
            Desc({3, 4}, type::bf16, Dims{8, 1}), Desc({1, 4}, type::s32, Dims{9, 2}),
            pixels.submemory_desc({1, 7, 3, 2}, {1, 3, 0, 1}),
            blocked.submemory_desc({2, 12, 2, 4}, {0, 8, 1, 0})
                    .submemory_desc({1, 8, 2, 4}, {1, 0, 0, 0}),
            pixels.reshape({2, 4, 5, 12}), blocked.reshape({2, 20, 12}), f32({2, 6}).reshape({12}),
            filters.reshape({32, 16, 9}), pixels.permute_axes({1, 2, 0, 3}),
            filters.permute_axes({1, 0, 2, 3})};
    for (const Desc &desc : descs) agree_on_layout("layout" + label(&desc - descs), desc);

    CHECK(Desc().is_zero() && Desc() == Desc() && pixels != blocked);
    CHECK(f32({2, 1, 3, 4}, tag::nchw) == f32({2, 1, 3, 4}, tag::nhwc));
    const Desc chosen = convolution_forward::primitive_desc(cpu, inference, alg::convolution_direct,
            f32({1, 16, 5, 5}), f32({32, 16, 3, 3}), f32({1, 32, 3, 3}), {1, 1}, {0, 0}, {0, 0})
                                .weights_desc();
    for (const Desc &weights : {filters, chosen})
        CHECK(weights.reshape({1, 32, 16, 3, 3}).reshape({32, 16, 3, 3}) == weights);
    CHECK(pixels.submemory_desc({1, 20, 3, 4}, {1, 0, 0, 0}) != f32({1, 20, 3, 4}, tag::nhwc));
    for (auto call : std::vector<std::function<void()>>{[&] { pixels.reshape({2, 240}); },
                 [&] { blocked.reshape({2, 2, 10, 3, 4}); }, [&] { pixels.reshape({7}); },
                 [&] { pixels.permute_axes({0, 0, 1, 2}); }, [&] { f32({2, 3}, tag::abc); },
                 [&] { pixels.submemory_desc({2, 20, 3, 4}, {0, 1, 0, 0}); },
                 [&] { f32({-1}, tag::a); }, [&] { Desc({3, 4}, type::f32, Dims{2, 1}); },
                 [&] { memory(f32({2}), cpu); }})
        CHECK(status_of(call) == dnnl_invalid_arguments);
    CHECK(status_of([&] { blocked.submemory_desc({2, 8, 3, 4}, {0, 4, 0, 0}); })
            == dnnl_unimplemented);
}

TEST(submemory_writes_only_its_part) {
    for (tag layout : {tag::nchw, tag::nhwc, tag::nChw8c}) {
        memory whole = filled(f32({2, 20, 3, 4}, layout), 1);
        const Desc part = whole.get_desc().submemory_desc({2, 8, 2, 4}, {0, 8, 1, 0});
        const Desc other = whole.get_desc().submemory_desc({2, 8, 2, 4}, {0, 0, 0, 0});
        memory view(part, cpu, whole.get_data_handle()), dense = filled(plain(part.get_dims()), 2);
        agree("read" + label(layout), view);
        reorder(dense, view).execute(queue, dense, view);
        agree("written" + label(layout), raw(whole));
        // The parent stands for both of its parts. Between blocked ones, oneDNN writes beyond the
        // part.
        if (layout == tag::nChw8c) continue;
        reorder(reorder::primitive_desc(cpu, part, cpu, other)).execute(queue, whole, whole);
        agree("moved" + label(layout), raw(whole));
    }
}

TEST(handles) {
    Floats first = {-1, 2}, second = {3, -4};
    memory borrowed(plain({2}), cpu, DNNL_MEMORY_NONE), owned(plain({2}), cpu);
    CHECK(!borrowed.get_data_handle() && owned.get_engine() == cpu && queue.get_engine() == cpu);
    CHECK(engine::get_count(engine::kind::cpu) == 1 && engine::get_count(engine::kind::gpu) == 0);
    CHECK(!memory(Desc(), cpu).get_data_handle() && cpu.get_kind() == engine::kind::cpu);
    const eltwise_forward relu({cpu, inference, alg::eltwise_relu, plain({2}), plain({2}), 0.f});
    for (Floats *buffer : {&first, &second}) {
        borrowed.set_data_handle(buffer->data());
        owned.set_data_handle(buffer->data());
        relu.execute(queue, {{SRC, borrowed}, {DST, owned}, {BIAS, memory()}});
    }
    CHECK(first == Floats({0, 2}) && second == Floats({3, 0}));
}

TEST(reorders) {
    const Floats awkward = {
            0.5f, 1.5f, 2.5f, -0.5f, -1.5f, 127.5f, 300, -300, 1.00390625f, 1.01171875f};
    for (type element : {type::s8, type::u8, type::s32, type::bf16, type::f16})
        agree("rounding" + label(element), holding(plain({10}, element), awkward), 0);

    const Dims dims = {2, 5, 3, 4};
    for (type from : {type::f32, type::s8})
        for (type to : {type::f32, type::s8})
            for (float kept : {0.f, 1.f, 0.5f}) {
                primitive_attr attributes = kept
                        ? with([&](post_ops &list) { list.append_sum(kept); })
                        : primitive_attr();
                attributes.set_scales_mask(SRC, 1 << 1);
                attributes.set_scales_mask(DST, 0);
                const reorder::primitive_desc pd(
                        cpu, {dims, from, tag::nchw}, cpu, {dims, to, tag::nhwc}, attributes);
                run("scaled" + label(from, to, kept * 2), pd, {SRC}, {DST},
                        {{SCALES | SRC, filled(plain({5}), 1, 1, 9)},
                                {SCALES | DST, holding(plain({1}), {kept ? 1.f : 0.25f})}});
                CHECK(pd.get_src_engine() == cpu && pd.get_prop_kind() == prop_kind::undef);
            }
}

TEST(names) {
    const auto compare = [](const std::string &group, auto name_of, int first, int last) {
        for (int value = first; value <= last; ++value) agree(group + label(value), name_of(value));
    };
#define NAMES(function, Enum, first, last) \
    compare(#function, [](int value) { return std::string(function(Enum(value))); }, first, last)
    NAMES(dnnl_status2str, dnnl_status_t, 0, dnnl_invalid_data_type);
    NAMES(dnnl_dt2str, dnnl_data_type_t, 0, dnnl_f4_e2m1);
    NAMES(dnnl_engine_kind2str, dnnl_engine_kind_t, 0, dnnl_gpu);
    NAMES(dnnl_fmt_kind2str, dnnl_format_kind_t, 0, dnnl_blocked);
    NAMES(dnnl_prim_kind2str, dnnl_primitive_kind_t, 0, dnnl_group_normalization);
    NAMES(dnnl_alg_kind2str, dnnl_alg_kind_t, dnnl_eltwise_relu, dnnl_eltwise_hardswish);
    NAMES(dnnl_prop_kind2str, dnnl_prop_kind_t, dnnl_backward_weights, dnnl_backward_bias);
    NAMES(dnnl_fpmath_mode2str, dnnl_fpmath_mode_t, 0, dnnl_fpmath_mode_tf32);
    NAMES(dnnl_runtime2str, unsigned, 0, DNNL_RUNTIME_OMP);
    for (int element = dnnl_f16; element <= dnnl_f4_e2m1; ++element)
        agree("size" + label(element), std::to_string(memory::data_type_size(type(element))));
    CHECK(version()->major == DNNL_VERSION_MAJOR);
}

TEST(a_block_stays_on_its_own_axis_of_length_1) {
    agree("padded", f32({1, 1, 5, 5}, tag::nChw8c).reshape({1, 1, 25}).get_padded_dims());
}
