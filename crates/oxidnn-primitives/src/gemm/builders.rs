//! The methods that the descriptors of all products have alike.

/// Defines the builders and the plan's methods for a descriptor with `finish` and `weights` fields.
/// `$channel_axis` gives the axis of the result's channels from its rank.
macro_rules! finish_builders {
    ($descriptor:ident, $channel_axis:expr) => {
        impl $descriptor {
            /// Adds a bias: a vector of the weights' type, with one value for each output channel.
            #[inline]
            pub fn bias(mut self) -> Self {
                self.finish.bias = Some(self.weights.data_type());
                self
            }

            /// Adds a bias in `f32`, whatever the weights' type.
            #[doc(hidden)]
            #[inline]
            pub fn f32_bias(mut self) -> Self {
                self.finish.bias = Some($crate::DataType::F32);
                self
            }

            /// Sets the precision of this product alone, if that is lower than the engine's.
            #[doc(hidden)]
            #[inline]
            pub fn precision(mut self, precision: $crate::Precision) -> Self {
                self.finish.precision = precision;
                self
            }

            /// Appends a post-op.
            #[inline]
            pub fn then(mut self, post_op: impl Into<$crate::PostOp>) -> Self {
                self.finish.post_ops.push(post_op.into());
                self
            }

            /// Sets the result's layout and type. By default the plan picks the layout, and the type is the source's.
            #[inline]
            pub fn dst(mut self, dst: &$crate::MemoryDesc) -> Self {
                self.finish.dst = Some(dst.clone());
                self
            }

            /// Plans the product.
            #[inline]
            pub fn plan_forward(&self, cpu: &$crate::Cpu) -> $crate::Result<$crate::Plan<Self>> {
                $crate::Plan::new(self, cpu, &[])
            }
        }

        impl $crate::Plan<$descriptor> {
            /// The weights, with their layout settled. If it was left open, reorder them to this once.
            #[inline]
            pub fn weights_desc(&self) -> &$crate::MemoryDesc {
                &self.input_descs()[1]
            }

            /// Computes the product.
            #[inline]
            pub fn execute(
                &self,
                cpu: &$crate::Cpu,
                args: $crate::ProductArgs<'_>,
            ) -> $crate::Result<()> {
                args.run(self, cpu)
            }

            /// Describes the gradient of the source, from a gradient of the result that lies as `diff_dst`.
            #[inline]
            pub fn backward_data(
                &self,
                diff_dst: &$crate::MemoryDesc,
            ) -> $crate::DataBackward<$descriptor> {
                $crate::DataBackward::new(self, &self.descriptor().weights, diff_dst)
            }

            /// Describes the gradient of the weights.
            #[inline]
            pub fn backward_weights(
                &self,
                diff_dst: &$crate::MemoryDesc,
            ) -> $crate::WeightsBackward<$descriptor> {
                $crate::WeightsBackward::new(self, diff_dst)
            }

            /// Describes the gradient of the bias.
            #[inline]
            pub fn backward_bias(&self, diff_dst: &$crate::MemoryDesc) -> $crate::BiasBackward {
                let dst = self.dst_desc();
                $crate::BiasBackward::new(dst, diff_dst, $channel_axis(dst.rank()))
            }
        }
    };
}
pub(crate) use finish_builders;

/// Defines `integer`, for a descriptor with a `finish` field.
macro_rules! integer_builder {
    () => {
        /// Makes it a product of bytes: `src` less its zero point, times `weights`. Each is `u8` or
        /// `i8`. The zero point has the source's type, and is one more input, before any post-op's operand.
        /// `u8` times `i8` is the fastest: a factor of the other type is copied on each execution.
        ///
        /// The sums are exact on every instruction set, unless they pass the range of `i32`, which is
        /// the result's default type. With post-ops, which see the sums as `f32`, set the result to
        /// floats or to bytes. Those are rounded, with ties to even, and saturated. A post-op's operand
        /// may be bytes too. Scales and the bias are post-ops.
        pub fn integer(mut self) -> Self {
            self.finish.set_bytes(&self.src, &self.weights, false);
            self
        }

        /// The same, where the weights have a zero point for each output channel. Those have the
        /// weights' type, and follow the source's.
        pub fn integer_with_zero_points(mut self) -> Self {
            self.finish.set_bytes(&self.src, &self.weights, true);
            self
        }
    };
}
pub(crate) use integer_builder;
