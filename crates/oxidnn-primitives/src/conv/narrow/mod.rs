//! Convolutions whose sums have few channels: depthwise layers, narrow groups, and heads with one or two results.
//!
//! As a matrix product they would fill few lanes, or spend their time on the pieces of each tile. Here a
//! task copies the source of one vector into a [`patch`], where the positions of a line are neighbours.
//! A tile is then one vector at up to fourteen positions, and neighbouring taps share their loads ([`sweep`]).

mod channels;
mod forward;
mod geometry;
mod patch;
mod stream;
mod sweep;
mod weight_gradient;

pub(super) use forward::plan;
pub(super) use weight_gradient::plan as plan_weight_gradient;
