//! Error reports, suppressions and output formats of shadowemu.
