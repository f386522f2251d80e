//! The Linux interface that programs see under shadowemu.
