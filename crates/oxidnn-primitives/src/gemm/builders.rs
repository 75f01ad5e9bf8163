//! The methods that the descriptors of all products have alike.

/// Defines the builders and the plan's methods for a descriptor with `finish` and `weights` fields.
/// `$channel_axis` gives the axis of the result's channels from its rank.
macro_rules! finish_builders {
    ($descriptor:ident, $channel_axis:expr) => {
        impl $descriptor {
            /// Adds a bias: a vector of the weights' type, with one value for each output channel.
            pub fn bias(mut self) -> Self {
                self.finish.bias = Some(self.weights.data_type());
                self
            }

            /// Appends a post-op.
            pub fn then(mut self, post_op: impl Into<$crate::PostOp>) -> Self {
                self.finish.post_ops.push(post_op.into());
                self
            }

            /// Sets the result's layout and type. By default the plan picks the layout, and the type is the source's.
            pub fn dst(mut self, dst: &$crate::MemoryDesc) -> Self {
                self.finish.dst = Some(dst.clone());
                self
            }

            /// Plans the product.
            pub fn plan_forward(&self, cpu: &$crate::Cpu) -> $crate::Result<$crate::Plan<Self>> {
                $crate::Plan::new(self, cpu, &[])
            }
        }

        impl $crate::Plan<$descriptor> {
            /// The weights, with their layout settled. If it was left open, reorder them to this once.
            pub fn weights_desc(&self) -> &$crate::MemoryDesc {
                &self.input_descs()[1]
            }

            /// Computes the product.
            pub fn execute(
                &self,
                cpu: &$crate::Cpu,
                args: $crate::ProductArgs<'_>,
            ) -> $crate::Result<()> {
                args.run(self, cpu)
            }

            /// Describes the gradient of the source, from a gradient of the result that lies as `diff_dst`.
            pub fn backward_data(
                &self,
                diff_dst: &$crate::MemoryDesc,
            ) -> $crate::DataBackward<$descriptor> {
                $crate::DataBackward::new(self, &self.descriptor().weights, diff_dst)
            }

            /// Describes the gradient of the weights.
            pub fn backward_weights(
                &self,
                diff_dst: &$crate::MemoryDesc,
            ) -> $crate::WeightsBackward<$descriptor> {
                $crate::WeightsBackward::new(self, diff_dst)
            }

            /// Describes the gradient of the bias.
            pub fn backward_bias(&self, diff_dst: &$crate::MemoryDesc) -> $crate::BiasBackward {
                let dst = self.dst_desc();
                $crate::BiasBackward::new(dst, diff_dst, $channel_axis(dst.rank()))
            }
        }
    };
}
pub(crate) use finish_builders;
