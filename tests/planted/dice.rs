//! The random choices that the bugs have in common.

use std::ops::RangeInclusive;

pub struct Dice {
    rng: fastrand::Rng,
    /// The function will run so often that its buffers must be small.
    pub is_hot: bool,
}

/// A C type that one instruction loads or stores.
#[derive(Clone, Copy)]
pub struct Scalar {
    pub name: &'static str,
    pub size: u64,
}

/// A matching pair of C expressions.
pub struct Allocator {
    /// Of `SIZE` bytes.
    allocation: &'static str,
    /// The function that takes the block back.
    pub release: &'static str,
}

impl Allocator {
    pub fn allocate(&self, size: impl ToString) -> String {
        self.allocation.replace("SIZE", &size.to_string())
    }
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), is_hot: false }
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        self.rng.u64(range)
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.within(1..=count) == 1
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>) -> T {
        self.rng.choice(choices).unwrap()
    }

    /// A buffer's size, of at least 2. Many lie near a size at which the checker changes its method.
    pub fn size(&mut self) -> u64 {
        match self.within(0..=if self.is_hot { 5 } else { 7 }) {
            0..3 => self.within(2..=72),
            3..6 => self.within(48..=300),
            6 => self.within(300..=5000),
            _ => (1 << self.within(9..=18)) + self.within(0..=40) - 20,
        }
    }

    /// How far an access strays from its block. Every redzone is at least this long.
    pub fn stray(&mut self) -> u64 {
        if self.one_in(2) { 1 } else { self.within(1..=16) }
    }

    /// The types are in `harness.h`, and need no alignment.
    pub fn scalar(&mut self) -> Scalar {
        let (name, size) = self.pick([
            ("u8", 1),
            ("u16", 2),
            ("u32", 4),
            ("u64", 8),
            ("f32", 4),
            ("f64", 8),
            ("v128", 16),
            ("v256", 32),
        ]);
        Scalar { name, size }
    }

    /// One whose blocks are undefined, and aligned to at least 16.
    pub fn raw_allocator(&mut self) -> Allocator {
        let (allocation, release) = self.pick([
            ("malloc(SIZE)", "free"),
            ("malloc(SIZE)", "free"),
            ("realloc(NULL, SIZE)", "free"),
            ("memalign(64, SIZE)", "free"),
            ("new_object(SIZE)", "delete_object"),
            ("new_array(SIZE)", "delete_array"),
        ]);
        Allocator { allocation, release }
    }

    pub fn allocator(&mut self) -> Allocator {
        if self.one_in(5) {
            Allocator { allocation: "calloc(SIZE, 1)", release: "free" }
        } else {
            self.raw_allocator()
        }
    }
}
