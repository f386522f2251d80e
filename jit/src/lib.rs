//! The interpreter and the Cranelift compiler of shadowemu.
