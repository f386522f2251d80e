//! Guest memory, definedness rules and the heap of shadowemu.
pub mod mappings;
