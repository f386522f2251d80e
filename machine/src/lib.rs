//! Joins the engine, the kernel shim and the loader into a checked run of one guest process.

pub mod options;

pub use options::Options;
