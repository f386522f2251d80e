//! The boundary between Rust and generated code.
#![allow(unsafe_code)]

pub mod entry;
mod helpers;
mod stubs;

use crate::host::routines::Routine;

pub fn address_of(routine: Routine) -> u64 {
    stubs::address(match routine {
        Routine::Interpret => stubs::interpret,
        Routine::Intercept => stubs::intercept,
        Routine::Resume => stubs::resume,
        Routine::Warm => stubs::warm,
        Routine::GiveUp => stubs::give_up,
        Routine::Step => stubs::step,
        Routine::Branch => stubs::branch,
        Routine::Initialise => stubs::initialise,
        Routine::NumberFrame => stubs::number_frame,
        Routine::ReleaseStack => stubs::release_stack,
        Routine::Binary => return helpers::binary as *const () as u64,
        Routine::Helper(helper) => return helpers::address_of(helper),
    })
}
