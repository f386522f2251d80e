//! The run loop and the intercepted functions of shadowemu.
