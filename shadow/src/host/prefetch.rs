//! Hints that a cache line will soon be needed.

use super::{Plane, Planes};
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

#[inline(always)]
pub fn prefetch_at(address: u64) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) };
}

#[inline(always)]
pub fn prefetch<T>(value: &T) {
    prefetch_at(std::ptr::from_ref(value) as u64);
}

impl Planes {
    /// The V and A bits of any address.
    #[inline(always)]
    pub fn prefetch_shadow(&self, address: u64) {
        prefetch_at(address.wrapping_add(Plane::V as u64));
        prefetch_at(Plane::A as u64 + address / 8);
    }

    #[inline(always)]
    pub fn prefetch_origins(&self, address: u64) {
        prefetch_at(address.wrapping_add(Plane::Origin as u64));
    }

    #[inline(always)]
    pub fn prefetch_data_and_shadow(&self, address: u64) {
        prefetch_at(address);
        self.prefetch_shadow(address);
    }
}
