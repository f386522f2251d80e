//! ELF loading, symbols and debug information for shadowemu.
