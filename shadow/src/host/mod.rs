//! Everything in this crate that touches raw host memory or host signals.
//!
//! Invariant: the planes are mapped once, for the life of the process, and only the holder of the
//! one [`Planes`] value touches them or guest memory.
#![allow(unsafe_code)]

pub(crate) mod access;
mod allocator;
pub mod faults;
mod heap;
mod lazy;
mod planes;
mod prefetch;
mod reserve;
mod residence;
mod vector;

pub use allocator::Allocator;
pub(crate) use planes::{LARGE_RUN, LONG_RUN};
pub(crate) use planes::{Plane, Planes};
pub use prefetch::{prefetch, prefetch_at};
pub(crate) use residence::peak_residence;
pub use vector::equal_bytes;
pub(crate) use vector::{fill_falling, fill_words};
