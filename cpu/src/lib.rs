//! The x86-64 registers, IR and lifter of shadowemu.
