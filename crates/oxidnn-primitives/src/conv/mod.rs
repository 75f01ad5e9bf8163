//! Convolution and deconvolution.
