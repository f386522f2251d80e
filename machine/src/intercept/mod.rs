//! Library functions that run as the emulator's own code. None is replaced yet.

use jit::{Engine, Outcome};
use loader::Object;
use shadow::Guest;

use crate::diagnostics::Diagnostics;

#[derive(Default)]
pub struct Interceptor {}

impl Interceptor {
    pub fn object_mapped(&mut self, _: &mut Guest, _: &mut Engine, _: &mut Diagnostics, _: &Object) {}

    pub fn object_unmapped(&mut self, _: &mut Engine, _: &Object) {}

    pub fn call(&mut self, _: &mut Guest, _: &mut Diagnostics, _: u32) -> Outcome {
        Outcome::RunOriginal
    }
}
