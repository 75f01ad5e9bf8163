//! The rest of oneDNN's functions, which exist so that programs load and can fall back.

use crate::ffi::{Status, guard};
use oxidnn_primitives::Error;

/// In C's calling conventions, a function may leave its arguments undeclared and unread.
macro_rules! unimplemented_functions {
    ($($function:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $function() -> Status {
            guard(|| Err(Error::unsupported(stringify!($function), "oxidnn lacks it")))
        }
    )*};
}

unimplemented_functions! {
    dnnl_memory_desc_create_with_coo_encoding
    dnnl_memory_desc_create_with_csr_encoding
    dnnl_memory_desc_create_with_grouped_encoding
    dnnl_memory_desc_create_with_packed_encoding
    dnnl_post_ops_append_dw
    dnnl_post_ops_get_params_dw
    dnnl_primitive_attr_get_dropout
    dnnl_primitive_attr_get_dropout_v2
    dnnl_primitive_attr_set_dropout
    dnnl_primitive_attr_set_dropout_v2
    dnnl_primitive_attr_set_precomputed_reductions
    dnnl_primitive_create_from_cache_blob
    dnnl_primitive_get_cache_blob
    dnnl_query_profiling_data
    dnnl_reset_profiling
    dnnl_set_cpu_isa_hints
    dnnl_set_jit_dump
    dnnl_set_jit_profiling_flags
    dnnl_set_jit_profiling_jitdumpdir
    dnnl_set_max_cpu_isa
}

// The graph interface.
unimplemented_functions! {
    dnnl_graph_add_op
    dnnl_graph_allocator_create
    dnnl_graph_allocator_destroy
    dnnl_graph_compiled_partition_create
    dnnl_graph_compiled_partition_destroy
    dnnl_graph_compiled_partition_execute
    dnnl_graph_compiled_partition_execute_v2
    dnnl_graph_compiled_partition_get_inplace_ports
    dnnl_graph_compiled_partition_get_scratchpad_logical_tensor
    dnnl_graph_compiled_partition_query_logical_tensor
    dnnl_graph_get_compiled_partition_cache_capacity
    dnnl_graph_get_constant_tensor_cache
    dnnl_graph_get_constant_tensor_cache_capacity
    dnnl_graph_graph_create
    dnnl_graph_graph_create_with_fpmath_mode
    dnnl_graph_graph_destroy
    dnnl_graph_graph_filter
    dnnl_graph_graph_finalize
    dnnl_graph_graph_get_fpmath_mode
    dnnl_graph_graph_get_partition_num
    dnnl_graph_graph_get_partitions
    dnnl_graph_graph_is_finalized
    dnnl_graph_graph_set_fpmath_mode
    dnnl_graph_logical_tensor_get_mem_size
    dnnl_graph_logical_tensor_init
    dnnl_graph_logical_tensor_init_with_dims
    dnnl_graph_logical_tensor_init_with_strides
    dnnl_graph_logical_tensor_is_equal
    dnnl_graph_make_engine_with_allocator
    dnnl_graph_op_add_input
    dnnl_graph_op_add_output
    dnnl_graph_op_create
    dnnl_graph_op_destroy
    dnnl_graph_op_get_id
    dnnl_graph_op_get_kind
    dnnl_graph_op_set_attr_bool
    dnnl_graph_op_set_attr_f32
    dnnl_graph_op_set_attr_s64
    dnnl_graph_op_set_attr_str
    dnnl_graph_partition_compile
    dnnl_graph_partition_create_with_op
    dnnl_graph_partition_destroy
    dnnl_graph_partition_get_engine_kind
    dnnl_graph_partition_get_id
    dnnl_graph_partition_get_input_ports
    dnnl_graph_partition_get_input_ports_num
    dnnl_graph_partition_get_op_num
    dnnl_graph_partition_get_ops
    dnnl_graph_partition_get_output_ports
    dnnl_graph_partition_get_output_ports_num
    dnnl_graph_partition_is_supported
    dnnl_graph_set_compiled_partition_cache_capacity
    dnnl_graph_set_constant_tensor_cache
    dnnl_graph_set_constant_tensor_cache_capacity
    dnnl_graph_set_dump_mode
    dnnl_graph_tensor_create
    dnnl_graph_tensor_create_scalar
    dnnl_graph_tensor_destroy
    dnnl_graph_tensor_get_data_handle
    dnnl_graph_tensor_get_engine
    dnnl_graph_tensor_get_logical_tensor
    dnnl_graph_tensor_set_data_handle
}
