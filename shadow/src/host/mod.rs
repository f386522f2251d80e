//! Everything in this crate that touches raw host memory or host signals.
//!
//! Invariant: the planes are mapped once, for the life of the process, and only the holder of the
//! one [`Planes`] value touches them or guest memory.
#![allow(unsafe_code)]

pub(crate) mod access;
pub mod faults;
mod heap;
mod planes;
mod prefetch;
mod reserve;
mod residence;

pub(crate) use planes::LARGE_RUN;
pub(crate) use planes::{Plane, Planes};
pub(crate) use prefetch::prefetch;
pub(crate) use residence::peak_residence;
