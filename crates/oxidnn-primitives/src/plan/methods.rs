//! The methods that many descriptors have alike.

/// Defines `plan_forward`, and the plan's `execute` from `src` or from several `srcs` to `dst`.
macro_rules! forward_methods {
    ($descriptor:ident: $(#[$doc:meta])* src) => {
        forward_methods!($descriptor, $(#[$doc])* src: impl Into<$crate::Buffer<'a>>, &[src.into()], 'a);
    };
    ($descriptor:ident: $(#[$doc:meta])* srcs) => {
        forward_methods!($descriptor, $(#[$doc])* srcs: &[$crate::Buffer<'_>], srcs, 'a);
    };
    ($descriptor:ident, $(#[$doc:meta])* $input:ident: $type:ty, $inputs:expr, $life:lifetime) => {
        impl $descriptor {
            /// Plans to write the result to a buffer of its own. [`Plan::new`](crate::Plan::new) takes other requests.
            pub fn plan_forward(&self, cpu: &$crate::Cpu) -> $crate::Result<$crate::Plan<Self>> {
                $crate::Plan::new(self, cpu, &[])
            }
        }

        impl $crate::Plan<$descriptor> {
            $(#[$doc])*
            pub fn execute<$life>(
                &self,
                cpu: &$crate::Cpu,
                $input: $type,
                dst: impl Into<$crate::BufferMut<$life>>,
            ) -> $crate::Result<()> {
                self.run(cpu, $inputs, &mut [dst.into()], None)
            }
        }
    };
}
pub(crate) use forward_methods;

/// Defines the builders and `plan` of a gradient that has `diff_dst` and `diff_src` fields.
macro_rules! backward_methods {
    ($descriptor:ident) => {
        impl $descriptor {
            /// Sets the layout and type of the result's gradient.
            pub fn diff_dst(self, diff_dst: &$crate::MemoryDesc) -> Self {
                $descriptor { diff_dst: diff_dst.clone(), ..self }
            }

            /// Sets the layout and type of the source's gradient.
            pub fn diff_src(self, diff_src: &$crate::MemoryDesc) -> Self {
                $descriptor { diff_src: diff_src.clone(), ..self }
            }

            /// Plans to write every gradient. [`Plan::new`](crate::Plan::new) can skip some, or add to them.
            pub fn plan(&self, cpu: &$crate::Cpu) -> $crate::Result<$crate::Plan<Self>> {
                $crate::Plan::new(self, cpu, &[])
            }
        }
    };
}
pub(crate) use backward_methods;

/// Defines `$plan` and the plan's `execute`, for a descriptor whose arguments depend on its options.
macro_rules! list_methods {
    ($descriptor:ident, $plan:ident) => {
        impl $descriptor {
            /// Plans to write every output. [`Plan::new`](crate::Plan::new) takes other requests.
            pub fn $plan(&self, cpu: &$crate::Cpu) -> $crate::Result<$crate::Plan<Self>> {
                $crate::Plan::new(self, cpu, &[])
            }
        }

        impl $crate::Plan<$descriptor> {
            /// Computes the outputs. Both lists are in the order that the descriptor documents.
            pub fn execute(
                &self,
                cpu: &$crate::Cpu,
                inputs: &[$crate::Buffer<'_>],
                outputs: &mut [$crate::BufferMut<'_>],
            ) -> $crate::Result<()> {
                self.run(cpu, inputs, outputs, None)
            }
        }
    };
}
pub(crate) use list_methods;
