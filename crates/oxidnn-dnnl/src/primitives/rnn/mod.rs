//! Recurrent layers. Each direction of each layer is a matmul for the gates' inputs, and then oxidnn's recurrence.

mod backward;
mod create;
mod forward;
mod network;
mod number;
mod quantisation;

pub(super) use quantisation::quantising;
