//! The numbers of oneDNN's interface. `.ci/dnnl` checks each against the headers, where it is
//! called `dnnl_GROUP_NAME` or `dnnl_NAME`.

/// Makes each group a module. `name` gives a value's name, which ends in a NUL for C's sake.
macro_rules! constants {
    ($($group:ident { $($name:ident = $value:literal,)* })*) => {$(
        pub(crate) mod $group {
            $(pub(crate) const $name: i32 = $value;)*

            #[allow(dead_code, reason = "a few groups are never named")]
            pub(crate) fn name(value: i32) -> Option<&'static std::ffi::CStr> {
                let name = match value {
                    $($name => concat!(stringify!($name), "\0"),)*
                    _ => return None,
                };
                std::ffi::CStr::from_bytes_with_nul(name.as_bytes()).ok()
            }
        }
    )*};
}

constants! {
    status {
        success = 0, out_of_memory = 1, invalid_arguments = 2, unimplemented = 3,
        last_impl_reached = 4, runtime_error = 5, not_required = 6, invalid_graph = 7,
        invalid_graph_op = 8, invalid_shape = 9, invalid_data_type = 10,
    }
    data_type {
        undef = 0, f16 = 1, bf16 = 2, f32 = 3, s32 = 4, s8 = 5, u8 = 6, f64 = 7, boolean = 8,
        f8_e5m2 = 9, f8_e4m3 = 10, s4 = 11, u4 = 12, e8m0 = 13, f4_e2m1 = 14, f4_e3m0 = 15,
        s64 = 16,
    }
    engine_kind {
        any_engine = 0, cpu = 1, gpu = 2,
    }
    stream {
        in_order = 1, out_of_order = 2,
    }
    runtime {
        none = 0, seq = 1, omp = 2, tbb = 4, threadpool = 8, ocl = 256, sycl = 512, ze = 1024,
    }
    format_kind {
        undef = 0, any = 1, blocked = 2, opaque = 3, sparse = 4, host_scalar = 5,
    }
    prop_kind {
        undef = 0, forward_training = 64, forward_inference = 96, backward = 128,
        backward_data = 160, backward_weights = 192, backward_bias = 193,
    }
    primitive_kind {
        undefined_primitive = 0, reorder = 1, shuffle = 2, concat = 3, sum = 4, convolution = 5,
        deconvolution = 6, eltwise = 7, lrn = 8, batch_normalization = 9, inner_product = 10,
        rnn = 11, gemm = 12, binary = 13, matmul = 14, resampling = 15, pooling = 16,
        reduction = 17, prelu = 18, softmax = 19, layer_normalization = 20,
        group_normalization = 21,
    }
    alg_kind {
        undef = 0, convolution_direct = 0x1, convolution_winograd = 0x2, convolution_auto = 0x3,
        deconvolution_direct = 0xa, deconvolution_winograd = 0xb,
        eltwise_relu = 0x20, eltwise_tanh = 0x21, eltwise_elu = 0x22, eltwise_square = 0x23,
        eltwise_abs = 0x24, eltwise_sqrt = 0x25, eltwise_linear = 0x26, eltwise_soft_relu = 0x27,
        eltwise_hardsigmoid = 0x28, eltwise_logistic = 0x29, eltwise_exp = 0x2a,
        eltwise_gelu_tanh = 0x2b, eltwise_swish = 0x2c, eltwise_log = 0x2d, eltwise_clip = 0x2e,
        eltwise_clip_v2 = 0x2f, eltwise_pow = 0x30, eltwise_gelu_erf = 0x31, eltwise_round = 0x32,
        eltwise_mish = 0x33, eltwise_hardswish = 0x34,
        eltwise_relu_use_dst_for_bwd = 0x100, eltwise_tanh_use_dst_for_bwd = 0x101,
        eltwise_elu_use_dst_for_bwd = 0x102, eltwise_sqrt_use_dst_for_bwd = 0x103,
        eltwise_logistic_use_dst_for_bwd = 0x104, eltwise_exp_use_dst_for_bwd = 0x105,
        eltwise_clip_v2_use_dst_for_bwd = 0x106,
        pooling_max = 0x1ff, pooling_avg_include_padding = 0x2ff,
        pooling_avg_exclude_padding = 0x3ff, lrn_across_channels = 0xaff,
        lrn_within_channel = 0xbff,
        vanilla_rnn = 0x1fff, vanilla_lstm = 0x2fff, vanilla_gru = 0x3fff, lbr_gru = 0x4fff,
        vanilla_augru = 0x5fff, lbr_augru = 0x6fff,
        binary_add = 0x1fff0, binary_mul = 0x1fff1, binary_max = 0x1fff2, binary_min = 0x1fff3,
        binary_div = 0x1fff4, binary_sub = 0x1fff5, binary_ge = 0x1fff6, binary_gt = 0x1fff7,
        binary_le = 0x1fff8, binary_lt = 0x1fff9, binary_eq = 0x1fffa, binary_ne = 0x1fffb,
        binary_select = 0x1fffc, resampling_nearest = 0x2fff0, resampling_linear = 0x2fff1,
        reduction_max = 0x2fff2, reduction_min = 0x2fff3, reduction_sum = 0x2fff4,
        reduction_mul = 0x2fff5, reduction_mean = 0x2fff6, reduction_norm_lp_max = 0x2fff7,
        reduction_norm_lp_sum = 0x2fff8, reduction_norm_lp_power_p_max = 0x2fff9,
        reduction_norm_lp_power_p_sum = 0x2fffa, softmax_accurate = 0x30000, softmax_log = 0x30001,
    }
    normalization_flags {
        use_global_stats = 1, use_scale = 2, use_shift = 4, fuse_norm_relu = 8,
        fuse_norm_add_relu = 16, rms_norm = 32,
    }
    arg {
        src = 1, src_1 = 2, src_2 = 3, src_3 = 4, dst = 17, dst_1 = 18, dst_2 = 19,
        weights = 33, weights_1 = 34, weights_2 = 35, weights_3 = 36, bias = 41,
        mean = 49, variance = 50, scale = 51,
        shift = 52, workspace = 64, scratchpad = 80, diff_src = 129, diff_src_1 = 130,
        diff_dst = 145, diff_weights = 161, diff_bias = 169, diff_scale = 255, diff_shift = 256,
        multiple_src = 1024, attr_scales = 4096, attr_zero_points = 8192,
        attr_multiple_post_op_base = 32768,
    }
    query {
        engine = 1, primitive_kind = 2, num_of_inputs_s32 = 3, num_of_outputs_s32 = 4,
        memory_consumption_s64 = 6, scratchpad_engine = 7, impl_info_str = 8,
        reorder_src_engine = 9, reorder_dst_engine = 10, prop_kind = 11,
        cache_blob_id_size_s64 = 12, cache_blob_id = 13, strides = 14, dilations = 15,
        padding_l = 16, padding_r = 17, epsilon_f32 = 18, flags = 19, alg_kind = 20, alpha_f32 = 21,
        beta_f32 = 22, axis_s32 = 23, local_size_s64 = 24, k_f32 = 25, p_f32 = 26, factors = 27,
        cell_kind = 28, direction = 29, activation_kind = 30, kernel = 31, group_size_s64 = 32,
        src_md = 129, diff_src_md = 130, weights_md = 131, diff_weights_md = 132,
        dst_md = 133, diff_dst_md = 134, workspace_md = 135, scratchpad_md = 136, exec_arg_md = 255,
        ndims_s32 = 256, dims = 257, data_type = 258, submemory_offset_s64 = 259, padded_dims = 260,
        padded_offsets = 261, format_kind = 262, inner_nblks_s32 = 263, inner_blks = 264,
        inner_idxs = 265, sparse_encoding = 266, num_handles_s32 = 268,
    }
    scratchpad_mode {
        library = 0, user = 1,
    }
    fpmath_mode {
        strict = 0, bf16 = 1, f16 = 2, any = 3, tf32 = 4,
    }
    accumulation_mode {
        strict = 0, relaxed = 1, any = 2, s32 = 3, f32 = 4, f16 = 5,
    }
    rounding_mode {
        environment = 0, stochastic = 1,
    }
    quantization_mode {
        undef = 0, static_sazp = 1, dynamic_mx = 2, dynamic_fp = 3,
    }
    sparse_encoding {
        undef = 0, csr = 1, packed = 2, coo = 3,
    }
    rnn_flags {
        undef = 0, rnn_flags_diff_weights_overwrite = 1,
    }
    rnn_direction {
        undef = 0, unidirectional_left2right = 1, unidirectional_right2left = 2,
        bidirectional_concat = 3, bidirectional_sum = 4,
    }
    cpu_isa {
        cpu_isa_default = 0, cpu_isa_sse41 = 0x1, cpu_isa_avx = 0x3, cpu_isa_avx2 = 0x7,
        cpu_isa_avx2_vnni = 0xf, cpu_isa_avx512_core = 0x27, cpu_isa_avx512_core_vnni = 0x67,
        cpu_isa_avx512_core_bf16 = 0xe7,
    }
    pack_type {
        no_trans = 1, trans = 2, pack32 = 3,
    }
    cpu_isa_hints {
        cpu_isa_no_hints = 0, cpu_isa_prefer_ymm = 1,
    }
    format_tag {
        undef = 0, any = 1,
        a = 2, ab = 3, abc = 4, abcd = 5, abcde = 6, abcdef = 7, abcdefg = 8, abcdefgh = 9,
        abcdefghi = 10, abcdefghij = 11, abcdefghijk = 12, abcdefghijkl = 13, ba = 14, acb = 15,
        bac = 16, bca = 17, cab = 18, cba = 19, abdc = 20, acbd = 21, acdb = 22, adbc = 23,
        adcb = 24, bacd = 25, bcda = 26, cdab = 27, cdba = 28, dcab = 29, abced = 30, abdec = 31,
        acbde = 32, acdeb = 33, adecb = 34, bacde = 35, bcdea = 36, cdeab = 37, cdeba = 38,
        decab = 39, abcdfe = 40, abdefc = 41, abdfce = 42, acbdef = 43, adefcb = 44, defcab = 45,
        abcdegf = 46, abcdefhg = 47, abcdefgih = 48, abcdefghji = 49, abcdefghikj = 50,
        abcdefghijlk = 51, Abc16a = 52, ABc16a16b = 53, ABc4a4b = 55, aBc16b = 56, ABc16b16a = 57,
        Abc4a = 58, aBc32b = 59, aBc4b = 60, ABc4b16a4b = 61, ABc2b8a4b = 62, ABc4b4a = 65,
        ABc8a8b = 67, aBc8b = 69, ABc8b16a2b = 70, ABc8b8a = 72, Abcd16a = 73, Abcd8a = 74,
        ABcd16a16b = 75, Abcd32a = 76, aBcd16b = 78, ABcd16b16a = 79, aBCd16b16c = 80,
        aBCd16c16b = 81, Abcd4a = 82, aBcd32b = 83, aBcd4b = 84, ABcd4b16a4b = 85, ABcd4b4a = 88,
        ABcd4a4b = 89, aBCd4c16b4c = 92, aBCd2c8b4c = 93, aBCd4c4b = 96, aBCd4b4c = 97,
        ABcd2b8a4b = 99, ABcd8a8b = 100, aBcd8b = 102, ABcd8b16a2b = 104, ABcd8b8a = 107,
        aBCd8b8c = 108, aBCd8c16b2c = 110, aBCd8c8b = 113, Abcde16a = 114, Abcde32a = 115,
        ABcde16a16b = 116, ABcde4b16a4b = 119, ABcde2b8a4b = 120, aBcde16b = 121, ABcde16b16a = 122,
        aBCde16b16c = 123, aBCde16c16b = 124, aBCde2c8b4c = 125, Abcde4a = 126, aBcde32b = 127,
        aBcde4b = 128, ABcde4b4a = 129, ABcde4a4b = 130, aBCde4b4c = 131, aBCde4c16b4c = 134,
        aBCde4c4b = 137, Abcde8a = 138, ABcde8a8b = 139, BAcde16b16a = 141, aBcde8b = 142,
        ABcde8b16a2b = 143, ABcde8b8a = 147, aBCde8b8c = 149, aBCde8c16b2c = 161, aBCde8c8b = 162,
        aBcdef16b = 164, aBCdef16b16c = 165, aBCdef16c16b = 166, aBCdef4c16b4c = 167,
        aBCdef2c8b4c = 168, aBcdef4b = 171, aBCdef4c4b = 172, aBCdef4b4c = 173, aBCdef8b8c = 176,
        aBCdef8c16b2c = 178, aBCdef8c8b = 182, aBdc16b = 183, aBdc4b = 186, aBdc8b = 187,
        aBdec16b = 188, aBdec32b = 191, aBdec4b = 192, aBdec8b = 193, aBdefc16b = 194,
        aCBdef16c16b = 196, aBdefc4b = 197, aBdefc8b = 198, Abcdef16a = 199, Abcdef32a = 200,
        aBedc16b = 201, Acb16a = 202, Acb4a = 205, Acb8a = 206, aCBd16b16c = 207, aCBd16c16b = 208,
        aCBde16b16c = 209, aCBde16c16b = 210, Acdb16a = 211, Acdb32a = 214, Acdb4a = 215,
        Acdb8a = 216, Acdeb16a = 217, Acdeb4a = 219, Acdeb8a = 220, Adcb16a = 221, BAc16a16b = 222,
        BAc16b16a = 223, BAcd16a16b = 224, BAcd16b16a = 225, BAcde16a16b = 229, aCBdef16b16c = 230,
        AB16b16a = 237, AB8b16a2b = 240, AB4b16a4b = 243, Acb32a = 278, cBa4b = 288, aBdc32b = 289,
        cdBa4b = 309, Acdeb32a = 320, cdeBa4b = 330, aBdefc32b = 331, decbA16a = 438,
        BA16a16b = 503, aBC16b16c = 511, AB16a16b = 513, Acedb16a = 517, aBdfec16b = 518,
        aCB16b16c = 521, decbA8a = 539, AB8b8a = 693, defcbA16a = 765, defcbA8a = 766, Ab4a = 821,
        Ab8a = 822, BA4b4a = 823, BA8a8b = 833, aCB8b8c = 834, bcad = 835, cabd = 836, dabc = 837,
        Ab32a = 838, aCBd8b8c = 839, aCBde8b8c = 840, BAc8a8b = 841, BAcd8a8b = 842,
        BAcde8a8b = 843, aCBdef8b8c = 844, decbA4a = 850, defcbA4a = 851, aCB8c8b = 854,
        BA8b8a = 856, aCBd4b4c = 859, aCBde4b4c = 860, aCBdef4b4c = 861, BAc4a4b = 862,
        BAcd4a4b = 863, BAcde4a4b = 864, Abc8a = 871, Abc32a = 872, aBcdef8b = 873, aBcdef32b = 874,
        last = 875,
    }
}

/// A constant's name for a message.
pub(crate) fn text(name: Option<&'static std::ffi::CStr>) -> &'static str {
    name.and_then(|name| name.to_str().ok()).unwrap_or("unknown")
}
