//! Reducing axes.
